"""Codes for "no answer", such as 999 or Refused, which the user says are missing values."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from lightning_rbm.errors import require
from lightning_rbm.io.matrices import column_range
from lightning_rbm.io.selectors import select
from lightning_rbm.io.table import Table, as_table
from lightning_rbm.io.values import as_number, as_typed, category_key

Codes = bool | int | float | str | list[bool | int | float | str]

_ZERO_DECIMALS = re.compile(r"(?<=\d),0{1,2}$")


def codes_by_column(table: Table, given: Any, ids: Collection[str]) -> dict[str, list[str]]:
    """Each column's missing-value codes. A plain list applies to every column except the ids."""
    if not isinstance(given, Mapping):
        return dict.fromkeys((name for name in table.names if name not in ids), _as_words(given))
    codes: dict[str, list[str]] = {}
    for selector, own in given.items():
        for name in select(table, selector, "`missing_values`"):
            codes[name] = [*codes.get(name, []), *_as_words(own)]
    return codes


def without_codes(table: Table, codes: Mapping[str, list[str]]) -> Table:
    """Return the table with each column's missing-value codes replaced by missing values."""
    if not codes or not len(table):
        return table
    emptied, ranges = {}, zip(*column_range(table.matrix(list(codes))), strict=True)
    for (name, own), (low, high) in zip(codes.items(), ranges, strict=True):
        may_have_one = name in table.words or any(low <= as_number(code) <= high for code in own)
        if may_have_one and (cells := _emptied(table, name, own)) is not None:
            emptied[name] = cells
    if not emptied:
        return table
    changed, numbers = as_table(pd.DataFrame(emptied)), table.numbers.copy()
    rows, columns = np.nonzero(np.isnan(changed.numbers))
    numbers[rows, np.array([table.positions[name] for name in emptied])[columns]] = np.nan
    kept = {name: own for name, own in table.words.items() if name not in emptied}
    given = {**table.given, **changed.given}
    return replace(table, numbers=numbers, words={**kept, **changed.words}, given=given)


def _emptied(table: Table, name: str, codes: list[str]) -> pd.Series | None:
    """Return the column with its codes blanked, or None if it has none."""
    words, keys = table.as_words(name), set(map(category_key, codes))
    is_code = [category_key(_ZERO_DECIMALS.sub("", word)) in keys for word in words.distinct]
    if not any(is_code):
        return None
    cells = table.as_given(name)
    cells = cells.convert_dtypes() if is_integer_dtype(cells) else cells  # Floats would round ids.
    # A blank would change what the column's own NA is taken for.
    marker = "NaN" if cells.isin(["NA"]).any() and cells.dtype != "category" else None
    return cells.mask(np.array([*is_code, False])[words.codes], marker)


def _as_words(codes: Any) -> list[str]:
    if isinstance(codes, str) and not codes.startswith(("[", "{")):
        return [code.strip() for code in codes.split(",")]
    listed = list(codes) if isinstance(codes, list | tuple | set | np.ndarray) else [codes]
    require(
        all(isinstance(code, str | Real) for code in listed) and not isinstance(codes, str),
        "`missing_values` takes a list of codes, as in [999, Refused], or a mapping from columns "
        "to such lists, as in {age: [-1]}.",
    )
    return list(map(as_typed, listed))
