"""`Ordered` and `TopCoded`, the column types of answers that stand for numbers."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lightning_rbm.errors import listing, require, warn
from lightning_rbm.io.values import as_number, is_missing, normalize_text
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.column_types import ColumnType
from lightning_rbm.schema.scales import in_order, is_no_answer
from lightning_rbm.schema.vocabulary import Vocabulary, usual_spellings

# The ways to write a bound. The number says on which side of it the values lie, if not on it too.
_BOUNDS = {
    r"(?:>|more than|over|above) ?{}": 1,
    r"(?:<|less than|fewer than|under|below) ?{}": -1,
    r"(?:>=|≥|<=|≤|at least|at most|up to) ?{}": 0,
    r"{} ?(?:\+|plus|(?:or|and) (?:more|up|over|above|older|less|fewer|under|below|younger))": 0,
}
_NUMBER = r"(-?\d+(?:\.\d+|,\d\d?)?)"
_MAX_ANSWERS = 20


class Ordered(ColumnType):
    """Answers in words that have an order. They count as 1, 2, 3 and so on.

    Attributes:
        categories: The answers, from the lowest up. If the user gave none, `fit` finds them.
    """

    categories: Sequence[str] = ()

    @classmethod
    def detect(cls, column: Column) -> bool:
        return column.has_words and _scale_of(column) is not None

    def fit(self, column: Column) -> None:
        self.categories = self.categories or _scale_of(column) or ()
        words = column.table.as_words(column.name).distinct
        off_scale = [word for word in words if self.position(word) is None]
        unknown = [word for word in off_scale if not is_no_answer(word)]
        require(
            not unknown,
            f"`ordered`: column {self.name!r} also has {listing(unknown)}. Put every answer in its "
            "place in the list, or name it in `missing_values`.",
        )
        self._warn_of(off_scale)

    def encode(self, column: Column) -> np.ndarray:
        words = column.table.as_words(column.name)
        positions = {word: self.position(word) for word in words.distinct}
        self._warn_of([w for w, found in positions.items() if not (found or is_no_answer(w))])
        return np.array([*positions.values(), None], float)[words.codes, None]

    def decode(self, features: np.ndarray) -> np.ndarray:
        positions = np.nan_to_num(features[:, 0].round().clip(1, len(self.categories)))
        return np.array([None, *self.categories], object)[positions.astype(int)]

    def state_dict(self) -> dict[str, Any]:
        return {"categories": list(self.categories)}

    @property
    def feature_names(self) -> list[str]:
        return [self.name]

    def position(self, word: str) -> int | None:
        """Return the number that a `word` counts as, or None if it is not on the scale."""
        position = self._vocabulary.position(word)
        return None if position is None else position + 1

    def show(self, number: float, resolution: float = 0) -> str:
        """Return the answer that is nearest to a `number`, whatever the `resolution`."""
        return self.decode(np.array([[number]]))[0]

    def _warn_of(self, off_scale: list[str]) -> None:
        if off_scale:
            message = f"Column {self.name!r} has answers off its scale. They count as missing."
            warn(message, listing(off_scale), self.name)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.categories)


class TopCoded(ColumnType):
    """Numbers of which some are only a bound, such as 65+ or <0.05. They count as that bound.

    Among whole numbers, >3 counts as 4.

    Attributes:
        is_whole: Whether the training numbers were whole.
        bounds: What each of the training cells with a bound counts as.
    """

    is_whole: bool
    bounds: dict[str, float]

    @classmethod
    def detect(cls, column: Column) -> bool:
        if not column.has_words:
            return False
        words = [word for word in column.counts.index if np.isnan(as_number(word))]
        return len(words) < len(column.counts) - 1 and all(map(_bound, words))

    def fit(self, column: Column) -> None:
        self.is_whole = not np.nansum(column.numbers % 1)
        self.bounds = {word: self._value(word) for word in column.counts.index if _bound(word)}

    def encode(self, column: Column) -> np.ndarray:
        words = column.table.as_words(column.name)
        values = np.array([*map(self._value, words.distinct), np.nan])
        is_gap = [*(is_missing(word, among_numbers=True) for word in words.distinct), True]
        if (unread := ~(np.isfinite(values) | is_gap)[words.codes]).any():
            raise column.unreadable(unread, "numbers")
        return values[words.codes, None]

    def decode(self, features: np.ndarray) -> np.ndarray:
        numbers = pd.Series(features[:, 0].round() if self.is_whole else features[:, 0])
        words = numbers.map({number: word for word, number in self.bounds.items()})
        return words.where(words.notna(), numbers.map("{:.15g}".format, "ignore")).to_numpy(object)

    @property
    def feature_names(self) -> list[str]:
        return [self.name]

    def _value(self, word: str) -> float:
        number, side = _bound(word) or (as_number(word), 0)
        return number + side * (self.is_whole and number.is_integer())


def _scale_of(column: Column) -> list[str] | None:
    """A `column`'s answers in order, if its dtype or their words give one."""
    dtype = column.table.as_given(column.name).dtype
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return [str(word).strip() for word in dtype.categories]
    if column.n_categories > _MAX_ANSWERS:
        return None
    return in_order(list(set(usual_spellings(column.table.as_text(column.name)).values())))


def _bound(word: str) -> tuple[float, int] | None:
    for pattern, side in _BOUNDS.items():
        if found := re.fullmatch(pattern.format(_NUMBER), normalize_text(word)):
            return float(found[1].replace(",", ".")), side
    return None
