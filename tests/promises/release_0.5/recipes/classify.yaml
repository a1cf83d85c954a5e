# Classify a table with one view or several. The default: it needs no tuning.
#
#   lightning fit --config classify --data.path table.csv --data.label outcome
#
# First a stack of RBMs is trained for each view on all rows, labelled or not, so that the views
# agree on each row's nearest neighbours. Then classifiers (heads) are fitted to the labelled rows.
model:
  class_path: lightning_rbm.ExpPCRBM
  init_args:
    hidden_sizes: [128, 32]  # the last is the width of the codes
    hidden_units: bernoulli  # or gaussian, softplus, arcsinh, poisson, or a class of your own
    heads: mixture           # or linear, kernel, code, or views (the paper's)
    epochs: 8                # an epoch is 50 steps, whatever the table's size
    learning_rate: 0.02
data:
  test_fraction: 0.2         # 0 trains on every row
# registry:
#   name: outcomes
#   alias: champion
