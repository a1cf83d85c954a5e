# Model a table, to fill missing values, flag outliers and draw synthetic rows.
#
#   lightning fit --config density --data.path table.csv --registry.name table
#   lightning impute models:/table/1 table.csv --output filled.csv
#
# A stack of RBMs for each view learns to predict masked cells from the rest of the row.
model:
  class_path: lightning_rbm.DensityRBM
  init_args:
    hidden_sizes: [128, 32]  # the last is the embedding size
    members: null            # the size of the ensemble: 2, or 1 for a wide table
    epochs: 24               # an epoch is 25 steps, or more on a long table
# registry:
#   name: customers
#   alias: champion
