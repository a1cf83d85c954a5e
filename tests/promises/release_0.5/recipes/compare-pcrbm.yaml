# The PCRBM paper's experiment on its five two-view sets, and `classify` for comparison.
#
#   lightning compare --config compare-pcrbm --folder DATA
#
# DATA holds the files below, each with a header and its class in the column `label`.
task: classification
folds: 5
test_folds: 2  # train on three folds and test on two, in five rotations
data:
  internet_ads:
    path: internet_ads.csv.gz
    label: label
    views: {page: ["url*", "alt*", "caption*"], links: ["origurl*", "ancurl*"]}
  wdbc:
    path: wdbc.csv
    label: label
    views: {mean: 1..10, rest: 11..30}
  z_alizadeh_sani:
    path: z_alizadeh_sani.csv
    label: label
    views: {examination: 1..31, tests: 32..55}
  dermatology:
    path: dermatology.csv
    label: label
    views: {clinical: [1..11, Age], histopathological: 12..33}
    complete_rows: true
  forest_types:
    path: forest_types.csv
    label: label
    views: {bands: 1..9, differences: 10..27}
methods:
  Exp-PCRBM:
    recipe: pcrbm-paper
    grid:  # the paper's lambda: 2^-18, 2^-12, 2^-8, 2, 2^3 and 2^8
      consistency: [0.000003814697265625, 0.000244140625, 0.00390625, 2.0, 8.0, 256.0]
  Exp-RBM view: exp_rbm
  classify: {recipe: classify}
  logistic regression: logistic_regression
  SVM: svm
  random forest: random_forest
  majority: majority
