"""`Rule`: what every kind of rule can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from lightning_rbm.schema.rules.wording import Wording

if TYPE_CHECKING:
    from lightning_rbm.schema.rules.sample import Sample

# A cell that is blank by rule. NaN is one that is not known.
BLANK = -np.inf


@dataclass(frozen=True)
class Rule(ABC):
    """A rule between some `columns`, which are positions among the features.

    Its methods take those columns' `cells` as (columns, rows). `derive` and `force` work in place,
    and change only the cells that are `free`.

    Attributes:
        kind: The name under which this class of rule is stored.
    """

    kind: ClassVar[str]
    columns: list[int]

    @classmethod
    @abstractmethod
    def parse(cls, text: str, sample: "Sample") -> Self | None:
        """Read a `text` that `describe` could have written, and fit the rest to a `sample`."""

    @abstractmethod
    def describe(self, wording: Wording) -> str:
        """Write the rule in this `wording`."""

    @abstractmethod
    def broken(self, cells: np.ndarray) -> np.ndarray:
        """Tell which rows of `cells` break the rule. A row with an unknown cell does not."""

    def derive(self, cells: np.ndarray, free: np.ndarray) -> None:  # noqa: B027
        """Set the `free` `cells` that follow from the others. They are then no longer free."""

    def force(self, cells: np.ndarray, free: np.ndarray, upward: bool) -> None:  # noqa: B027
        """Mend the `free` `cells` that are still wrong, `upward` if there is a choice.

        A cell that the other rules must now go by is no longer free.
        """
