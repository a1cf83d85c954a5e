"""From a path to a data frame, by the kind of file."""

import csv
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from scipy.io.matlab import MatReadError

from lightning_rbm.data.delimited import read_delimited
from lightning_rbm.data.layout import Layout
from lightning_rbm.errors import InputError, require, suggestion

_BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "wine")
_UNREADABLE = (
    *(OSError, ValueError, LookupError, EOFError, NotImplementedError),
    *(csv.Error, zlib.error, MatReadError, pd.errors.ParserWarning),
)


def read_frame(path: str, layout: Layout, verbatim: Collection[str] | None = ()) -> pd.DataFrame:
    """In a text file the `verbatim` columns, or all for None, keep their spelling."""
    if path.startswith("sklearn:"):
        return _bundled(path.removeprefix("sklearn:"))
    with reading(path) as file:
        if file.suffix.lower() in (".parquet", ".pq"):
            return pd.read_parquet(file)
        return read_delimited(file, layout, verbatim)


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
        raise InputError(f"{path} cannot be read: {str(error).strip()}") from error


def _bundled(name: str) -> pd.DataFrame:
    from sklearn import datasets  # Slow to import, and `encode` seldom needs it.

    name = name.removeprefix("load_")
    require(name in _BUNDLED, f"scikit-learn bundles no set {name!r}. {suggestion(name, _BUNDLED)}")
    return getattr(datasets, f"load_{name}")(as_frame=True).frame
