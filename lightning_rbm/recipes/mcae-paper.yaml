# MC-AE as its paper defines it (Chu et al.). For comparison: `cluster` finds better clusters.
#
#   lightning fit --config mcae-paper --data.path table.csv --model.n_clusters 6
#
# The paper's penalty only pulls embeddings together, so it is smallest when they are all equal.
# Compare its scores with those of putting all rows in one cluster, which every fit prints.
model:
  class_path: lightning_rbm.MCAE
  init_args:
    n_clusters: auto
    readout: kmeans
    hidden_sizes: [input, input, input]  # three layers, each as wide as the table
    layerwise: true                      # train one layer at a time, with new blocks for each
    visible_units: bernoulli             # as for the paper's UCI sets; gaussian for its image sets
    blocks: partitions
    centres: block                       # Eq. 9; `unit` is Eq. 18
    eta: 0.1                             # the likelihood's weight; the penalty's is 1 - eta
    learning_rate: 0.001
    schedule: constant
    sampling: discrete                   # Gaussian units reconstruct with their mean
    # The paper gives no values for these.
    row_groups: 16
    column_groups: 4
    epochs: 100                          # for each layer
    optimizer: adam
data:
  batch_size: 100
