"""Reading MATLAB's .mat files as views and labels."""

import struct
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import matfile_version

from lightning_rbm.errors import InputError, listing, require, suggestion, warn
from lightning_rbm.io import hdf5
from lightning_rbm.io.matrices import Matrix, dense
from lightning_rbm.io.table import require_size

_HEADER_BYTES = 128
_COMPRESSED = 15
# What `matfile_version` calls the versions 5 to 7.2, and 7.3.
_V5, _HDF5 = 1, 2


def read_mat(file: Path, label: str | None) -> tuple[dict[str, Matrix], pd.Series | None]:
    """Return the matrices by name, and the variable `label`. Cells X give X1, X2, ..."""
    variables = {n: v for n, v in _load(file).items() if not n.startswith("__")}
    if label is not None and label not in variables:
        raise InputError(f"there is no variable {label!r}. {suggestion(label, [*variables])}")
    labels = None if label is None else _labels(variables.pop(label))
    views: dict[str, Matrix] = {}
    others = []
    for variable, value in variables.items():
        cells = dict(_cells(variable, value))
        matrices = {name: cell for name, cell in cells.items() if _is_matrix(cell)}
        views |= matrices
        others += [name for name in cells if name not in matrices] if matrices else [variable]
    require(bool(views), "there is no matrix of numbers.")
    if others:
        warn(
            f"Left out of {file}, being no matrix of numbers: {listing(others)}."
            + (" A vector of labels can be named in `label`." if label is None else "")
        )

    # Some publishers put one sample in each column.
    first = next(iter(views.values())).shape
    sizes = first if labels is None else (len(labels),)
    n_rows = next((n for n in sizes if all(n in m.shape for m in views.values())), first[0])
    return {
        name: matrix.T if matrix.shape[0] != n_rows == matrix.shape[1] else matrix
        for name, matrix in views.items()
    }, labels


def import_matio() -> ModuleType:
    """Import mat-io, and undo its switch of the whole process to pandas's new string type."""
    option = "future.infer_string"
    with warnings.catch_warnings(action="ignore"), pd.option_context(option, pd.get_option(option)):
        hdf5.require_extra("matio", "matlab")
        import matio

    return matio


def _load(file: Path) -> dict[str, Any]:
    require_size(file.stat().st_size)
    version, _ = matfile_version(file)
    if version == _HDF5:
        matio = import_matio()
        import h5py

        with h5py.File(file) as root:
            require_size(hdf5.unpacked_size(root))
        # As from SciPy: shapes are kept, and objects are left undecoded.
        return matio.load_from_mat(file, raw_data=True, spmatrix=False)
    if version == _V5:
        require_size(_unpacked_size(file))
    return loadmat(file)


def _unpacked_size(path: Path) -> int:
    """Summed from the variables' tags, since SciPy's `whosmat` omits a cell array's contents."""
    with path.open("rb") as stream:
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
    require(
        isinstance(value, np.ndarray) and not value.dtype.names,
        "the label variable should hold numbers, or be a cell array of character vectors.",
    )
    if value.dtype == object and np.size(value.flat[0]) > 1:
        value = value.flat[0]  # The same labels, once for each view.
    require(value.size == max(value.shape), "the label variable is a matrix, not a vector.")
    labels = pd.Series([np.asarray(cell).item() for cell in value.ravel()])
    return labels.astype(int) if labels.dtype == bool else labels  # As SciPy reads a logical.


def _cells(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.ndarray) and value.dtype == object:
        for n, cell in enumerate(value.ravel(order="F"), 1):  # As MATLAB counts X{1}, X{2}.
            yield from _cells(f"{name}{n}", cell)
    else:
        yield name, value


def _is_matrix(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) or sparse.issparse(value)
    return is_array and value.ndim == 2 and value.dtype.kind in "biuf" and min(value.shape) > 1
