"""Reading one file or named data set, with the library that knows its format."""

import math
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from lightning_rbm.errors import DataWarning, InputError, notices, require, require_choice
from lightning_rbm.io.arrow import parquet_shape, read_feather, read_parquet
from lightning_rbm.io.delimited import parse_delimited
from lightning_rbm.io.excel_reader import read_sheet
from lightning_rbm.io.h5ad import read_h5ad
from lightning_rbm.io.matlab import read_mat
from lightning_rbm.io.matrices import CHUNK_VALUES, Matrix, chunks
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.io.records import read_arff, read_json_lines
from lightning_rbm.io.statistical import read_statistical
from lightning_rbm.io.table import (
    MARKS,
    Rows,
    require_length,
    require_size,
    require_width,
    transposed,
)
from lightning_rbm.io.text import text_lines

DATASET_PREFIXES = ("sklearn:", "openml:")
# Formats that state their size, and have no blank lines.
SIZED_FORMATS = (
    *(".parquet", ".pq", ".feather", ".arrow", ".arrows", ".ipc"),
    *(".npy", ".h5ad", ".dta", ".sav", ".zsav"),
)

_CHUNK_ROWS = 2**16
_BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "wine")
_NOT_READ = {
    ".json": "With one object on each line, name it .jsonl. Otherwise save it as CSV or Parquet.",
    **dict.fromkeys((".rds", ".rdata", ".rda"), "In R, use write.csv or arrow::write_parquet."),
    **dict.fromkeys((".xls", ".ods", ".sas7bdat", ".zip", ".pkl"), "Save it as CSV or Parquet."),
}


def read_rows(
    path: str, options: ReadOptions, verbatim: Collection[str] | None = (), chunked: bool = False
) -> Iterator[Rows]:
    """Yield the rows of a file or named data set: in one piece, or `chunked` if the format allows.

    `verbatim` names the columns of a text file that stay text, and None means all. Of an .h5ad
    file's annotations, only these are read.
    """
    for rows in _read_rows(path, options, verbatim, chunked and not options.transpose):
        # Text is transposed before it is parsed, since a column's cells are parsed together.
        is_text = isinstance(rows, pd.DataFrame) and MARKS in rows.attrs
        yield transposed(rows) if options.transpose and not is_text else rows


def _read_rows(
    path: str, options: ReadOptions, verbatim: Collection[str] | None, chunked: bool
) -> Iterator[Rows]:
    if path.startswith(DATASET_PREFIXES):
        yield _load_dataset(*path.split(":", 1))
        return
    with _reading(path) as file:
        match format_suffix(file):
            case ".parquet" | ".pq":
                size = _chunk_rows(parquet_shape(file)[1])
                yield from read_parquet(file, size if chunked else None)
            case ".feather" | ".arrow" | ".arrows" | ".ipc":
                yield read_feather(file)
            case ".dta" | ".sav" | ".zsav":
                yield read_statistical(file, options)
            case ".h5ad":
                yield read_h5ad(file, verbatim or ())
            case ".npy":
                yield from _read_npy(file, chunked)
            case ".npz":
                _check_unpacked_size(file)
                matrix = sparse.load_npz(file)
                require_length(matrix.shape[0])
                yield matrix.tocsr()
            case ".xlsx" | ".xlsm":
                _check_unpacked_size(file)
                yield read_sheet(file, options, verbatim)
            case ".arff":
                yield read_arff(text_lines(file, options.encoding))
            case ".jsonl" | ".ndjson":
                yield read_json_lines(text_lines(file, options.encoding), path)
            case suffix if suffix in _NOT_READ:
                raise InputError(f"the format {suffix} is not read. {_NOT_READ[suffix]}")
            case _:
                lines = text_lines(file, options.encoding, chunked)
                yield from parse_delimited(lines, options, verbatim, chunked)


def read_matlab(path: str, label: str | None) -> tuple[dict[str, Matrix], pd.Series | None]:
    """Return a .mat file's matrices by name, and its variable `label`. Cells X give X1, X2, ..."""
    with _reading(path) as file:
        return read_mat(file, label)


def known_cells(path: str) -> int:
    """Return the number of cells in a file that states its shape, and otherwise 0."""
    if path.startswith(DATASET_PREFIXES):
        return 0
    shape: tuple[int, ...] = (0,)
    with _reading(path) as file:
        if format_suffix(file) in (".parquet", ".pq"):
            shape = parquet_shape(file)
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
    except (MemoryError, DataWarning):
        raise
    except Exception as error:  # A damaged file makes the libraries raise errors of every class.
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())}") from error


def format_suffix(file: Path) -> str:
    """Return the suffix that tells a file's format: in lower case, and before any .gz."""
    if file.expanduser().is_dir():  # Whatever its name, as Spark and Hive write them.
        return ".parquet"
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _chunk_rows(width: int) -> int:
    require_width(width)
    return max(1, min(_CHUNK_ROWS, CHUNK_VALUES // max(width, 1)))


def _check_unpacked_size(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        require_size(sum(member.file_size for member in archive.infolist()))


def _memory_map(file: Path) -> np.ndarray:
    return np.load(file, mmap_mode="r", allow_pickle=False)


def _read_npy(file: Path, chunked: bool) -> Iterator[Rows]:
    array = _memory_map(file)
    size = _chunk_rows(array[:1].size) if chunked else max(1, len(array))
    for rows in chunks(len(array), 1, size):
        # Mapped again for each chunk, so that the pages of earlier ones are released.
        chunk = _memory_map(file)[rows]
        yield pd.DataFrame(chunk) if chunk.ndim == 1 else chunk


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
