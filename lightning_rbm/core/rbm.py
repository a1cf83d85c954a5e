# TRANSITIONAL
from lightning_rbm.nn.rbm import *  # noqa: F403
