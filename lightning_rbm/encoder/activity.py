# TRANSITIONAL
from lightning_rbm.nn.activations import Activations as Activity  # noqa: F401
