"""How a fit runs: the training step, optimisers, `finalize` and checkpoints."""
