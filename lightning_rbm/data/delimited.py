# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.delimited import parse_delimited
from lightning_rbm.io.transitional import forward

forward(__name__, "delimited", _PIECE_LINES="_CHUNK_LINES")
