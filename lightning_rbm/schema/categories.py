"""`Category`, the column type of words, flags, tick boxes and codes."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from lightning_rbm.errors import listing, warn
from lightning_rbm.io.values import category_key
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.column_types import ColumnType
from lightning_rbm.schema.rarity import LEAST_ROWS
from lightning_rbm.schema.vocabulary import (
    DOUBTFUL_MARKERS,
    Vocabulary,
    markers_to_keep,
    truth,
    usual_spellings,
)

MAX_CATEGORIES = 10_000
_MAX_OPTIONS = 50
# With more than 100 categories, 3 rows are enough to keep one, or most would be dropped.
_MANY, _LEAST_AMONG_MANY = 100, 3
# If rare categories cover more than this share of the rows, an unseen one is not an outlier.
RARE_ROWS = 0.01
# One value with up to this share of blanks is a constant, unless it reads as a tick.
_FEW_BLANKS = 0.1
# The position of a category that was not in the training rows.
UNSEEN = -1


class Category(ColumnType):
    """Categories, encoded as their positions. The `Scaler` expands these to one-hot groups.

    Attributes:
        categories: Each category's most frequent spelling. Rare ones are not kept.
        shares: What a missing value becomes: each category's share of the training rows.
        expects_new: Whether rare categories were frequent, so an unseen one is not an outlier.
    """

    categories: tuple[str, ...] = ()
    shares: tuple[float, ...] = ()
    expects_new = False

    @classmethod
    def detect(cls, column: Column) -> bool:
        if column.has_text:
            return column.has_words
        # An export may write each option's own number where it is ticked.
        low, high = column.bounds
        is_mark = low == high and low in range(1, 2 if column.is_in_array else _MAX_OPTIONS)
        is_tick_box = is_mark and _is_tick(f"{low:g}", column.name, np.isnan(column.numbers).mean())
        return is_tick_box or column.is_declared_categorical or column.has_codes

    def fit(self, column: Column) -> None:
        table, name = column.table, column.name
        table.require_exact(name)
        keep = markers_to_keep(table.as_given(name), table, name)
        words = table.as_text(name, keep)
        cells = pd.Series(words, dtype=object).map(usual_spellings(words))
        each = cells.value_counts()
        common = column.common(cells, LEAST_ROWS if len(each) <= _MANY else _LEAST_AMONG_MANY)
        counts = Counter(
            {w: int(n) for w, n in each.items() if w in common or truth(w) is not None}
        )
        if len(counts) > MAX_CATEGORIES:
            warn(
                f"Column {name!r} has {len(counts):,} categories; all but the {MAX_CATEGORIES:,} "
                "most frequent count as missing."
            )
        kept = dict(counts.most_common(MAX_CATEGORIES))
        self.categories = tuple(sorted(kept, key=lambda word: (category_key(word), word)))
        total = sum(kept.values())
        self.shares = tuple(kept[word] / total for word in self.categories)
        self.expects_new = bool(total < (1 - RARE_ROWS) * each.sum())
        if len(each) == len(kept) == 1 and _is_tick(each.index[0], name, cells.isna().mean()):
            self.shares = (0.0,)

    def encode(self, column: Column) -> np.ndarray:
        words = column.table.as_words(column.name, {*DOUBTFUL_MARKERS} & {*self.categories})
        if not column.has_text:
            self._check_numbers(column)
        positions = {word: self.position(word) for word in words.distinct}
        if unknown := [word for word, position in positions.items() if position is None]:
            warn(
                f"Column {self.name!r} has categories that the model has not learnt: they are new, "
                "very rare, or only one person's. They count as missing.",
                listing(unknown),
                self.name,
            )
        found = [UNSEEN if position is None else position for position in positions.values()]
        return np.array([*found, np.nan])[words.codes, None]

    def decode(self, features: np.ndarray) -> np.ndarray:
        positions = np.nan_to_num(features[:, 0], nan=-1).astype(int)
        return np.array([*self.categories, None], object)[positions]

    def knows(self, word: str) -> bool:
        return self.position(word) is not None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.categories, self.shares = tuple(state["categories"]), tuple(state["shares"])
        self.expects_new = state.get("expects_new", False)

    @property
    def feature_names(self) -> list[str]:
        return [self.name]

    @property
    def is_tick_box(self) -> bool:
        """Whether the column is one word among empty cells, which mean "no" and not "missing"."""
        return self.shares == (0.0,)

    def position(self, word: str) -> float | None:
        """Return the position of a `word`'s category: NaN for "not ticked", and None if unknown."""
        position = self._vocabulary.position(word)
        if position is None and self.is_tick_box and (says := truth(word)) is not None:
            return 0 if says == (truth(self.categories[0]) is not False) else np.nan
        return position

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.categories)

    def _check_numbers(self, column: Column) -> None:
        """Check for codes such as 1.1 and 1.10, which become equal when parsed as numbers."""
        if any(word.isdecimal() and len(word) > 15 for word in self.categories):
            column.table.require_exact(column.name)
        alike = self._vocabulary.alike_as_numbers
        if alike and is_numeric_dtype(column.table.as_given(column.name)):
            warn(
                f"Column {self.name!r} came as numbers, which do not tell {listing(alike)} apart. "
                "Give it as text."
            )


def _is_tick(word: str, name: str, blanks: float) -> bool:
    """Whether a column's only `word` marks a ticked box, given the share of `blanks` beside it."""
    # A survey's export ends the column's name with the option, and repeats that as the tick.
    is_mark = truth(word) is not None or name.casefold().endswith(word.casefold())
    return blanks > (0 if is_mark else _FEW_BLANKS)
