# TRANSITIONAL
from lightning_rbm.reporting.pictures import *  # noqa: F403
