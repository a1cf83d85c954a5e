# Cluster a table, of one view or many. The default: it needs no tuning.
model:
  class_path: lightning_rbm.MCAE
