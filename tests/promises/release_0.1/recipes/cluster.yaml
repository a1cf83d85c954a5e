# Cluster a table of one view or many. The default: it needs no tuning.
#
#   lightning fit --config cluster --data.path table.csv --model.n_clusters 5
#
# A stack of RBMs learns codes that keep each row near its neighbours and away from other rows.
# Clusters are then read from the codes.
model:
  class_path: lightning_rbm.MCAE
  init_args:
    n_clusters: auto         # or a number
    readout: graph           # or kmeans or spectral
    hidden_sizes: [128, 32]  # the last is the width of the codes
    neighbours: 10           # more gives broader clusters
    block_weight: 10.0       # of the pull-and-push loss
    eta: 0.03                # of the likelihood
    epochs: 20               # of a fixed number of steps, whatever the table's size
    learning_rate: 0.02
# data:
#   path: table.csv
#   ignore: [postcode]
#   views: {size: 1..10, usage: "visits_*"}
# registry:
#   name: segments
