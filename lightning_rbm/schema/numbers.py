# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.matrices import column_range
from lightning_rbm.io.values import checked_numbers
