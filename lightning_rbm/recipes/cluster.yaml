# Cluster a table with one view or several. The default: it needs no tuning.
#
#   lightning fit --config cluster --data.path table.csv --model.n_clusters 5
#
# A stack of RBMs learns to predict masked cells, with an embedding that keeps neighbours close.
# The fit then picks the best of two clusterings of the embedding and three Gaussian mixtures.
model:
  class_path: lightning_rbm.MCAE
  init_args:
    n_clusters: auto         # or a number, or a range such as [3, 8]
    readout: mixture         # or graph, kmeans or spectral
    hidden_sizes: [128, 32]  # the last is the embedding size
    neighbours: 10           # more gives broader clusters
    block_weight: 10.0       # weight of the loss that keeps neighbours together
    epochs: 10               # an epoch is at most 25 steps, however long the table is
    learning_rate: 0.01
# data:
#   path: table.csv
#   ignore: [postcode]
#   examples: segment      # a column that gives the cluster of a few rows
#   describe: [age, region]
#   column_weights: {income: 2, "flag_*": 0.5}
#   views: {size: 1..10, usage: "visits_*"}
# registry:
#   name: segments
