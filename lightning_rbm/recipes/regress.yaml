# Predict a number, with an interval, from a table with one view or several.
#
#   lightning fit --config regress --data.path table.csv --data.label price
#
# A stack of RBMs for each view learns to predict the label and masked cells, and the views learn
# to agree. Rows without a label, and rows with missing values, are used too.
model:
  class_path: lightning_rbm.RegressionRBM
  init_args:
    hidden_sizes: [128, 32]  # the last is the embedding size
    members: null            # the size of the ensemble: 4, or fewer for a wide table
    epochs: 20               # an epoch is 25 steps, or more on a long table
data:
  test_fraction: 0.2         # 0 trains on every row
  val_fraction: 0            # each ensemble member holds out its own rows
# registry:
#   name: prices
#   alias: champion
