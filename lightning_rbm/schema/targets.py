"""What a supervised model predicts. `Classes` and `Numbers` turn raw labels to codes and back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_float_dtype
from torch import Tensor

from lightning_rbm.errors import InputError, listing, require, warn
from lightning_rbm.io.matrices import are_whole
from lightning_rbm.io.notation import TypedAmount
from lightning_rbm.io.table import Table, as_table, require_exact, spellings
from lightning_rbm.io.values import EXACT_BELOW, MAX_MAGNITUDE, as_number
from lightning_rbm.schema.amounts import Amount
from lightning_rbm.schema.column import FEW, Column
from lightning_rbm.schema.vocabulary import DOUBTFUL_MARKERS, Vocabulary, usual_spellings

UNLABELLED = -1

Codes = TypeVar("Codes", np.ndarray, Tensor)


def has_label(codes: Codes) -> Codes:
    """Mask the labelled rows. An unlabelled row is -1 among classes, and NaN among numbers."""
    are_floats = codes.is_floating_point() if isinstance(codes, Tensor) else codes.dtype.kind == "f"
    return codes == codes if are_floats else codes != UNLABELLED


@dataclass(frozen=True)
class Classes:
    """A classification target. A label's code is its position in `classes`, or `UNLABELLED`.

    Labels that differ only in case, in spacing or as 1 and 1.0 are one class.
    """

    unlabelled: ClassVar[float] = UNLABELLED
    classes: tuple[Any, ...]

    @classmethod
    def fit(cls, labels: ArrayLike, keep: Collection[str] = ()) -> Self:
        """Find and sort the classes among `labels`. Each takes its most frequent spelling.

        `keep` lists missing-value markers, such as NA, that count as classes here.
        """
        usual = usual_spellings(_as_text(labels, keep))
        if merged := [f"{word!r} as {usual[word]!r}" for word in usual if usual[word] != word]:
            warn("Labels that are spelled alike count as one class.", ", ".join(merged[:5]))
        return cls(tuple(sorted(_typed(list(dict.fromkeys(usual.values()))))))

    @classmethod
    def of_numbers(cls, labels: np.ndarray) -> tuple[Self, np.ndarray]:
        """Do `fit` and `encode` without text, which is slow for a regression's many values."""
        codes, values = pd.factorize(labels, sort=True)
        is_exact = float(abs(values).max(initial=0)) < EXACT_BELOW
        if (codes == UNLABELLED).any() and is_exact and are_whole(values):
            values = values.astype(int)  # Missing values made these integers floats.
        elif values.dtype.kind == "f" and values.dtype != float:
            values = values.astype(str).astype(float)  # So that 0.1 stays 0.1.
        return cls(tuple(values.tolist())), codes

    def require_exact(self) -> None:
        """Refuse floats that are too large to tell classes apart. A regression can take them."""
        require_exact(pd.Series(self.classes), "The label")

    def encode(self, labels: ArrayLike) -> np.ndarray:
        """Return each label's class index. An unknown label is an error."""
        words = _as_text(labels, {*DOUBTFUL_MARKERS} & {*self.classes})
        known = Vocabulary([str(name) for name in self.classes])
        codes = {word: known.position(word) for word in words.categories}
        if unknown := [word for word, code in codes.items() if code is None]:
            raise InputError(
                f"The model knows the classes {listing(self.classes)}, but not "
                f"{listing(sorted(_typed(unknown)))}."
            )
        return np.array([*codes.values(), UNLABELLED])[words.codes]

    def decode(self, codes: ArrayLike) -> np.ndarray:
        """Return the class of each of the `codes`, or None for `UNLABELLED`."""
        codes = np.asarray(codes, dtype=int)
        if (codes == UNLABELLED).any() or any(isinstance(name, str) for name in self.classes):
            return np.array([*self.classes, None], dtype=object)[codes]
        return np.array(self.classes)[codes]


@dataclass(frozen=True)
class Numbers:
    """A regression target. A label's code is its value, or NaN. Amounts such as $1,200 are read.

    Attributes:
        decimal: The decimal mark of the labels' file, if that is known.
    """

    unlabelled: ClassVar[float] = np.nan
    decimal: str | None = None

    @classmethod
    def beside(cls, table: Table) -> Self:
        """Read labels with the decimal mark of this `table`."""
        marks = set((table.marks or {}).values())
        return cls(table.options.decimal or (marks.pop() if len(marks) == 1 else None))

    def amounts(self, labels: Column) -> Amount:
        """Fit an `Amount` type to the labels, to learn their currencies."""
        amounts = Amount.restore(labels.name, {"decimal": self.decimal})
        amounts.fit_units(labels)
        return amounts

    def encode(self, labels: ArrayLike) -> np.ndarray:
        """Return each label as a float. A label that is not a number is an error."""
        cells = pd.Series(labels)
        if self.decimal == "," or cells.dtype.kind not in "biuf":
            column = as_column("label", cells)
            try:
                cells = pd.Series(self.amounts(column).encode(column)[:, 0])
            except InputError:
                words = (word for word in map(str, cells) if not _is_amount(word))
                raise InputError(
                    f"A regression needs a number in `label`, but it has {listing(words)}. Correct "
                    "or empty those cells. For classes, use the recipe classify."
                ) from None
        numbers = cells.to_numpy(float)
        require(not (abs(numbers) > MAX_MAGNITUDE).any(), "`label` has an infinite or huge number.")
        return numbers

    def decode(self, codes: ArrayLike) -> np.ndarray:
        """Return the `codes` as they are."""
        return np.asarray(codes, float)


def warn_of_numeric_classes(classes: Sequence[Any]) -> None:
    """Warn if the `classes` look like measurements. Codes that count up from 0 or 1 do not."""
    if len(classes) <= FEW or not all(map(_is_amount, map(str, classes))):
        return
    codes = {as_number(str(name)) for name in classes}
    if not any(codes == set(range(first, first + len(codes))) for first in (0, 1)):
        warn(
            f"The label holds {len(classes):,} different numbers, and each counts as a class. To "
            "predict a number, use the recipe regress, or PCRBMRegressor."
        )


def as_column(name: str, labels: ArrayLike) -> Column:
    """The `labels` as a column of text with this `name`."""
    return Column(as_table(pd.DataFrame({name: pd.Series(labels).astype(str)})), name)


def _is_amount(word: str) -> bool:
    return abs(as_number(word)) <= MAX_MAGNITUDE or TypedAmount.parse(word) is not None


def _as_text(labels: ArrayLike, keep: Collection[str]) -> pd.Categorical:
    column = pd.Series(labels)
    require_exact(column, "The label")
    if is_float_dtype(column) and column.hasnans and are_whole(column.dropna().to_numpy()):
        column = column.astype("Int64")  # Missing values made these integers floats.
    return spellings(column, keep)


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
