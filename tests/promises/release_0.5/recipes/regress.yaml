# Predict a number, with an interval, from a table with one view or several.
#
#   lightning fit --config regress --data.path table.csv --data.label price
#
# The label is one more visible unit of a mixture of Gaussian RBMs. Rows without a label, and rows
# with gaps, train it too.
model:
  class_path: lightning_rbm.RegressionRBM
  init_args:
    hidden_size: 4      # Gaussian hidden units in each component
    components: 16      # RBMs in each mixture
    members: 8          # mixtures in the ensemble
    epochs: 12          # at most; an epoch is 25 steps, whatever the table's size
data:
  test_fraction: 0.2    # 0 trains on every row
  val_fraction: 0       # each member holds out its own rows
# registry:
#   name: prices
#   alias: champion
