# Compare `cluster` with the usual baselines. Copy it, and list your own data sets and methods.
#
#   lightning compare --config compare-clustering
#
# Each method is told the number of classes, and is scored against the label.
task: clustering  # or classification, with `folds: 5` and `test_folds: 1`
seeds: [0, 1, 2]
data:             # each data set takes the --data options of fit
  iris: {path: "sklearn:iris", label: target}
  wine: {path: "sklearn:wine", label: target}
  breast_cancer: {path: "sklearn:breast_cancer", label: target}
  digits: {path: "sklearn:digits", label: target}
methods:
  cluster: {recipe: cluster}
  k-means: kmeans  # built in, as are spectral, dae and one_cluster
  spectral: spectral
  mixture:         # any scikit-learn estimator
    class_path: sklearn.mixture.GaussianMixture
    init_args: {covariance_type: diag}
    clusters_argument: n_components
  one cluster: one_cluster
