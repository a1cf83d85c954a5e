# TRANSITIONAL
from lightning_rbm.nn.likelihood import *  # noqa: F403
