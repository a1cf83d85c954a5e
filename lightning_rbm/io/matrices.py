"""Dense and sparse matrices alike, and working through them in pieces."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

# How many values are dense at once when a whole table is worked through.
CHUNK_VALUES = 2**22
# For cheap sums, pieces that stay in a CPU's cache are several times quicker.
CACHED_VALUES = 2**17

# A two-dimensional NumPy array or SciPy sparse array.
Matrix = Any


def dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def chunks(n_rows: int, width: int, values: int | None = None) -> Iterator[slice]:
    """Slices that cover the rows in pieces of bounded size; one empty slice if there are none."""
    size = max(1, (values or CHUNK_VALUES) // max(width, 1))
    return (slice(start, start + size) for start in range(0, max(n_rows, 1), size))


def fits_in_chunk(n_rows: int, width: int) -> bool:
    return n_rows * width <= CHUNK_VALUES


def hstack(matrices: Sequence[Matrix]) -> Matrix:
    if any(sparse.issparse(matrix) for matrix in matrices):
        return sparse.hstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return np.hstack(matrices)


def column_range(numbers: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest number; NaN where it has none."""
    if sparse.issparse(numbers):
        return dense(numbers.nanmin(axis=0)), dense(numbers.nanmax(axis=0))
    return np.fmin.reduce(numbers).astype(float), np.fmax.reduce(numbers).astype(float)
