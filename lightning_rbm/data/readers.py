"""From a path to rows, by the kind of file. Each format is read by a library that knows it."""

import csv
import gzip
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import arff
import charset_normalizer
import numpy as np
import pandas as pd
from pyarrow import parquet
from scipy import sparse
from scipy.io.matlab import MatReadError

from lightning_rbm.data.delimited import parse_delimited
from lightning_rbm.data.layout import Layout
from lightning_rbm.errors import InputError, listing, notices, require, require_choice
from lightning_rbm.schema.table import Rows

# Text and spreadsheets are read whole; Parquet and .npy files are the way past this size.
MAX_TEXT_BYTES = 2**30
MAX_PARQUET_CELLS = 2_000_000_000

NAMED_SETS = ("sklearn:", "openml:")
_BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "wine")
_UNREADABLE = (
    *(OSError, ValueError, LookupError, EOFError, NotImplementedError, ImportError),
    *(csv.Error, zlib.error, zipfile.BadZipFile, arff.ArffException, MatReadError),
    pd.errors.ParserWarning,
)


def read_rows(path: str, layout: Layout, verbatim: Collection[str] | None = ()) -> Rows:
    """A data frame or a matrix. In text, the `verbatim` columns (None: all) keep their spelling."""
    if path.startswith(NAMED_SETS):
        return _named_set(*path.split(":", 1))
    with reading(path) as file:
        match Path(file.name.lower().removesuffix(".gz")).suffix:
            case ".parquet" | ".pq":
                return _parquet(file)
            case ".npy":
                array = np.load(file, mmap_mode="r", allow_pickle=False)
                return pd.DataFrame(array) if array.ndim == 1 else array
            case ".npz":
                _check_unpacked_size(file)
                return sparse.load_npz(file)
            case ".xlsx" | ".xlsm":
                return parse_delimited(
                    _sheet_as_text(file, layout.sheet), replace(layout, separator=","), verbatim
                )
            case ".arff":
                return _arff(_text(file, layout.encoding))
            case ".xls" | ".ods" | ".json" | ".jsonl" | ".zip" | ".pkl" as suffix:
                raise InputError(f"the format {suffix} is not read. Save it as CSV or Parquet.")
        return parse_delimited(_text(file, layout.encoding), layout, verbatim)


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


def _text(file: Path, encoding: str | None) -> str:
    if file.suffix.lower() == ".gz":
        with gzip.open(file) as stream:
            # Counted before it is kept, as a small file can unpack to any size.
            _require_size(stream.seek(MAX_TEXT_BYTES + 1))
        data = gzip.decompress(file.read_bytes())
    else:
        _require_size(file.stat().st_size)
        data = file.read_bytes()
    if encoding:
        return data.decode(encoding).removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
    match = charset_normalizer.from_bytes(data).best()
    require(match is not None, "this is not text in a known encoding. Set --data.encoding.")
    return str(match)


def _require_size(n_bytes: int) -> None:
    require(
        n_bytes <= MAX_TEXT_BYTES,
        f"the content is past the limit of {MAX_TEXT_BYTES / 2**30:g} GiB. Save it as Parquet.",
    )


def _check_unpacked_size(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        _require_size(sum(member.file_size for member in archive.infolist()))


def _parquet(file: Path) -> pd.DataFrame:
    shape = parquet.read_metadata(file)
    require(
        shape.num_rows * shape.num_columns <= MAX_PARQUET_CELLS,
        f"there are more cells than the limit of {MAX_PARQUET_CELLS:,}. Use a sample of the rows.",
    )
    frame = pd.read_parquet(file)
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
    content = arff.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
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
