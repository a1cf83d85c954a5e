# TRANSITIONAL
from lightning_rbm.readouts.graph_cut import agglomerate as merge  # noqa: F401
from lightning_rbm.readouts.graph_cut import normalised_cut, refine  # noqa: F401
