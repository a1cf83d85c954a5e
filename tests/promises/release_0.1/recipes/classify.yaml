# Classify rows of one view or many. The default: it needs no tuning.
#
#   lightning fit --config classify --data.path table.csv --data.label outcome
#
# Stage one trains a stack of RBMs for each view on all rows, labelled or not, so that the views
# agree on who is whose neighbour. Stage two fits heads to the labelled rows.
model:
  class_path: lightning_rbm.ExpPCRBM
  init_args:
    hidden_sizes: [128, 32]  # the last is the width of the codes
    hidden_units: bernoulli  # or gaussian, softplus, arcsinh, poisson, or a class of your own
    heads: mixture           # or linear, kernel, code, or the paper's: views
    epochs: 8                # of 50 steps each, whatever the table's size
    learning_rate: 0.02
data:
  test_fraction: 0.2         # 0 trains on every row
# registry:
#   name: outcomes
#   alias: champion
