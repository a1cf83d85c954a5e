# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.selectors import Selector, one_column, select
