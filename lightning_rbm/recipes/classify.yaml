# Classify rows of one view or many. The default: it needs no tuning.
#
#   lightning fit --config classify --data.path table.csv --data.label outcome
model:
  class_path: lightning_rbm.ExpPCRBM
  init_args:
    hidden_sizes: [100]
    consistency: 2.0
