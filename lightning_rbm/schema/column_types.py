"""One class for each column type: how it is detected, fitted, encoded, decoded and stored."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_float_dtype
from scipy import sparse

from lightning_rbm.errors import InputError, listing, notices
from lightning_rbm.io.matrices import column_range, dense
from lightning_rbm.io.table import Table, spellings
from lightning_rbm.io.values import as_number, category_key, checked_numbers

MAX_CATEGORIES = 256

# Up to this many distinct values may be a list of codes; more are measurements or names.
_FEW = 10
# Words in a smaller share of a column's cells are typing errors, not categories.
_RARE = 0.05

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|zip|zip_?code|post(al)?[_ ]?code|phone)$|^id[\W_]|^unnamed: \d+$)"
    r"|[a-z](Id|ID)$"
)
# A count may have such a name too, so the values must also all differ.
_NUMBERING_NAME = re.compile(r"(?i:[\W_](no|nr|num|number)\.?$)|[a-z](No|Nr|Num|Number)$")
_TIME_NAME = re.compile(r"time|date|stamp|created|updated|(^|_)(ts|at)$", re.IGNORECASE)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{1,4}}([-/.])\d{{1,2}}\2\d{{1,4}}|\d{{1,2}}[- ]{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}})([ T,].*)?",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"[-+]?[$€£¥]\s?-?[\d.,]+|[-+]?[\d.,]+\s?[%$€£¥-]|\([\d.,]+\)")


class Column:
    """One raw column, as a `ColumnType` receives it. Read it as `text` or as `numbers`.

    Args:
        table: The table that holds the column.
        name: The column's name in that table.
    """

    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name = table, name

    @classmethod
    def each(cls, table: Table, names: Sequence[str]) -> Iterator["Column"]:
        """Yield the columns `names` of a `table`, with their ranges computed in one pass."""
        numbers = table.matrix(names)
        mostly_zero = np.full(len(names), False)
        if sparse.issparse(numbers):
            mostly_zero = np.bincount(numbers.indices, minlength=len(names)) < len(table) / 2
        for name, low, high, skip in zip(names, *column_range(numbers), mostly_zero, strict=True):
            column = cls(table, name)
            column.bounds = float(low), float(high)
            if skip:  # It is no id or date, and taking a column from a sparse matrix is slow.
                column.integers = None
            yield column

    @property
    def text(self) -> pd.Series:
        """Every cell as trimmed text, or NA where it is missing. The number 7.0 is "7"."""
        given = self.table.as_given(self.name)
        text = pd.Series(spellings(given)).astype("string")
        return text.str.removesuffix(".0") if is_float_dtype(given) else text

    @property
    def numbers(self) -> np.ndarray:
        """Every cell as a float, or NaN where it is missing or not a number."""
        return dense(self.table.matrix([self.name]))[:, 0].astype(float)

    @property
    def has_text(self) -> bool:
        """Whether the column was read as text, because some cell is not a number."""
        return self.name in self.table.text and len(self.table.text[self.name].categories) > 0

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
        low, high = self.bounds
        if not (_FEW <= high - low + 1 < np.inf and low.is_integer() and high.is_integer()):
            return None
        values = self.numbers
        values = values[~np.isnan(values)]
        return None if (values % 1).any() else values


class ColumnType:
    """Turns one raw column into numeric features, which are then scaled with their view's numbers.

    A subclass sets `features` and overrides `encode`; the other methods are optional. Choose it
    with `column_types={"column or pattern": TheClass}`.

    Args:
        name: The column's name. A subclass takes no other argument.

    Attributes:
        features: A name for each feature. `fit` may set it.
    """

    features: Sequence[str] = ("value",)

    def __init__(self, name: str) -> None:
        self.name = name

    @classmethod
    def detect(cls, column: Column) -> bool:
        """Tell whether a `column` has this type. Only the types in `COLUMN_TYPES` are asked."""
        return False

    def fit(self, column: Column) -> None:
        """Learn what `encode` needs from the training `column`, in attributes that suit JSON."""

    def encode(self, column: Column) -> ArrayLike:
        """Return the features of a `column`, as (rows, features), with NaN for a missing value.

        The column may have any rows, perhaps only one, so a row must not depend on the others.
        """
        raise NotImplementedError(f"{type(self).__name__} must define encode().")

    def decode(self, features: np.ndarray) -> ArrayLike | None:
        """Return a raw value for each row, for `impute`, `sample` and `reconstruct`.

        By default it returns None, and those methods give the features in the column's place.

        Args:
            features: Of shape (rows, features). They may be a model's estimates, which no raw
                value encodes to exactly.
        """
        return None

    def state_dict(self) -> dict[str, Any]:
        """Return what `fit` learnt, as values that JSON can store: by default, the attributes."""
        return {key: value for key, value in vars(self).items() if key != "name"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the `state` that `state_dict` returned, after a round trip through JSON."""
        vars(self).update(state)

    @classmethod
    def restore(cls, name: str, state: dict[str, Any]) -> Self:
        """Return a fitted instance for the column `name`, from its stored `state`."""
        restored = cls(name)
        restored.load_state_dict(state)
        return restored

    @property
    def feature_names(self) -> list[str]:
        """The features' names in their view, such as "opened:sin"."""
        return [f"{self.name}:{feature}" for feature in self.features]

    def __eq__(self, other: Any) -> bool:
        same_column = type(other) is type(self) and other.name == self.name
        return same_column and other.state_dict() == self.state_dict()

    def __hash__(self) -> int:
        return hash((type(self), self.name))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class Unused(ColumnType):
    """A type without features. Its columns are left out, with a notice.

    Attributes:
        description: What the notice calls such columns.
        advice: The notice's last sentence, if there is a way to keep them.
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


class Date(Unused):
    """Dates as text or as 20240117; under a date-like name, also Excel's days and Unix time."""

    description = "dates"

    @classmethod
    def detect(cls, column: Column) -> bool:
        if column.has_text:
            return _matching(column, _DATE).sum() > column.counts.sum() / 2
        if _is_declared_categorical(column) or (values := column.integers) is None:
            return False
        year, month, day = values // 10_000, values // 100 % 100, values % 100
        if _within(year, 1900, 2100) and _within(month, 1, 12) and _within(day, 1, 31):
            return True
        if "date" in column.name.lower() and _within(values, 20_000, 60_000):
            return True
        is_unix_time = _within(values, 6e8, 4e9) or _within(values, 6e11, 4e12)
        return is_unix_time and bool(_TIME_NAME.search(column.name))


class Text(Unused):
    """Text with too many distinct values to be categories."""

    description = "ids or free text"
    advice = "Name a column in `categorical` to keep it."

    @classmethod
    def detect(cls, column: Column) -> bool:
        if not _has_words(column):
            return False
        distinct, known = column.n_categories, column.counts.sum()
        return distinct == known > 4 or distinct > max(2 * _FEW, known / 2)


class Id(Unused):
    """Many distinct values under an id-like name, or whole numbers that count the rows."""

    description = "an id"
    advice = "Name a column in `numeric` to keep it."

    @classmethod
    def detect(cls, column: Column) -> bool:
        if column.has_text:
            is_named = bool(_ID_NAME.search(column.name))
            return is_named and _has_words(column) and column.n_categories > _FEW
        if _is_declared_categorical(column) or (values := column.integers) is None:
            return False
        distinct, (low, high) = len(pd.unique(values)), column.bounds
        if _ID_NAME.search(column.name):
            return distinct > min(_FEW, len(values) - 1)
        # Among this many measurements in so narrow a range, some would be equal.
        expected_ties = len(values) ** 2 / (2 * (high - low + 1))
        is_numbering = expected_ties > 7 or bool(_NUMBERING_NAME.search(column.name))
        return is_numbering and distinct == len(values)


class Category(ColumnType):
    """Categories, encoded as their positions. The `Scaler` expands these to one-hot groups.

    Attributes:
        categories: Each category's most frequent spelling.
        shares: What a missing value becomes: usually each category's share of the training rows.
    """

    categories: tuple[str, ...] = ()
    shares: tuple[float, ...] = ()

    @classmethod
    def detect(cls, column: Column) -> bool:
        return _has_words(column) if column.has_text else _is_declared_categorical(column)

    def fit(self, column: Column) -> None:
        counts: Counter[str] = Counter()
        spelling: dict[str, str] = {}
        for value, count in column.counts.sort_values(ascending=False, kind="stable").items():
            key = category_key(value)
            counts[key] += count
            spelling.setdefault(key, value if isinstance(value, str) else f"{value:.15g}")
        if len(counts) > MAX_CATEGORIES:
            notices.info(
                "Column %r has %d categories; all but the %d most frequent count as missing.",
                *(self.name, len(counts), MAX_CATEGORIES),
            )
        if "NA" in set(column.table.as_given(column.name).dropna()):
            notices.info(
                "In column %r, NA counts as missing. If it is a category, respell it.", self.name
            )
        keys = sorted(key for key, _ in counts.most_common(MAX_CATEGORIES))
        total = sum(counts[key] for key in keys)
        self.categories = tuple(spelling[key] for key in keys)
        self.shares = tuple(float(counts[key] / total) for key in keys)
        if "none" in keys:
            # MLflow's server reads None as missing, so the two must be encoded alike.
            self.shares = tuple(float(key == "none") for key in keys)
        elif len(keys) == 1 and total < len(column.table):
            self.shares = (0.0,)

    def encode(self, column: Column) -> np.ndarray:
        by_spelling, by_key = self._positions
        values = column.table.column(column.name)
        positions = np.array(
            [by_spelling.get(v, by_key.get(category_key(v), np.nan)) for v in values.categories],
            float,
        )
        if (unknown := np.isnan(positions)).any():
            notices.info(
                "Column %r has categories that the model has not learnt, which count as missing: "
                "%s.",
                *(self.name, listing(values.categories[unknown])),
            )
        return np.append(positions, np.nan)[values.codes, None]

    def decode(self, features: np.ndarray) -> np.ndarray:
        positions = np.nan_to_num(features[:, 0], nan=-1).astype(int)
        return np.array([*self.categories, None], object)[positions]

    def state_dict(self) -> dict[str, Any]:
        return {"categories": self.categories, "shares": self.shares}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.categories, self.shares = tuple(state["categories"]), tuple(state["shares"])

    @property
    def feature_names(self) -> list[str]:
        return [self.name]

    @property
    def is_tick_box(self) -> bool:
        """Whether the column is one word among empty cells, which mean "no" and not "missing"."""
        return self.shares == (0.0,)

    @cached_property
    def _positions(self) -> tuple[dict[str, int], dict[str, int]]:
        # The exact spelling comes first: a stored model may tell apart two that share a key.
        by_spelling = {category: index for index, category in enumerate(self.categories)}
        return by_spelling, {category_key(word): index for word, index in by_spelling.items()}


class Number(ColumnType):
    """Numbers, which are their own feature. Text or an infinite value is an error."""

    @classmethod
    def detect(cls, column: Column) -> bool:
        return True

    def encode(self, column: Column) -> np.ndarray:
        return dense(checked_numbers(column.table, [column.name]))

    def decode(self, features: np.ndarray) -> np.ndarray:
        return features[:, 0]


# A column has the first of these types that detects it.
COLUMN_TYPES: tuple[type[ColumnType], ...] = (Empty, Date, Text, Id, Category, Number)


def detect_type(column: Column) -> type[ColumnType]:
    """The first type that detects the `column`. Numbers with typos or currencies are refused."""
    found = next(kind for kind in COLUMN_TYPES if kind.detect(column))
    if column.has_text and found in (Date, Text, Id, Category):
        _refuse_malformed_numbers(column)
    return found


def _refuse_malformed_numbers(column: Column) -> None:
    counts = column.counts
    words = counts[np.isnan([as_number(value) for value in counts.index])]
    share = words.sum() / counts.sum()
    are_typos = share < _RARE or words.sum() == 1
    are_measurements = len(counts) - len(words) > _FEW >= len(words)
    if share < 0.5 and (are_typos or are_measurements) and not _ID_NAME.search(column.name):
        raise InputError(
            f"Column {column.name!r} holds numbers, but also {words.index[0]!r}. Correct or empty "
            "such cells. If the column is meant to be categories, name it in `categorical`; to "
            "leave it out, in `ignore`."
        )
    if (amounts := _matching(column, _AMOUNT)).sum() > words.sum() / 2:
        raise InputError(
            f"Column {column.name!r} holds amounts such as {amounts.index[0]!r}. Write them as "
            "plain numbers, or name the column in `categorical` or `ignore`."
        )


def _has_words(column: Column) -> bool:
    """A text column's words may all be in held-out rows."""
    return column.has_text and any(np.isnan(as_number(value)) for value in column.counts.index)


def _is_declared_categorical(column: Column) -> bool:
    return isinstance(column.table.given.get(column.name), pd.Categorical)


def _matching(column: Column, pattern: re.Pattern[str]) -> pd.Series:
    return column.counts[[bool(pattern.fullmatch(value)) for value in column.counts.index]]


def _within(numbers: np.ndarray, low: float, high: float) -> bool:
    return bool(((low <= numbers) & (numbers <= high)).all())
