"""What a supervised model predicts: one class for each kind of target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_float_dtype

from lightning_rbm.errors import InputError, listing, notices
from lightning_rbm.io.table import spellings
from lightning_rbm.io.values import category_key

UNLABELLED = -1


class Target(ABC):
    """Converts between raw labels, of which some may be missing, and what a model trains on."""

    @classmethod
    @abstractmethod
    def fit(cls, labels: ArrayLike) -> Self:
        """Learn the conversion from one of the raw `labels` for each row."""

    @abstractmethod
    def encode(self, labels: ArrayLike) -> np.ndarray:
        """Return one number for each of the raw `labels`."""

    @abstractmethod
    def decode(self, codes: ArrayLike) -> np.ndarray:
        """Return the raw labels that these `codes` stand for."""


@dataclass(frozen=True)
class Classes(Target):
    """A classification target. A label's code is its position in `classes`, or `UNLABELLED`.

    Labels that differ only in case, spacing or the spelling of a number are one class.
    """

    classes: tuple[Any, ...]

    @classmethod
    def fit(cls, labels: ArrayLike) -> Self:
        """Find and sort the classes among `labels`. Each takes its most frequent spelling."""
        counts = _as_text(labels).value_counts().sort_values(ascending=False, kind="stable")
        spelling: dict[str, str] = {}
        for word in counts.index:
            usual = spelling.setdefault(category_key(word), word)
            if usual != word:
                notices.info("The label %r counts as %r.", word, usual)
        return cls(tuple(sorted(_typed(list(spelling.values())))))

    def encode(self, labels: ArrayLike) -> np.ndarray:
        """Return the code of each of the `labels`. One that is none of the classes is an error."""
        words = _as_text(labels)
        known = {category_key(name): code for code, name in enumerate(self.classes)}
        keys = {word: category_key(word) for word in words.categories}
        if unknown := [word for word, key in keys.items() if key not in known]:
            raise InputError(
                f"The model knows the classes {listing(self.classes)}, but not "
                f"{listing(sorted(_typed(unknown)))}."
            )
        return np.array([*(known[key] for key in keys.values()), UNLABELLED])[words.codes]

    def decode(self, codes: ArrayLike) -> np.ndarray:
        """Return the class of each of the `codes`, or None for `UNLABELLED`."""
        codes = np.asarray(codes, dtype=int)
        if (codes == UNLABELLED).any() or any(isinstance(name, str) for name in self.classes):
            return np.array([*self.classes, None], dtype=object)[codes]
        return np.array(self.classes)[codes]


def _as_text(labels: ArrayLike) -> pd.Categorical:
    column = pd.Series(labels)
    if is_float_dtype(column) and column.hasnans and not (column.dropna() % 1).any():
        column = column.astype("Int64")  # Missing values made these integers floats.
    return spellings(column)


def _typed(words: list[str]) -> list[Any]:
    """The words as booleans, integers or floats, if that keeps the spelling of each."""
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
