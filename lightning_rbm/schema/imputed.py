"""Putting a model's estimates into the gaps of a raw column, in the type of its other cells."""

from datetime import date, datetime
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lightning_rbm.io.notation import is_number, with_points
from lightning_rbm.io.table import Table
from lightning_rbm.io.values import as_number
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.vocabulary import truth


def with_gaps_filled(column: Column, estimates: np.ndarray, decimal: str) -> pd.Series:
    """Return a `column` as it was given, with its `estimates` in the cells that are missing.

    Among text, a number is written with this `decimal` mark.
    """
    given, is_missing = column.table.as_given(column.name), column.text.isna().to_numpy()
    if not (gaps := is_missing & pd.notna(estimates)).any():
        return given
    cells = given.to_numpy(object, copy=True)
    example = next(iter(cells[~is_missing]), None)
    cells[gaps] = [_like(example, estimate, decimal) for estimate in estimates[gaps]]
    filled = pd.Series(cells).infer_objects()
    if not isinstance(given.dtype, pd.CategoricalDtype):
        return filled
    categories = given.cat.categories.append(pd.Index(cells[gaps])).unique()
    return filled.astype(pd.CategoricalDtype(categories, given.cat.ordered))


def passed_through(table: Table, name: str, is_id: bool) -> pd.Series:
    """Return a column that is not filled as it was given, but with points for decimal commas.

    The model's own numbers are written with points, and a file with both marks cannot be read.
    """
    given = table.as_given(name)
    if is_id or name not in table.words or "," not in (table.marks or {}).values():
        return given
    text = Column(table, name).text
    are_numbers = is_number(text, ",")
    if not are_numbers[text.notna()].all():
        return given
    return given.mask(are_numbers, with_points(text, ","))


def _like(example: Any, estimate: Any, decimal: str) -> Any:
    """A column type decodes to text what may have come as a flag, a number or a date."""
    if isinstance(example, str) and isinstance(estimate, float):
        # Never three decimals, which could be read as thousands.
        return f"{estimate:.{2 if abs(estimate) >= 10 else 4}f}".replace(".", decimal)
    if not isinstance(estimate, str):
        return estimate
    if isinstance(example, datetime):
        return pd.Timestamp(estimate, tz="UTC").tz_convert(example.tzinfo)
    if isinstance(example, date):
        return datetime.fromisoformat(estimate).date()
    if isinstance(example, bool | np.bool_) and truth(estimate) is not None:
        return truth(estimate)
    if isinstance(example, Real) and not np.isnan(number := as_number(estimate)):
        return int(estimate) if estimate.isdecimal() else number
    return estimate
