"""Class labels as integer codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from lightning_rbm.errors import listing, notices, require
from lightning_rbm.io.table import spellings
from lightning_rbm.io.values import category_key

UNLABELLED = -1


@dataclass(frozen=True)
class Labels:
    """The class of each row.

    Args:
        classes: Integers, floats or booleans if that keeps every spelling, and otherwise text.
        codes: Each row's position in `classes`, or `UNLABELLED`.
    """

    classes: tuple[Any, ...]
    codes: np.ndarray

    @classmethod
    def of(cls, column: pd.Series) -> "Labels":
        """Encode a `column` of raw labels. Each class takes its most frequent spelling."""
        if is_float_dtype(column) and column.hasnans and not (column.dropna() % 1).any():
            column = column.astype("Int64")  # Missing values made these integers floats.
        words = spellings(column)
        spelling: dict[str, str] = {}
        for word in words.value_counts().sort_values(ascending=False, kind="stable").index:
            usual = spelling.setdefault(category_key(word), word)
            if usual != word:
                notices.info("The label %r counts as %r.", word, usual)
        typed = dict(zip(spelling, _typed(list(spelling.values())), strict=True))
        order = {key: code for code, key in enumerate(sorted(typed, key=typed.__getitem__))}
        codes = np.array([*(order[category_key(word)] for word in words.categories), UNLABELLED])
        return cls(tuple(typed[key] for key in order), codes[words.codes])

    def as_classes(self, classes: Sequence[Any]) -> "Labels":
        """Return the same labels with codes that index a trained model's `classes`."""
        known = {category_key(name): code for code, name in enumerate(classes)}
        unknown = [name for name in self.classes if category_key(name) not in known]
        require(
            not unknown,
            f"The model knows the classes {listing(classes)}, but not {listing(unknown)}.",
        )
        codes = np.array([*(known[category_key(name)] for name in self.classes), UNLABELLED])
        return Labels(tuple(classes), codes[self.codes])


def _typed(words: list[str]) -> list[Any]:
    if set(words) <= {"True", "False"}:
        return [word == "True" for word in words]
    for kind in (int, float):
        try:
            values = [kind(word) for word in words]
        except ValueError:
            continue
        if [str(value) for value in values] == words and all(abs(v) < 2**63 for v in values):
            return values
    return words
