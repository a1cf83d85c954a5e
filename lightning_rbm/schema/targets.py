"""What a supervised model predicts: one class for each kind of target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lightning_rbm.errors import InputError, listing
from lightning_rbm.io.labels import UNLABELLED, Labels
from lightning_rbm.io.values import category_key


class Target(ABC):
    """Converts between raw labels and the numbers that a model trains on."""

    @classmethod
    @abstractmethod
    def fit(cls, labels: ArrayLike) -> Self:
        """Learn the conversion.

        Args:
            labels: One raw label for each row. Some may be missing.
        """

    @abstractmethod
    def encode(self, labels: ArrayLike) -> np.ndarray:
        """Return one number for each label.

        Args:
            labels: One raw label for each row. Some may be missing.
        """

    @abstractmethod
    def decode(self, codes: ArrayLike) -> np.ndarray:
        """Return the labels that these numbers stand for.

        Args:
            codes: Numbers as `encode` returns them.
        """


@dataclass(frozen=True)
class Classes(Target):
    """A classification target. A label's code is its position in `classes`, or `UNLABELLED`.

    Labels that differ only in case, spacing or the spelling of a number are one class.

    Args:
        classes: The classes, in the order of their codes.
    """

    classes: tuple[Any, ...]

    @classmethod
    def fit(cls, labels: ArrayLike) -> Self:
        """Find the classes and sort them. Each takes its most frequent spelling.

        They are integers, floats or booleans if that keeps every spelling, and text otherwise.

        Args:
            labels: One raw label for each row. Some may be missing.
        """
        return cls(Labels.of(pd.Series(labels)).classes)

    def encode(self, labels: ArrayLike) -> np.ndarray:
        """Return each label's position in `classes`, or `UNLABELLED` where it is missing.

        Args:
            labels: One raw label for each row.

        Raises:
            InputError: If a label is none of the classes.
        """
        found = Labels.of(pd.Series(labels))
        known = {category_key(name): code for code, name in enumerate(self.classes)}
        if unknown := [name for name in found.classes if category_key(name) not in known]:
            raise InputError(
                f"The model knows the classes {listing(self.classes)}, but not {listing(unknown)}."
            )
        codes = [known[category_key(name)] for name in found.classes]
        return np.array([*codes, UNLABELLED])[found.codes]

    def decode(self, codes: ArrayLike) -> np.ndarray:
        """Return the class of each code, or None for `UNLABELLED`.

        Args:
            codes: Positions in `classes`.
        """
        codes = np.asarray(codes, dtype=int)
        if (codes == UNLABELLED).any() or any(isinstance(name, str) for name in self.classes):
            return np.array([*self.classes, None], dtype=object)[codes]
        return np.array(self.classes)[codes]
