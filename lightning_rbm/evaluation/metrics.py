# TRANSITIONAL
from lightning_rbm.reporting.metrics import *  # noqa: F403
