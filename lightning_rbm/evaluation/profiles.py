# TRANSITIONAL
from lightning_rbm.reporting.profiles import *  # noqa: F403
