"""`Column`: one raw column, and the facts about it that column types ask for."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_float_dtype, is_numeric_dtype
from scipy import sparse

from lightning_rbm.errors import InputError
from lightning_rbm.io.matrices import Matrix, are_whole, column_range, dense
from lightning_rbm.io.table import Table
from lightning_rbm.io.values import BOOLEANS, MAX_MAGNITUDE, PADDED_CODE, as_number, category_key
from lightning_rbm.schema.rarity import LEAST_ROWS, are_rare

# Up to this many distinct values may be a list of codes; more are measurements or names.
FEW = 10
# A search over pairs of columns considers at most this many columns.
MAX_COLUMNS = 300

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|zip|zip_?code|post(al)?[_ ]?code|phone)$|^id[\W_]|^unnamed: \d+$)"
    r"|[a-z](Id|ID)$"
)


class Column:
    """One raw column, as a `ColumnType` receives it. Read it as `text` or as `numbers`.

    Args:
        table: The table that holds the column.
        name: The column's name in that table.
        people: In a fit, each row's group, if one person can have several rows.
    """

    # Whether it is known that no cell is missing.
    is_complete = False

    def __init__(self, table: Table, name: str, people: np.ndarray | None = None) -> None:
        self.table, self.name, self.people = table, name, people

    @classmethod
    def each(
        cls, table: Table, names: Sequence[str], people: np.ndarray | None = None
    ) -> Iterator["Column"]:
        """Yield the columns `names` of a `table`, each with `people`. One pass finds all ranges."""
        numbers = table.matrix(names)
        if sparse.issparse(numbers):
            mostly_zero = np.bincount(numbers.indices, minlength=len(names)) < len(table) / 2
            has_gaps = np.bincount(numbers.indices, np.isnan(numbers.data), len(names)) > 0
        else:
            mostly_zero, has_gaps = np.full(len(names), False), np.isnan(numbers).any(0)
        facts = zip(names, *column_range(numbers), mostly_zero, has_gaps, strict=True)
        for name, low, high, skip, has_gap in facts:
            column = cls(table, name, people)
            column.is_complete = not has_gap
            column.bounds = float(low), float(high)
            if skip:  # Not an id or a date, and slicing a sparse matrix is slow.
                column.integers = None
            yield column

    @property
    def text(self) -> pd.Series:
        """Every cell as trimmed text, or NA where it is missing. The number 7.0 is "7"."""
        return pd.Series(self.table.as_text(self.name)).astype("string")

    @property
    def numbers(self) -> np.ndarray:
        """Every cell as a float, or NaN where it is missing or not a number."""
        return dense(self.table.matrix([self.name]))[:, 0].astype(float)

    @property
    def has_text(self) -> bool:
        """Whether the column was read as text, because some cell is not a number."""
        return self.name in self.table.words and bool(self.table.words[self.name].distinct)

    @cached_property
    def counts(self) -> pd.Series:
        """How often each distinct value occurs, indexed by the value."""
        values = self.table.column(self.name)
        counts = np.bincount(values.codes[values.codes >= 0], minlength=len(values.categories))
        return pd.Series(counts, values.categories)

    @cached_property
    def n_categories(self) -> int:
        """The number of distinct values, with different spellings counted once."""
        return len({category_key(value) for value in self.counts.index})

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest number, or NaN if there is none."""
        return float(np.fmin.reduce(self.numbers)), float(np.fmax.reduce(self.numbers))

    @cached_property
    def integers(self) -> np.ndarray | None:
        """The known values, if they are whole and range widely enough to be ids or dates."""
        if self.is_in_array or self.is_declared_categorical:
            return None
        low, high = self.bounds
        if not (FEW <= high - low + 1 < np.inf and low.is_integer() and high.is_integer()):
            return None
        values = self.numbers
        values = values[~np.isnan(values)]
        return values if are_whole(values) else None

    @cached_property
    def has_words(self) -> bool:
        """Whether any cell is not a number. Unlike `has_text`, this looks only at these rows."""
        return self.has_text and any(np.isnan(as_number(value)) for value in self.counts.index)

    @property
    def has_id_name(self) -> bool:
        """Whether the column's name is one that ids, postcodes and phone numbers have."""
        return bool(_ID_NAME.search(self.name))

    @property
    def is_declared_categorical(self) -> bool:
        """Whether the frame or the file says that the column holds categories."""
        return isinstance(self.table.given.get(self.name), pd.Categorical)

    @property
    def is_boolean(self) -> bool:
        """Whether the known cells are true and false, as booleans or as a file's text."""
        cells = self.table.given.get(self.name)
        if cells is None or cells.dtype.kind in "iuf" or self.has_text:
            return False
        known = cells[~np.isnan(self.numbers)]
        return len(known) > 0 and all(str(cell).strip().lower() in BOOLEANS for cell in set(known))

    @cached_property
    def has_codes(self) -> bool:
        """Whether the numbers look like codes: zero-padded as in 02134, or all 16+ digits."""
        cells = self.table.given.get(self.name)
        if cells is None or self.is_in_array or is_float_dtype(cells):
            return False
        if self.bounds[0] >= 1e15:
            return bool(self.text.str.isdecimal().all())
        if is_numeric_dtype(cells) or not are_whole(self.numbers):
            return False
        return any(map(PADDED_CODE.fullmatch, self.table.as_words(self.name).distinct))

    def common(self, cells: pd.Series, usually: int = LEAST_ROWS) -> pd.Series:
        """Count the values that are not rare. `usually` is the number of rows that one needs.

        `cells` is indexed by row position, and a row may appear several times or not at all.
        """
        codes, values = pd.factorize(cells := cells.dropna())
        people = None if self.people is None else self.people[cells.index]
        is_rare = are_rare(codes, people, len(self.table), usually)
        return pd.Series(np.bincount(codes), list(values))[~is_rare]

    def unknown(self, knows: Callable[[str], bool]) -> np.ndarray:
        """Mask the cells whose text fails the test `knows`. A missing cell does not."""
        words = self.table.as_words(self.name)
        return ~np.array([*map(knows, words.distinct), True])[words.codes]

    def unreadable(self, cells: ArrayLike, expected: str) -> InputError:
        """Build an error that names the first of the masked `cells`, and what was `expected`."""
        row = int(np.argmax(cells))
        return InputError(
            f"Column {self.name!r} should hold {expected}, but row {self.table.row_name(row)} has "
            f"{self.text[row]!r}. Correct that cell, or empty it."
        )

    @property
    def is_in_array(self) -> bool:
        """Whether the column came in a bare array, whose columns are never taken for ids."""
        return self.name.rpartition("/")[0] in self.table.arrays


def checked_numbers(table: Table, names: list[str]) -> Matrix:
    """Return the named columns as a matrix. An infinite or huge value in one is an error."""
    numbers = table.matrix(names)
    if 0 in numbers.shape:
        return numbers
    if len(huge := np.flatnonzero(np.abs(column_range(numbers)).max(0) > MAX_MAGNITUDE)):
        magnitudes = np.abs(dense(numbers[:, huge[:1]]))[:, 0]
        row = int(np.nanargmax(magnitudes))
        size = "infinite" if np.isinf(magnitudes[row]) else f"beyond {MAX_MAGNITUDE:g}"
        raise InputError(
            f"Column {names[huge[0]]!r} is {size} in row {table.row_name(row)}. "
            "Correct that cell, or empty it."
        )
    return numbers
