"""How a trained model answers each question, on tensors: the machine, and plain stacks of RBMs."""
