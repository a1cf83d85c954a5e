# TRANSITIONAL
from lightning_rbm.nn.losses import *  # noqa: F403
