"""Writing results atomically, in a form that is safe to open in a spreadsheet."""

import math
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import pandas as pd
import pyarrow as pa
from pandas.api.types import is_float_dtype, is_numeric_dtype
from pyarrow import csv, parquet

from lightning_rbm.errors import require
from lightning_rbm.io.formats import format_suffix
from lightning_rbm.io.text import open_maybe_gzip
from lightning_rbm.io.values import as_number

_EXCEL_ROWS = 2**20
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_output(output: str | None, *inputs: str) -> None:
    """Refuse an `output` path that cannot be written, or that is one of the files `inputs`."""
    if output is None:
        return
    path = Path(output)
    require(path.parent.is_dir(), f"`output`: there is no folder {path.parent}.")
    require(not path.is_dir(), f"`output`: {output} is a folder.")
    if path.exists():
        require(os.access(path, os.W_OK), f"`output`: {output} is read-only.")
        files = [Path(given).expanduser() for given in inputs]
        overwrites = any(file.exists() and file.samefile(path) for file in files)
        require(not overwrites, f"`output` would overwrite the input, {output}.")


def write_frames(frames: Iterable[pd.DataFrame], output: str | None) -> None:
    """Write `frames` as one table to the file `output` or, if it is None, to standard output."""
    if output is None:
        for _, text in _as_delimited(frames, ","):
            sys.stdout.write(text.decode())
    else:
        print(f"Wrote {write_table(frames, Path(output)):,} rows to {output}.", file=sys.stderr)


def write_table(frames: Iterable[pd.DataFrame], path: Path) -> int:
    """Write `frames` as one table in the format of the suffix of `path`, and count its rows."""
    with atomic_write(path) as partial:
        match format_suffix(path):
            case ".parquet":
                return _write_parquet(map(_without_categories, frames), partial)
            case ".xlsx":
                return _write_sheet(frames, partial)
            case suffix:
                with open_maybe_gzip(partial, "wb") as stream:
                    return _write_text(frames, stream, "\t" if suffix == ".tsv" else ",")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` only if the block succeeds."""
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        yield path
        return
    target = path.resolve()
    with TemporaryDirectory(dir=target.parent, prefix=".partial") as scratch:
        yield (partial := Path(scratch, path.name))
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)


def _write_parquet(frames: Iterator[pd.DataFrame], path: Path) -> int:
    first = pa.Table.from_pandas(next(frames), preserve_index=False)
    # Dictionary encoding only slows the other columns down: their values do not repeat.
    with parquet.ParquetWriter(path, first.schema, use_dictionary=["prediction"]) as writer:
        writer.write_table(first)
        for frame in frames:
            writer.write_table(pa.Table.from_pandas(frame, first.schema, preserve_index=False))
    return parquet.read_metadata(path).num_rows


def _without_categories(frame: pd.DataFrame) -> pd.DataFrame:
    """Categories as text, or the first chunk would fix the width of their indices."""
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), "string"))


def _write_sheet(frames: Iterable[pd.DataFrame], path: Path) -> int:
    kept, n_rows = [], 0
    for frame in frames:
        kept.append(_escape_formulas(frame))
        n_rows += len(frame)
        require(n_rows < _EXCEL_ROWS, "`output`: a sheet cannot hold so many rows.")
    pd.concat(kept).to_excel(path, index=False)
    return n_rows


def _write_text(frames: Iterable[pd.DataFrame], stream: IO[bytes], separator: str) -> int:
    n_rows = 0
    for count, text in _as_delimited(frames, separator):
        stream.write(text)
        n_rows += count
    return n_rows


def _as_delimited(frames: Iterable[pd.DataFrame], separator: str) -> Iterator[tuple[int, bytes]]:
    """Each frame's number of rows and its text. Arrow writes floats ten times as fast as pandas."""
    for index, frame in enumerate(map(_escape_formulas, frames)):
        if index == 0:
            yield 0, frame[:0].to_csv(sep=separator, index=False, lineterminator="\n").encode()
        # Arrow would write a long id with an exponent, so large floats go as text.
        columns = [
            cells
            if is_float_dtype(cells) and not cells.abs().max() >= 1e9
            else cells.astype("string")
            for _, cells in frame.items()
        ]
        strings = [column for column in columns if not is_float_dtype(column)]
        # Arrow quotes all text or none.
        quoted = any(column.str.contains(f'[{separator}"\r\n]').any() for column in strings)
        options = csv.WriteOptions(
            include_header=False, delimiter=separator, quoting_style="needed" if quoted else "none"
        )
        table = pa.table(list(map(pa.array, columns)), names=list(map(str, frame.columns)))
        csv.write_csv(table, text := pa.BufferOutputStream(), options)
        yield len(frame), text.getvalue().to_pybytes()


def _escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Prefix a quote to any text that a spreadsheet would run as a formula."""
    strings = {
        name: cells.map(_escape_formula)
        for name, cells in frame.items()
        if not is_numeric_dtype(cells)
    }
    return frame.assign(**strings).rename(columns=_escape_formula)


def _escape_formula(cell: object) -> object:
    risky = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS)
    return f"'{cell}" if risky and math.isnan(as_number(cell)) else cell
