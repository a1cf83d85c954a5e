"""Reading the files of Stata and SPSS, with their value labels."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd


def read_statistical(file: Path, require_size: Callable[[int], None]) -> pd.DataFrame:
    """Read a .dta, .sav or .zsav file. Missing codes and user-missing values are missing."""
    import pyreadstat  # Slow to import, and most commands never need it.

    # pandas' own Stata reader refuses a variable that gives two codes the same label.
    read: Any = pyreadstat.read_dta if file.suffix.lower() == ".dta" else pyreadstat.read_sav
    try:
        _, stated = read(file, metadataonly=True)
        require_size(
            max(file.stat().st_size, 8 * (stated.number_rows or 0) * stated.number_columns)
        )
        frame, stated = read(file, dates_as_pandas_datetime=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from error
    labels = stated.variable_value_labels
    return pd.DataFrame({name: _column(frame[name], labels.get(name, {})) for name in frame})


def _column(values: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    values = values.infer_objects()
    # Labels that only explain missing codes, as in 999 "Refused", leave a number a number.
    if values.isin(list(labels)).any():
        codes = values.dropna().unique()
        names = {code: labels.get(code) or _spelling(code) for code in codes}
        return values.map(names).astype("category")
    # Long ids are stored as doubles, which would be written as 1e+16.
    is_long = values.dtype.kind == "f" and 10**15 <= values.abs().max() < 2**63
    return values.astype("Int64") if is_long and not (values % 1).any() else values


def _spelling(code: object) -> str:
    return str(int(code) if isinstance(code, float) and code.is_integer() else code)
