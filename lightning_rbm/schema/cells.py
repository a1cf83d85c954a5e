# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.values import MISSING_MARKERS as GAPS
from lightning_rbm.io.values import as_number, category_key
from lightning_rbm.io.values import normalize_text as fold
