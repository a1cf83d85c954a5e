"""From a path to rows, by the kind of file. Each format is read by a library that knows it."""

import csv
import io
import math
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import arff
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import MatReadError, matfile_version

from lightning_rbm.errors import InputError, listing, notices, require, require_choice, suggestion
from lightning_rbm.io.delimited import open_maybe_gzip, parse_delimited, text_lines
from lightning_rbm.io.header import ReadOptions
from lightning_rbm.io.matrices import CHUNK_VALUES, Matrix, chunks, dense
from lightning_rbm.io.table import Rows, require_length, require_width

# For what is read whole; Parquet and .npy files are the way past this size.
MAX_TEXT_BYTES = 2**30

DATASET_PREFIXES = ("sklearn:", "openml:")
# Formats that state their size, and have no blank lines.
STATED_SIZE = (".parquet", ".pq", ".npy")
_CHUNK_ROWS = 2**16
# A gap in one piece must not turn its integers into floats.
_NULLABLE = {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype()}
_BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "wine")
_UNREADABLE = (
    *(OSError, ValueError, LookupError, EOFError, NotImplementedError, ImportError),
    *(csv.Error, zlib.error, zipfile.BadZipFile, arff.ArffException, MatReadError),
    pd.errors.ParserWarning,
)


def read_rows(
    path: str, layout: ReadOptions, verbatim: Collection[str] | None = (), chunked: bool = False
) -> Iterator[Rows]:
    """One data frame or matrix or, `chunked` and where the format allows, several.

    In text, the `verbatim` columns (None: all) keep their spelling.
    """
    if path.startswith(DATASET_PREFIXES):
        yield _named_set(*path.split(":", 1))
        return
    with reading(path) as file:
        match file_kind(file):
            case ".parquet" | ".pq":
                yield from _parquet(file, chunked)
            case ".npy":
                yield from _npy(file, chunked)
            case ".npz":
                _check_unpacked_size(file)
                matrix = sparse.load_npz(file)
                require_length(matrix.shape[0])
                yield matrix.tocsr()
            case ".xlsx" | ".xlsm":
                text = io.StringIO(_sheet_as_text(file, layout.sheet), newline=None)
                yield from parse_delimited(text, replace(layout, separator=","), verbatim)
            case ".arff":
                _check_text_size(file)
                yield _arff("".join(text_lines(file, layout.encoding)))
            case ".xls" | ".ods" | ".json" | ".jsonl" | ".zip" | ".pkl" as suffix:
                raise InputError(f"the format {suffix} is not read. Save it as CSV or Parquet.")
            case _:
                if not chunked:
                    _check_text_size(file)
                lines = text_lines(file, layout.encoding)
                yield from parse_delimited(lines, layout, verbatim, chunked)


def known_cells(path: str) -> int:
    """The number of cells if the file states it, and otherwise 0."""
    if path.startswith(DATASET_PREFIXES):
        return 0
    shape: tuple[int, ...] = (0,)
    with reading(path) as file:
        if file_kind(file) in (".parquet", ".pq"):
            stated = parquet.read_metadata(file)
            shape = stated.num_rows, stated.num_columns
        elif file_kind(file) == ".npy":
            shape = _mapped(file).shape
    require_length(shape[0])
    return math.prod(shape)


def array_chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    return (array[rows] for rows in chunks(len(array), 1, _piece_rows(array.shape[1])))


@contextmanager
def reading(path: str) -> Iterator[Path]:
    """Whatever goes wrong with the file becomes one message that names it."""
    file = Path(path).expanduser()
    require(file.exists(), f"There is no file {path}.")
    try:
        yield file
    except InputError as error:
        raise InputError(f"In {path}, {error}") from None
    except _UNREADABLE as error:
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())}") from error


def require_size(n_bytes: int) -> None:
    require(
        n_bytes <= MAX_TEXT_BYTES,
        f"the content is past the limit of {MAX_TEXT_BYTES / 2**30:g} GiB. Save it as Parquet.",
    )


def file_kind(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _piece_rows(width: int) -> int:
    require_width(width)
    return max(1, min(_CHUNK_ROWS, CHUNK_VALUES // max(width, 1)))


def _check_text_size(file: Path) -> None:
    with open_maybe_gzip(file) as stream:
        # Counted before it is kept, as a small file can unpack to any size.
        stream.seek(MAX_TEXT_BYTES)
        require_size(MAX_TEXT_BYTES + len(stream.read(1)))


def _check_unpacked_size(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        require_size(sum(member.file_size for member in archive.infolist()))


def _mapped(file: Path) -> np.ndarray:
    return np.load(file, mmap_mode="r", allow_pickle=False)


def _npy(file: Path, chunked: bool) -> Iterator[Rows]:
    array = _mapped(file)
    size = _piece_rows(array[:1].size) if chunked else max(1, len(array))
    for rows in chunks(len(array), 1, size):
        # Mapped afresh, so that the pages of earlier pieces are let go.
        piece = _mapped(file)[rows]
        yield pd.DataFrame(piece) if piece.ndim == 1 else piece


def _parquet(file: Path, chunked: bool) -> Iterator[pd.DataFrame]:
    # With a buffer and no reading ahead, not even one row group is held whole.
    with parquet.ParquetFile(file, buffer_size=2**16, pre_buffer=False) as stream:
        size = _piece_rows(stream.metadata.num_columns)
        if not chunked or stream.metadata.num_rows <= size:
            yield _with_index_as_columns(pd.read_parquet(file))
            return
        # pandas stores an index of evenly spaced numbers as a rule, not as a column.
        indexes = (stream.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        rules = [index for index in indexes if isinstance(index, dict) and index["name"]]
        for batch in stream.iter_batches(size):
            frame = batch.to_pandas(types_mapper=_NULLABLE.get)
            for rule in rules:
                stop = rule["start"] + rule["step"] * len(frame)
                frame.index = pd.RangeIndex(rule["start"], stop, rule["step"], name=rule["name"])
                rule["start"] = stop
            yield _with_index_as_columns(frame)


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.reset_index() if any(frame.index.names) else frame


def _sheet_as_text(file: Path, sheet: str | None) -> str:
    """As CSV, so that titles, empty rows and numbers typed as text are dealt with in one place."""
    _check_unpacked_size(file)
    sheets = pd.read_excel(file, None, header=None, dtype=object, keep_default_na=False)
    # A sheet of notes is small beside the table.
    largest = max(cells.size for cells in sheets.values())
    filled = [name for name, cells in sheets.items() if cells.size > largest / 20]
    if sheet is None:
        require(
            len(filled) < 2, f"the sheets {listing(filled)} have rows. Name one in --data.sheet."
        )
        sheet = (filled or list(sheets))[0]
        if len(sheets) > 1:
            notices.info("Reading the sheet %r. For another, set --data.sheet.", sheet)
    require_choice("--data.sheet", sheet, list(sheets))
    return sheets[sheet].to_csv(index=False, header=False)


def _arff(text: str) -> pd.DataFrame:
    content = arff.loads(text)
    frame = pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
    nominal = [name for name, kind in content["attributes"] if isinstance(kind, list)]
    return frame.astype(dict.fromkeys(nominal, "category"))


def _named_set(library: str, name: str) -> pd.DataFrame:
    from sklearn import datasets  # Slow to import, and `encode` seldom needs it.

    if library == "sklearn":
        name = name.removeprefix("load_")
        require_choice("A set bundled with scikit-learn", name, _BUNDLED)
        return getattr(datasets, f"load_{name}")(as_frame=True).frame
    require(name.isdecimal(), f"openml:{name} should be a set's number, as in openml:61.")
    notices.info("Fetching set %s from OpenML, unless scikit-learn has it in its cache.", name)
    try:
        fetched = datasets.fetch_openml(data_id=int(name), as_frame=True, n_retries=1)
    except (OSError, ValueError) as error:
        raise InputError(f"openml:{name} cannot be fetched: {error}") from error
    return fetched.frame.rename(columns=dict.fromkeys(fetched.target_names[:1], "target"))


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
