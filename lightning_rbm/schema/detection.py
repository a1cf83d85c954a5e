"""Telling a column's type from its cells, and the types of the columns that are left out."""

import re
from typing import ClassVar

import numpy as np
import pandas as pd

from lightning_rbm.errors import InputError, warn
from lightning_rbm.io.matrices import are_whole
from lightning_rbm.io.nested import is_nested
from lightning_rbm.io.values import as_number
from lightning_rbm.schema.amounts import Amount
from lightning_rbm.schema.categories import Category
from lightning_rbm.schema.column import FEW, Column
from lightning_rbm.schema.column_types import ColumnType, Number
from lightning_rbm.schema.dates import DATE
from lightning_rbm.schema.identifiers import identifies_people
from lightning_rbm.schema.ordered import Ordered
from lightning_rbm.schema.suspects import warn_of_spellings
from lightning_rbm.schema.ticks import Ticks
from lightning_rbm.schema.top_coded import TopCoded

# Words in a smaller share of a column's cells are typing errors, not categories.
_RARE = 0.05

# A count may have such a name too, so the values must also all differ.
_NUMBERING_NAME = re.compile(r"(?i:[\W_](no|nr|num|number)\.?$)|[a-z](No|Nr|Num|Number)$")
_CODE_NAME = re.compile("invoice|order|receipt|ticket|serial|code|sku", re.IGNORECASE)
_SERIAL = re.compile(r"([A-Za-z]{1,3}-?)?(\d{3,})[A-Za-z]{0,2}")
_TIME_NAME = re.compile(r"time|date|stamp|created|updated|(^|_)(ts|at)$", re.IGNORECASE)


class Unused(ColumnType):
    """A type without features. Its columns are left out, with a warning.

    Attributes:
        description: What the warning calls such columns.
        advice: The warning's last sentence, if there is a way to keep them.
    """

    features = ()
    description: ClassVar[str] = "unused"
    advice: ClassVar[str] = ""


class Empty(Unused):
    """A column with only missing values."""

    description = "empty"

    @classmethod
    def detect(cls, column: Column) -> bool:
        return not column.has_text and np.isnan(column.bounds[0])


class Nested(Unused):
    """Lists, records or maps, as Parquet files and data frames can hold them."""

    description = "lists or records"
    advice = "To use their values, give each a column of its own."

    @classmethod
    def detect(cls, column: Column) -> bool:
        return column.has_text and is_nested(column.table.as_given(column.name))


class UnusedDate(Unused):
    """Dates as text or as 20240117; under a date-like name, also Excel's days and Unix time."""

    description = "dates"
    advice = "Name a column in `dates` to keep it."

    @classmethod
    def detect(cls, column: Column) -> bool:
        if column.has_text:
            counts = column.counts
            return counts[[bool(DATE.fullmatch(v)) for v in counts.index]].sum() > counts.sum() / 2
        if (values := column.integers) is None:
            return False
        year, month, day = values // 10_000, values // 100 % 100, values % 100
        if _within(year, 1900, 2100) and _within(month, 1, 12) and _within(day, 1, 31):
            return True
        if "date" in column.name.lower() and _within(values, 20_000, 60_000):
            return True
        is_unix_time = any(_within(values / 1000**power, 6e8, 4e9) for power in range(4))
        return is_unix_time and bool(_TIME_NAME.search(column.name))


class Private(Unused):
    """Names, addresses and personal numbers, also if they repeat."""

    description = "personal identifiers"
    advice = "Name a column in `categorical` or `numeric` if it identifies nobody."

    @classmethod
    def detect(cls, column: Column) -> bool:
        return identifies_people(column)


class Rare(Unused):
    """A column whose values belong to a few rows or one person, so that none can be stored."""

    description = "too rare to store"

    @classmethod
    def detect(cls, column: Column) -> bool:
        if column.is_complete:
            return False
        is_known = column.table.column(column.name).codes >= 0
        return column.common(pd.Series(is_known)[is_known]).empty


class UnusedText(Unused):
    """Text with too many distinct values to be categories."""

    description = "ids or free text"
    advice = "Name a column in `text` or `categorical` to keep it, or in `id` to pass it through."

    @classmethod
    def detect(cls, column: Column) -> bool:
        return column.has_words and _are_many(column.n_categories, column.counts.sum())


class Id(Unused):
    """Many distinct values under an id-like name, or whole numbers that count the rows."""

    description = "an id"
    advice = "Name a column in `numeric` to keep it, or in `id` to pass it through."

    @classmethod
    def detect(cls, column: Column) -> bool:
        if column.has_text:
            is_named = column.has_id_name or _is_lettered_numbering(column)
            return is_named and column.has_words and column.n_categories > FEW
        if column.has_codes and not column.is_declared_categorical:
            distinct = column.text.nunique()
            is_named = column.has_id_name and distinct > FEW
            return is_named or _are_many(distinct, column.counts.sum())
        if (values := column.integers) is None:
            return False
        distinct, (low, high) = len(pd.unique(values)), column.bounds
        if column.has_id_name:
            return distinct > min(FEW, len(values) - 1)
        # Among this many measurements in so narrow a range, some would be equal.
        expected_ties = len(values) ** 2 / (2 * (high - low + 1))
        is_numbering = expected_ties > 7 or bool(_NUMBERING_NAME.search(column.name))
        return is_numbering and distinct == len(values)


# A column has the first of these types that detects it.
COLUMN_TYPES = (
    *(Empty, Nested, UnusedDate, Private),
    *(Ticks, TopCoded, Amount, Ordered),
    *(UnusedText, Id, Category, Number),
)


def first_type(column: Column) -> type[ColumnType]:
    """The first type that detects the `column`."""
    return next(kind for kind in COLUMN_TYPES if kind.detect(column))


def is_identifier(column: Column, kind: type[ColumnType]) -> bool:
    """Whether a column of this type is left out because it identifies rows or people."""
    return kind in (Private, Id) or (kind is UnusedText and Id.detect(column))


def detect_type(column: Column) -> type[ColumnType]:
    """Detect a column's type, and refuse a numeric column that has typing errors."""
    found = first_type(column)
    is_declared = found is Category and column.is_declared_categorical
    if column.has_words and found in (UnusedDate, UnusedText, Id, Category) and not is_declared:
        _refuse_malformed_numbers(column)
    if found is Number:
        warn_of_spellings(column)
    return found


def _refuse_malformed_numbers(column: Column) -> None:
    counts = column.counts
    words = counts[np.isnan([as_number(value) for value in counts.index])]
    if (share := words.sum() / counts.sum()) >= 0.5:
        return
    are_typos = share < _RARE or words.sum() == 1
    are_measurements = len(counts) - len(words) > FEW >= len(words)
    if (are_typos or are_measurements) and not (
        column.has_id_name or column.has_codes or _is_lettered_numbering(column)
    ):
        raise InputError(
            f"Column {column.name!r} holds numbers, but also {words.index[0]!r}. Correct or empty "
            "such cells, or list them in `missing_values`. If the column is meant to be "
            "categories, name it in `categorical`; to leave it out, in `ignore`."
        )
    if not are_whole(column.numbers):
        warn(
            f"Column {column.name!r} holds numbers, but also {words.index[0]!r}, and so is read as "
            "categories. Correct or empty such cells, or name the column in `categorical`."
        )


def _is_lettered_numbering(column: Column) -> bool:
    """Whether the cells are serial numbers of which some have letters, as in 536365 and C536379."""
    found = [_SERIAL.fullmatch(word) for word in column.counts.index]
    lengths = {len(serial[2]) if serial else 0 for serial in found}
    if 0 in lengths or not any(serial and not serial[0].isdecimal() for serial in found):
        return False
    is_named = _NUMBERING_NAME.search(column.name) or _CODE_NAME.search(column.name)
    has_prefixes = any(serial and serial[1] for serial in found)
    return bool(is_named) or (has_prefixes and len(lengths) == 1 and min(lengths) >= 5)


def _are_many(distinct: int, known: int) -> bool:
    return distinct == known > 4 or distinct > max(2 * FEW, known / 2)


def _within(numbers: np.ndarray, low: float, high: float) -> bool:
    return bool(((low <= numbers) & (numbers <= high)).all())
