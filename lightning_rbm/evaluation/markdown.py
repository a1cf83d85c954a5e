# TRANSITIONAL
from lightning_rbm.reporting.markdown import *  # noqa: F403
