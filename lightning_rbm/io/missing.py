"""Codes for "no answer", such as 999 or Refused, which the user says are missing values."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from lightning_rbm.errors import require
from lightning_rbm.io.matrices import column_range
from lightning_rbm.io.selectors import select
from lightning_rbm.io.table import Table, as_table
from lightning_rbm.io.values import as_number, category_key

Codes = int | float | str | list[int | float | str]


def codes_by_column(table: Table, given: Any, ids: Collection[str]) -> dict[str, list[str]]:
    """Each column's codes in a `table`. They are `given` by column, or for all but the `ids`."""
    if not isinstance(given, Mapping):
        return dict.fromkeys((name for name in table.names if name not in ids), _as_words(given))
    codes: dict[str, list[str]] = {}
    for selector, own in given.items():
        for name in select(table, selector, "`missing_values`"):
            codes[name] = [*codes.get(name, []), *_as_words(own)]
    return codes


def without_codes(table: Table, codes: Mapping[str, list[str]]) -> Table:
    """Return the `table` with a missing value in place of each of its columns' `codes`."""
    if not codes or not len(table):
        return table
    emptied, ranges = {}, zip(*column_range(table.matrix(list(codes))), strict=True)
    for (name, own), (low, high) in zip(codes.items(), ranges, strict=True):
        if name in table.words or any(low <= as_number(code) <= high for code in own):
            words, keys = table.as_words(name), set(map(category_key, own))
            is_code = np.array([*(category_key(w) in keys for w in words.distinct), False])
            if is_code.any():
                cells = table.as_given(name)
                if is_integer_dtype(cells):  # Floats would round long codes.
                    cells = cells.convert_dtypes()
                emptied[name] = cells.mask(is_code[words.codes])
    if not emptied:
        return table
    changed, numbers = as_table(pd.DataFrame(emptied)), table.numbers.copy()
    rows, columns = np.nonzero(np.isnan(changed.numbers))
    numbers[rows, np.array([table.positions[name] for name in emptied])[columns]] = np.nan
    kept = {name: own for name, own in table.words.items() if name not in emptied}
    given = {**table.given, **changed.given}
    return replace(table, numbers=numbers, words={**kept, **changed.words}, given=given)


def _as_words(codes: Any) -> list[str]:
    listed = [codes] if np.ndim(codes) == 0 and not isinstance(codes, set) else list(codes)
    require(
        all(isinstance(code, str | int | float | np.number) for code in listed),
        "`missing_values` takes a list of codes, as in [999, Refused], or a mapping from columns "
        "to such lists.",
    )
    return list(map(str, listed))
