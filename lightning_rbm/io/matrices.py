"""Operations on dense and sparse matrices alike, and splitting their rows into chunks."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

# The most values that are dense at once when a table is processed in chunks.
CHUNK_VALUES = 2**22
# For cheap sums, chunks that fit in a CPU's cache are several times faster.
CACHED_VALUES = 2**17
# Sparse chunks get this many times more rows, but no more, as a user's code may densify them.
SPARSE_SAVING = 8
# Above this share of stored values, dense products are faster.
_MAX_STORED_SHARE = 0.05

# A two-dimensional NumPy array or SciPy sparse array.
Matrix = Any
Part = TypeVar("Part")


def dense(matrix: Matrix) -> np.ndarray:
    """Return the matrix as a NumPy array, without copying one that is dense already."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def digest(array: np.ndarray) -> str:
    """Return a hash by which a checkpoint recognises an `array`."""
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def are_whole(numbers: np.ndarray) -> bool:
    """Whether none of the `numbers` has a fraction. NaN has none."""
    return not np.nansum(numbers % 1)


def is_mostly_zeros(matrix: Matrix) -> bool:
    """Whether a `matrix` is sparse, and so much so that its products should be sparse too."""
    return sparse.issparse(matrix) and matrix.nnz < _MAX_STORED_SHARE * math.prod(matrix.shape)


def chunks(n_rows: int, width: int, values: int | None = None) -> Iterator[slice]:
    """Split rows into slices of a bounded number of values. No rows give one empty slice."""
    size = max(1, (values or CHUNK_VALUES) // max(width, 1))
    return (slice(start, start + size) for start in range(0, max(n_rows, 1), size))


def random_rows(n_rows: int, limit: int, seed: int = 0) -> np.ndarray:
    """A sorted random sample of up to `limit` row positions.

    Every nth row would not do: rows often come in a cycle, such as sensors that take turns.
    """
    if n_rows <= limit:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, limit, replace=False))


def subsample(rows: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """The `rows` in order, or a random sample of them if there are more than `limit`."""
    return rows if len(rows) <= limit else rows[random_rows(len(rows), limit, seed)]


def concatenated(parts: Iterable[Part], join: Callable[[list[Part]], Part]) -> Part:
    """Concatenate parts with the function `join`, four at a time as they arrive.

    A plain list would fragment the heap: each small part pins the large chunk that was freed beside
    it, so memory could grow to the size of the whole dense table.
    """
    kept: list[Part] = []
    for count, part in enumerate(parts, 1):
        kept.append(part)
        while count % 4 == 0:
            kept[-4:], count = [join(kept[-4:])], count // 4
    return join(kept)


def fits_in_chunk(n_rows: int, width: int) -> bool:
    """Whether a matrix of this shape is small enough to be made dense at once."""
    return n_rows * width <= CHUNK_VALUES


def hstack(matrices: Sequence[Matrix]) -> Matrix:
    """Put matrices side by side. The result is sparse if any of them is."""
    if any(sparse.issparse(matrix) for matrix in matrices):
        return sparse.hstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return np.hstack(matrices)


def column_range(numbers: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's minimum and maximum, ignoring NaN."""
    if sparse.issparse(numbers):
        return dense(numbers.nanmin(axis=0)), dense(numbers.nanmax(axis=0))
    return np.fmin.reduce(numbers).astype(float), np.fmax.reduce(numbers).astype(float)
