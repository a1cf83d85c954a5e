# Classify a table with one view or several. The default: it needs no tuning.
#
#   lightning fit --config classify --data.path table.csv --data.label outcome
#
# A stack of RBMs for each view learns the label and the cells that are hidden from it, and the
# views learn to agree. Rows without a label, and rows with missing values, train it too.
model:
  class_path: lightning_rbm.ExpPCRBM
  init_args:
    hidden_sizes: [128, 32]  # the last is the width of the embedding
    members: null            # the size of the ensemble: 4, or fewer for a wide table
    epochs: 10               # an epoch is 25 steps, or more on a long table
    learning_rate: 0.015
data:
  test_fraction: 0.2         # 0 trains on every row
# registry:
#   name: outcomes
#   alias: champion
