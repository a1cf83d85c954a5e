"""Reading one file or named data set, with the library that knows its format."""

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
from lightning_rbm.io.delimited import parse_delimited
from lightning_rbm.io.header import ReadOptions
from lightning_rbm.io.matrices import CHUNK_VALUES, Matrix, chunks, dense
from lightning_rbm.io.table import Rows, require_length, require_width
from lightning_rbm.io.text import open_maybe_gzip, text_lines

# The limit on a file that is read whole. Parquet and .npy files are read in chunks past it.
MAX_TEXT_BYTES = 2**30

DATASET_PREFIXES = ("sklearn:", "openml:")
# Formats that state their size, and have no blank lines.
SIZED_FORMATS = (".parquet", ".pq", ".npy")

_CHUNK_ROWS = 2**16
_MATLAB_HEADER_BYTES = 128
_MATLAB_COMPRESSED = 15
# A missing value must not turn one chunk's integers into floats.
_NULLABLE = {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype()}
_BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "wine")
_READ_ERRORS = (
    *(OSError, ValueError, LookupError, EOFError, NotImplementedError, ImportError),
    *(csv.Error, zlib.error, zipfile.BadZipFile, arff.ArffException, MatReadError),
    pd.errors.ParserWarning,
)


def read_rows(
    path: str, options: ReadOptions, verbatim: Collection[str] | None = (), chunked: bool = False
) -> Iterator[Rows]:
    """Yield a file's rows as data frames or matrices. Text is the default format.

    Args:
        path: A file, sklearn:NAME or openml:ID.
        options: How to read a text file or a spreadsheet.
        verbatim: A text file's columns to keep as text, by name or position. None means all.
        chunked: Whether to yield chunks of bounded size, where the format allows, instead of one.
    """
    if path.startswith(DATASET_PREFIXES):
        yield _load_dataset(*path.split(":", 1))
        return
    with _reading(path) as file:
        match format_suffix(file):
            case ".parquet" | ".pq":
                yield from _read_parquet(file, chunked)
            case ".npy":
                yield from _read_npy(file, chunked)
            case ".npz":
                _check_unpacked_size(file)
                matrix = sparse.load_npz(file)
                require_length(matrix.shape[0])
                yield matrix.tocsr()
            case ".xlsx" | ".xlsm":
                text = io.StringIO(_sheet_as_csv(file, options.sheet), newline=None)
                yield from parse_delimited(text, replace(options, separator=","), verbatim)
            case ".arff":
                _check_text_size(file)
                yield _read_arff("".join(text_lines(file, options.encoding)))
            case ".xls" | ".ods" | ".json" | ".jsonl" | ".zip" | ".pkl" as suffix:
                raise InputError(f"the format {suffix} is not read. Save it as CSV or Parquet.")
            case _:
                if not chunked:
                    _check_text_size(file)
                lines = text_lines(file, options.encoding)
                yield from parse_delimited(lines, options, verbatim, chunked)


def read_matlab(path: str, label: str | None) -> tuple[dict[str, Matrix], pd.Series | None]:
    """Return a .mat file's matrices by name, and its variable `label`. Cells X give X1, X2, ..."""
    with _reading(path) as file:
        _require_size(max(file.stat().st_size, _matlab_size(file)))
        variables = {name: v for name, v in loadmat(file).items() if not name.startswith("__")}
        if label is not None and label not in variables:
            raise InputError(f"there is no variable {label!r}. {suggestion(label, [*variables])}")
        labels = None if label is None else _matlab_labels(variables.pop(label))
        views = {}
        for name, matrix in _matlab_matrices(variables):
            if min(matrix.shape) > 1:
                views[name] = matrix
            else:
                notices.info(
                    "The variable %r is a vector, perhaps of labels, and is left out.", name
                )
        require(bool(views), "there is no matrix of numbers.")

    # Some publishers put one sample in each column.
    first = next(iter(views.values())).shape
    sizes = first if labels is None else (len(labels),)
    n_rows = next((n for n in sizes if all(n in m.shape for m in views.values())), first[0])
    return {
        name: matrix.T if matrix.shape[0] != n_rows == matrix.shape[1] else matrix
        for name, matrix in views.items()
    }, labels


def known_cells(path: str) -> int:
    """Return the number of cells in a file that states its shape, and otherwise 0."""
    if path.startswith(DATASET_PREFIXES):
        return 0
    shape: tuple[int, ...] = (0,)
    with _reading(path) as file:
        if format_suffix(file) in (".parquet", ".pq"):
            stated = parquet.read_metadata(file)
            shape = stated.num_rows, stated.num_columns
        elif format_suffix(file) == ".npy":
            shape = _memory_map(file).shape
    require_length(shape[0])
    return math.prod(shape)


def array_chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield an array's rows in chunks of the size that files are read in."""
    return (array[rows] for rows in chunks(len(array), 1, _chunk_rows(array.shape[1])))


@contextmanager
def _reading(path: str) -> Iterator[Path]:
    """Turn any failure to read the file into an `InputError` that names it."""
    file = Path(path).expanduser()
    require(file.exists(), f"There is no file {path}.")
    try:
        yield file
    except InputError as error:
        raise InputError(f"In {path}, {error}") from None
    except _READ_ERRORS as error:
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())}") from error


def _require_size(n_bytes: int) -> None:
    require(
        n_bytes <= MAX_TEXT_BYTES,
        f"the content is past the limit of {MAX_TEXT_BYTES / 2**30:g} GiB. Save it as Parquet.",
    )


def format_suffix(file: Path) -> str:
    """Return the suffix that tells a file's format: in lower case, and before any .gz."""
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _chunk_rows(width: int) -> int:
    require_width(width)
    return max(1, min(_CHUNK_ROWS, CHUNK_VALUES // max(width, 1)))


def _check_text_size(file: Path) -> None:
    with open_maybe_gzip(file) as stream:
        # Checked before it is read, since a small file can unpack to any size.
        stream.seek(MAX_TEXT_BYTES)
        _require_size(MAX_TEXT_BYTES + len(stream.read(1)))


def _check_unpacked_size(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        _require_size(sum(member.file_size for member in archive.infolist()))


def _memory_map(file: Path) -> np.ndarray:
    return np.load(file, mmap_mode="r", allow_pickle=False)


def _read_npy(file: Path, chunked: bool) -> Iterator[Rows]:
    array = _memory_map(file)
    size = _chunk_rows(array[:1].size) if chunked else max(1, len(array))
    for rows in chunks(len(array), 1, size):
        # Mapped again for each chunk, so that the pages of earlier ones are released.
        chunk = _memory_map(file)[rows]
        yield pd.DataFrame(chunk) if chunk.ndim == 1 else chunk


def _read_parquet(file: Path, chunked: bool) -> Iterator[pd.DataFrame]:
    # With a buffer and no reading ahead, not even one row group is held whole.
    with parquet.ParquetFile(file, buffer_size=2**16, pre_buffer=False) as stream:
        size = _chunk_rows(stream.metadata.num_columns)
        if not chunked or stream.metadata.num_rows <= size:
            yield _with_index_as_columns(pd.read_parquet(file))
            return
        # pandas stores an index of evenly spaced numbers as a range, not as a column.
        indexes = (stream.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        ranges = [index for index in indexes if isinstance(index, dict) and index["name"]]
        for batch in stream.iter_batches(size):
            frame = batch.to_pandas(types_mapper=_NULLABLE.get)
            for index in ranges:
                stop = index["start"] + index["step"] * len(frame)
                frame.index = pd.RangeIndex(index["start"], stop, index["step"], name=index["name"])
                index["start"] = stop
            yield _with_index_as_columns(frame)


def _with_index_as_columns(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.reset_index() if any(frame.index.names) else frame


def _sheet_as_csv(file: Path, sheet: str | None) -> str:
    """The sheet as CSV, so that titles, empty rows and numbers typed as text are handled once."""
    _check_unpacked_size(file)
    sheets = pd.read_excel(file, None, header=None, dtype=object, keep_default_na=False)
    # A sheet of notes is small beside the table.
    largest = max(cells.size for cells in sheets.values())
    filled = [name for name, cells in sheets.items() if cells.size > largest / 20]
    if sheet is None:
        require(len(filled) < 2, f"the sheets {listing(filled)} have rows. Name one in `sheet`.")
        sheet = (filled or list(sheets))[0]
        if len(sheets) > 1:
            notices.info("Reading the sheet %r. For another, set `sheet`.", sheet)
    require_choice("`sheet`", sheet, list(sheets))
    return sheets[sheet].to_csv(index=False, header=False)


def _read_arff(text: str) -> pd.DataFrame:
    content = arff.loads(text)
    frame = pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
    nominal = [name for name, kind in content["attributes"] if isinstance(kind, list)]
    return frame.astype(dict.fromkeys(nominal, "category"))


def _load_dataset(library: str, name: str) -> pd.DataFrame:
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


def _matlab_size(path: Path) -> int:
    """Summed from the variables' tags, since SciPy's `whosmat` omits a cell array's contents."""
    with path.open("rb") as stream:
        if matfile_version(stream)[0] != 1:
            return 0
        tag = struct.Struct("<II" if stream.read(_MATLAB_HEADER_BYTES).endswith(b"IM") else ">II")
        total = 0
        while len(start := stream.read(tag.size)) == tag.size:
            kind, size = tag.unpack(start)
            end = stream.tell() + size
            if kind == _MATLAB_COMPRESSED:
                inner = zlib.decompressobj().decompress(stream.read(1024), tag.size)
                size = tag.unpack(inner.ljust(tag.size, b"\0"))[1]
            total += size
            stream.seek(end)
        return total


def _matlab_labels(value: Any) -> pd.Series:
    value = dense(value)
    if value.dtype == object and np.size(value.flat[0]) > 1:
        value = value.flat[0]  # The same labels, once for each view.
    require(value.size == max(value.shape), "the label variable is a matrix, not a vector.")
    return pd.Series([np.asarray(cell).item() for cell in value.ravel()])


def _matlab_matrices(variables: dict[str, Any]) -> Iterator[tuple[str, Matrix]]:
    for name, value in variables.items():
        if value.dtype == object:
            yield from _matlab_matrices(
                {f"{name}{n}": cell for n, cell in enumerate(value.flat, 1)}
            )
        elif sparse.issparse(value) or (value.ndim == 2 and value.dtype.kind in "biuf"):
            yield name, value
