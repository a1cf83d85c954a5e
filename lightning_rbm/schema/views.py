# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.reader import named_views
from lightning_rbm.schema.fitting import Columns
