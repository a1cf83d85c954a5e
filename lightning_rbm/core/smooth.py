# TRANSITIONAL
from lightning_rbm.nn.smooth import *  # noqa: F403
