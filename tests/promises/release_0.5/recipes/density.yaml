# Model a table, to fill its gaps, flag its outliers and draw synthetic rows.
#
#   lightning fit --config density --data.path table.csv --registry.name table
#   lightning impute models:/table/1 table.csv --output filled.csv
#
# An ensemble of mixtures of Gaussian RBMs is trained on the cells that are there. Each member keeps
# the weights that gave its held-out rows the highest likelihood.
model:
  class_path: lightning_rbm.DensityRBM
  init_args:
    hidden_size: 8   # Gaussian hidden units in each component
    components: null # RBMs in each mixture: 10, or more on a very long table
    members: 4       # mixtures in the ensemble
    epochs: 12       # at most; an epoch is 25 steps, or more on a long table
# registry:
#   name: customers
#   alias: champion
