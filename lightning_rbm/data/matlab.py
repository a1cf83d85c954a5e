"""MATLAB files, in which multi-view data sets are usually published."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import matfile_version

from lightning_rbm.data.readers import require_size
from lightning_rbm.errors import notices, require, suggestion
from lightning_rbm.schema.matrices import Matrix, dense

_HEADER_BYTES = 128
_COMPRESSED = 15


def read_matlab(path: Path, label: str | None) -> tuple[dict[str, Matrix], pd.Series | None]:
    """A view for each matrix, and the labels. The cells of a cell array `X` are `X1`, `X2`, ..."""
    require_size(max(path.stat().st_size, _unpacked_size(path)))
    variables = {name: value for name, value in loadmat(path).items() if not name.startswith("__")}
    labels = None
    if label is not None:
        require(
            label in variables,
            f"there is no variable {label!r}. {suggestion(label, list(variables))}",
        )
        labels = _labels(variables.pop(label))
    views = {}
    for name, matrix in _matrices(variables):
        if min(matrix.shape) > 1:
            views[name] = matrix
        else:
            notices.info("The variable %r is a vector, perhaps of labels, and is left out.", name)
    require(bool(views), "there is no matrix of numbers.")

    # Some publishers put one sample in each column.
    first = next(iter(views.values())).shape
    sizes = first if labels is None else (len(labels),)
    n_rows = next((n for n in sizes if all(n in m.shape for m in views.values())), first[0])
    return {
        name: matrix.T if matrix.shape[0] != n_rows == matrix.shape[1] else matrix
        for name, matrix in views.items()
    }, labels


def _unpacked_size(path: Path) -> int:
    """From each variable's tag. SciPy's `whosmat` tells nothing of what a cell array holds."""
    with path.open("rb") as stream:
        if matfile_version(stream)[0] != 1:
            return 0
        tag = struct.Struct("<II" if stream.read(_HEADER_BYTES).endswith(b"IM") else ">II")
        total = 0
        while len(start := stream.read(tag.size)) == tag.size:
            kind, size = tag.unpack(start)
            end = stream.tell() + size
            if kind == _COMPRESSED:
                inner = zlib.decompressobj().decompress(stream.read(1024), tag.size)
                size = tag.unpack(inner.ljust(tag.size, b"\0"))[1]
            total += size
            stream.seek(end)
        return total


def _labels(value: Any) -> pd.Series:
    value = dense(value)
    if value.dtype == object and np.size(value.flat[0]) > 1:
        value = value.flat[0]  # The same labels, once for each view.
    require(value.size == max(value.shape), "the label variable is a matrix, not a vector.")
    return pd.Series([np.asarray(cell).item() for cell in value.ravel()])


def _matrices(variables: dict[str, Any]) -> Iterator[tuple[str, Matrix]]:
    for name, value in variables.items():
        if value.dtype == object:
            yield from _matrices({f"{name}{n}": cell for n, cell in enumerate(value.flat, 1)})
        elif sparse.issparse(value) or (value.ndim == 2 and value.dtype.kind in "biuf"):
            yield name, value
