# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.labels import UNLABELLED, Labels
