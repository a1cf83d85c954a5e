"""The mathematics, in torch alone: units, the RBM, contrastive divergence and the losses."""
