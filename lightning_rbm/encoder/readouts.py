# TRANSITIONAL
from lightning_rbm.readouts import Clusters, Readout  # noqa: F401
