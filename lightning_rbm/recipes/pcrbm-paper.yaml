# Exp-PCRBM as its paper defines it (Ding, Zhang and Zhang).
model:
  class_path: lightning_rbm.ExpPCRBM
