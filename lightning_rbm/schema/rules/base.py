"""`Rule`: what every kind of rule can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from lightning_rbm.schema.rules.wording import Wording

if TYPE_CHECKING:
    from lightning_rbm.schema.rules.sample import Sample

# Marks a cell that a rule leaves blank. NaN marks an ordinary missing value.
BLANK = -np.inf


@dataclass(frozen=True)
class Rule(ABC):
    """A rule between some `columns`, which are positions among the features.

    The methods take those columns' cells as (columns, rows). `derive` and `force` work in place,
    and change only the cells that the mask `free` allows.

    Attributes:
        kind: The name under which this class of rule is stored.
    """

    kind: ClassVar[str]
    columns: list[int]

    @classmethod
    @abstractmethod
    def parse(cls, text: str, sample: "Sample") -> Self | None:
        """Parse a rule written as `describe` writes it, and fit its parameters to the sample."""

    @abstractmethod
    def describe(self, wording: Wording) -> str:
        """Write the rule as text."""

    @abstractmethod
    def broken(self, cells: np.ndarray) -> np.ndarray:
        """Tell which rows of `cells` break the rule. A row with an unknown cell does not."""

    def derive(self, cells: np.ndarray, free: np.ndarray) -> None:  # noqa: B027
        """Compute the free cells that the rule determines, and mark them as no longer free."""

    def force(self, cells: np.ndarray, free: np.ndarray, upward: bool) -> None:  # noqa: B027
        """Change free cells to satisfy the rule. `upward` picks the direction if either works.

        A cell that other rules must not change again is marked as no longer free.
        """
