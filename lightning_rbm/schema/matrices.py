# TRANSITIONAL
# ruff: noqa: F401
from lightning_rbm.io.matrices import CACHED_VALUES, Matrix, chunks, dense
from lightning_rbm.io.matrices import CHUNK_VALUES as PIECE_VALUES
from lightning_rbm.io.matrices import fits_in_chunk as fits_a_piece
from lightning_rbm.io.matrices import hstack as side_by_side
from lightning_rbm.io.transitional import forward

forward(__name__, "matrices", PIECE_VALUES="CHUNK_VALUES")
