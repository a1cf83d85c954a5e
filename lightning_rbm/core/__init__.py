"""The mathematics, in torch alone: unit types, the RBM layer, samplers and penalties."""
