# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.source import Source, read_source
from lightning_rbm.io.transitional import forward

forward(__name__, "source", LARGE_CELLS="LARGE_CELLS", SAMPLE_CELLS="SAMPLE_CELLS")
