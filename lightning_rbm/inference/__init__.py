"""Inference on tensors, for the default model (`Machine`) and for plain stacks of RBMs."""
