# Exp-PCRBM as its paper defines it (Ding, Zhang and Zhang). For comparison with `classify`.
#
#   lightning fit --config pcrbm-paper --data.path table.csv --data.label outcome \
#                 --data.views '{first: 1..10, second: 11..30}'
#
# Stage one trains an RBM for each view, without labels, and draws the views' hidden means
# together. Stage two fits a softmax head to each view.
model:
  class_path: lightning_rbm.ExpPCRBM  # lightning_rbm.PCRBM has Bernoulli units throughout
  init_args:
    hidden_sizes: [100]
    visible_units: auto  # Bernoulli or Gaussian, as each column needs
    blocks: none
    heads: views         # by squared error; their weights a_k are fitted on validation rows
    eta: 1.0             # the likelihood's weight
    consistency: 8.0     # the paper's lambda
    # The paper leaves these open.
    epochs: 50
    head_steps: 40
    learning_rate: 0.003
    schedule: constant
    sampling: all
data:
  batch_size: 100
