"""Writing imputed values into a raw column, in the type and notation of its other cells."""

import re
import warnings
from contextlib import suppress
from datetime import date, datetime
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from lightning_rbm.errors import DataWarning
from lightning_rbm.io.matrices import are_whole
from lightning_rbm.io.notation import Notation, is_number, with_points
from lightning_rbm.io.table import Table
from lightning_rbm.io.values import EXACT_BELOW, as_number
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.date_notation import writer_like
from lightning_rbm.schema.dates import SECONDS_IN_DAY, Date
from lightning_rbm.schema.vocabulary import truth

# A notation is learnt from up to this many cells.
_EXAMPLES, _DATE_EXAMPLES = 1000, 50
_SCIENTIFIC = re.compile(r"[-+]?\d[.,]?(?P<decimals>\d*)(?P<letter>[eE])[-+]?\d+")


def in_own_type(column: Column, estimates: np.ndarray, decimal: str, is_whole: bool) -> Any:
    """Fill the missing values of a numeric column, and keep its dtype or its notation.

    A cell whose estimate is NaN stays blank. `is_whole` is whether the training numbers were.
    """
    table, name = column.table, column.name
    kind = infer_dtype(table.as_given(name)) if name in table.given else None
    flags = pd.Series(estimates >= 0.5).mask(np.isnan(estimates)).to_numpy()
    if kind == "boolean":
        estimates = flags
    elif name in table.words or (kind == "string" and table.marks is None):
        text, written = column.text, np.full(len(table), None)
        gaps = text.isna().to_numpy() & ~np.isnan(estimates)
        written[gaps] = _spelled(estimates[gaps], text, decimal, is_exact=False)
        estimates = written
    elif table.marks is not None:  # A text file has no types: one blank makes a column floats.
        if column.is_boolean:
            return flags
        return as_integers(estimates) if is_whole else estimates
    elif kind == "integer":
        estimates = np.array([n if np.isnan(n) else round(n) for n in estimates.tolist()], object)
    elif kind == "timedelta64":
        estimates = pd.to_timedelta(estimates, "s").to_numpy(object)
    elif kind != "floating":
        return estimates
    return with_gaps_filled(column, estimates, decimal)


def as_integers(numbers: np.ndarray) -> Any:
    """Convert floats to integers, unless that would change one of them."""
    if not are_whole(numbers) or (abs(numbers) >= EXACT_BELOW).any():
        return numbers
    return pd.array(numbers, "Int64") if np.isnan(numbers).any() else numbers.astype(np.int64)


def dates_as_written(column: Column, kind: Date, dates: np.ndarray) -> np.ndarray:
    """Format the `dates` for a column's missing cells like its other cells, if it has any."""
    text, given = column.text, column.table.as_given(column.name).dropna()
    gaps = text.isna().to_numpy() & pd.notna(dates)
    if not gaps.any() or text.isna().all() or isinstance(given.iloc[0], date):
        return dates
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # They have been given.
        examples = pd.Series(kind.encode(column)[:, 0], text).dropna()[:_DATE_EXAMPLES]
    if write := writer_like(examples, bool(kind.day_first)):
        dates = dates.copy()
        dates[gaps] = write(dates[gaps].astype("datetime64[s]").astype(float) / SECONDS_IN_DAY)
    return dates


def with_gaps_filled(column: Column, estimates: np.ndarray, decimal: str) -> pd.Series:
    """Return the column as it was given, with estimates in its missing cells.

    In a text column, numbers are written with the given decimal mark.
    """
    given, is_missing = column.table.as_given(column.name), column.text.isna().to_numpy()
    if not (gaps := is_missing & pd.notna(estimates)).any():
        return given
    cells = given.to_numpy(object, copy=True)
    example = next(iter(cells[~is_missing]), None)
    cells[gaps] = [_like(example, estimate, decimal) for estimate in estimates[gaps]]
    filled = pd.Series(cells).infer_objects()
    if is_numeric_dtype(given) and is_numeric_dtype(filled):
        with suppress(OverflowError, TypeError):  # An estimate may not fit into a narrow integer.
            return filled.astype(given.dtype)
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


def as_in_file(column: Column, estimates: np.ndarray, decimal: str) -> pd.Series:
    """Return a column of `Table.written`, with the `estimates` in its missing cells."""
    table, name = column.table, column.name
    assert table.written is not None
    text = table.written.iloc[:, table.positions[name]].astype("string").reset_index(drop=True)
    is_missing = table.words[name].codes < 0 if name in table.words else np.isnan(column.numbers)
    if (gaps := is_missing & pd.notna(estimates)).any():
        # The model has rounded them, and knows more of the column than these rows show.
        text[gaps] = _spelled(
            estimates[gaps], text[~is_missing].str.strip(), decimal, is_exact=True
        )
    return text


def _spelled(estimates: np.ndarray, examples: pd.Series, decimal: str, is_exact: bool) -> list[str]:
    """Write the `estimates` as the `examples` write numbers, or yes and no. Words are kept."""
    words = examples.value_counts().index[:_EXAMPLES]
    notation, scientific = (
        Notation.of(words, decimal),
        [*filter(None, map(_SCIENTIFIC.fullmatch, words))],
    )
    flags: dict[float | None, str] = {truth(word): word for word in words}
    width = max((len(word) for word in words if re.fullmatch(r"0\d+", word)), default=0)
    form = ""
    if len(scientific) > len(words) / 2:
        form = f".{max(len(own['decimals']) for own in scientific)}{scientific[0]['letter']}"

    def spelled(cell: Any) -> str:
        if not isinstance(cell, float):
            return str(cell)
        if notation and not form:
            return notation.write(cell, is_exact).zfill(width)
        return flags.get(cell) or format(cell, form).removesuffix(".0").replace(".", decimal)

    return list(map(spelled, estimates.tolist()))


def _like(example: Any, estimate: Any, decimal: str) -> Any:
    """Convert a decoded value to the type of an example cell: text, flag, number or date."""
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
