# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.reader import ReadOptions as Layout
