# TRANSITIONAL
from lightning_rbm.nn.units import *  # noqa: F403
