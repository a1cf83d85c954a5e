# Classify
model:
  class_path: lightning_rbm.ExpPCRBM
