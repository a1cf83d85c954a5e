"""`TopCoded`, the column type of numbers of which some are only a bound, such as 65+."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lightning_rbm.io.matrices import are_whole
from lightning_rbm.io.notation import Notation, TypedAmount
from lightning_rbm.io.table import as_table
from lightning_rbm.io.values import as_number, is_no_answer
from lightning_rbm.schema.amounts import Amount
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.ordered import warn_of_off_scale

# Patterns of a bound, each with its side: 1 if strictly above, -1 if strictly below, or else 0.
_BOUNDS = {
    r"(?:>=|≥|<=|≤|at least|at most|up to)(.+)": 0,
    r"(?:>|more than|over|above)(.+)": 1,
    r"(?:<|less than|fewer than|under|below)(.+)": -1,
    r"(.+)(?:\+|plus|(?:or|and) (?:more|up|over|above|older|less|fewer|under|below|younger))": 0,
    r"(\d+)(?: ?[=:(]| -) ?[a-z].*": 0,  # The end of a scale, as in "5 - Excellent".
    r"(?:not at all|very|extremely|strongly|completely) [a-z ]+[-:=( ]+(\d+)\)?": 0,
}
_COMMONEST = 1000


class TopCoded(Amount):
    """Numbers or amounts with bounds such as 65+ or <0.05, which count as 65 and 0.05.

    Among whole numbers, >3 counts as 4. An answer such as "Don't know" counts as missing.

    Attributes:
        is_whole: Whether the training numbers were whole.
        bounds: What each of the training cells with a bound counts as.
        notation: The fields of their `Notation`, if they have one currency or a percent sign.
    """

    is_whole = False
    notation: Sequence[Any] = ()
    bounds: dict[str, float]

    @classmethod
    def detect(cls, column: Column) -> bool:
        if not column.has_words:
            return False
        # Many rows share a bound, so a column of many amounts is soon passed over.
        if not any(map(_bound, column.counts.nlargest(_COMMONEST).index)):
            return False
        others = [word for word in column.counts.index if not _bound(word)]
        are_codes = column.has_id_name or column.has_codes
        return len(others) > 1 and not are_codes and all(map(_is_number, others))

    def fit(self, column: Column) -> None:
        bare, _ = _without_bounds(column)
        super().fit(bare)
        self.is_whole = are_whole(super().encode(bare))
        if len(self.units) == 1:
            words = sorted(bare.counts.index)
            self.notation = list(map(list, Notation.of(words, self.decimal or ".") or ()))
        warn_of_off_scale(self.name, list(filter(is_no_answer, column.counts.index)))
        cells = pd.Series(self.encode(column)[:, 0], column.text).dropna()
        self.bounds = {w: n for w, n in cells.groupby(level=0).first().items() if _bound(w)}

    def encode(self, column: Column) -> np.ndarray:
        bare, sides = _without_bounds(column)
        return super().encode(bare) + self.is_whole * sides[:, None]

    def decode(self, features: np.ndarray) -> np.ndarray:
        numbers = pd.Series(features[:, 0].round() if self.is_whole else features[:, 0])
        words = numbers.map({number: word for word, number in self.bounds.items()})
        write = Notation(*self.notation).write if self.notation else "{:.15g}".format
        words = words.where(words.notna(), numbers.map(write, "ignore"))
        return words.to_numpy(object, na_value=None)

    @staticmethod
    def as_numbers(words: np.ndarray) -> np.ndarray:
        """Convert those decoded `words` that are plain numbers, so that they can be respelled."""
        numbers = np.array(list(map(as_number, words)))
        return np.where(np.isnan(numbers), words, numbers)


def _is_number(word: str) -> bool:
    return not math.isnan(as_number(word)) or TypedAmount.parse(word) is not None


def _bound(word: str) -> tuple[str | None, int] | None:
    """Parse a bound into its number and its side. In such a column, "None" means 0."""
    if is_no_answer(word):
        return None, 0
    if word.casefold() == "none":
        return "0", 0
    for pattern, side in _BOUNDS.items():
        if (found := re.fullmatch(pattern, word, re.IGNORECASE)) and _is_number(found[1].strip()):
            return found[1].strip(), side
    return None


def _without_bounds(column: Column) -> tuple[Column, np.ndarray]:
    """The `column` with only the number of each bound, and every cell's side."""
    table, words = column.table, column.table.as_words(column.name)
    bounds = [_bound(word) for word in words.distinct]
    if not any(bounds):
        return column, np.zeros(len(table))
    parts = [bound or (word, 0) for word, bound in zip(words.distinct, bounds, strict=True)]
    cells, sides = (np.array(part)[words.codes] for part in zip(*parts, (None, 0), strict=True))
    bare = as_table(pd.DataFrame({column.name: cells}))
    bare = replace(bare, marks=table.marks, options=table.options, row_numbers=table.row_numbers)
    return Column(bare, column.name), sides
