# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.header import ReadOptions as Layout
