# The MC-AE paper's experiment on its ten UCI sets, and `cluster` for comparison.
#
#   lightning compare --config compare-mcae --folder DATA
#
# DATA holds the files below, each with a header and its class in the column `label`.
task: clustering
seeds: [0]  # add more for a standard deviation
score: acc  # the paper's; NMI and ARI are reported too
data:
  balance_scale: {path: balance_scale.csv, label: label}
  qsar_biodegradation: {path: qsar_biodegradation.csv, label: label}
  car: {path: car.csv, label: label}
  climate_crashes: {path: climate_crashes.csv, label: label}
  dermatology: {path: dermatology.csv, label: label}
  haberman: {path: haberman.csv, label: label}
  kddcup99_1280: {path: kddcup99_1280.csv, label: label}
  ozone_eighthr: {path: ozone_eighthr.csv.gz, label: label}
  parkinsons: {path: parkinsons.csv, label: label}
  secom: {path: secom.csv.gz, label: label}
methods:
  MC-AE+KM: {recipe: mcae-paper}
  MC-AE+SC: {recipe: mcae-paper, init_args: {readout: spectral}}
  DAE+KM: dae
  DAE+SC: {recipe: mcae-paper, init_args: {blocks: none, eta: 1.0, readout: spectral}}
  cluster: {recipe: cluster}
  k-means: kmeans
  spectral: spectral
  one cluster: one_cluster
