"""Writing predictions: whole or not at all, and safe to open in a spreadsheet."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from pandas.api.types import is_numeric_dtype

from lightning_rbm.errors import require
from lightning_rbm.schema.cells import as_number

_EXCEL_ROWS = 2**20
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_output(output: str | None, *inputs: object) -> None:
    if output is None:
        return
    path = Path(output)
    require(path.parent.is_dir(), f"--output: there is no folder {path.parent}.")
    require(not path.is_dir(), f"--output: {output} is a folder.")
    overwrites = any(path.resolve() == Path(str(given)).resolve() for given in inputs)
    require(not overwrites, f"--output would overwrite the input, {output}.")


def write_frame(frame: pd.DataFrame, output: str | None) -> None:
    """To a file or, with no name, to standard output."""
    if output is None:
        _as_text(frame).to_csv(sys.stdout, index=False)
        return
    write_table(frame, Path(output))
    print(f"Wrote {len(frame):,} rows to {output}.", file=sys.stderr)


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """As Parquet, Excel or tab-separated text if the name says so, and otherwise as CSV."""
    with whole_or_not_at_all(path) as partial:
        match Path(path.name.lower().removesuffix(".gz")).suffix:
            case ".parquet":
                frame.to_parquet(partial, index=False)
            case ".xlsx":
                require(len(frame) < _EXCEL_ROWS, "--output: a sheet cannot hold so many rows.")
                _as_text(frame).to_excel(partial, index=False)
            case suffix:
                _as_text(frame).to_csv(partial, sep="\t" if suffix == ".tsv" else ",", index=False)


@contextmanager
def whole_or_not_at_all(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` only if nothing goes wrong."""
    with TemporaryDirectory(dir=path.parent, prefix=".partial") as scratch:
        yield Path(scratch, path.name)
        Path(scratch, path.name).replace(path)


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    words = {
        name: cells.map(_no_formula) for name, cells in frame.items() if not is_numeric_dtype(cells)
    }
    return frame.assign(**words).rename(columns=_no_formula)


def _no_formula(cell: object) -> object:
    risky = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS)
    return f"'{cell}" if risky and math.isnan(as_number(cell)) else cell
