# One layer of MC-AE with Gaussian visible units, and the paper's block penalty.
#
#   lightning fit --config mcrgrbm --data.path table.csv --model.n_clusters 6
#
# Columns are centred and scaled, as the units have a variance of 1.
model:
  class_path: lightning_rbm.McrGRBM
  init_args:
    n_clusters: auto
    hidden_sizes: [input]  # as wide as the table, or a number
    eta: 0.1               # the likelihood's weight; the penalty has 1 - eta
    row_groups: 16
    column_groups: 4
    centres: block         # Eq. 9; `unit` is Eq. 18
    epochs: 100
    learning_rate: 0.001
    cd_steps: 1
    persistent: false
