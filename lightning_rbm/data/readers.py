# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.formats import DATASET_PREFIXES as NAMED_SETS
from lightning_rbm.io.transitional import forward

forward(__name__, "formats", _PIECE_ROWS="_CHUNK_ROWS")
