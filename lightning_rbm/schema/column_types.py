"""`ColumnType`, which says how a column is detected, encoded, decoded and stored, and `Number`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from lightning_rbm.io.matrices import dense
from lightning_rbm.schema.column import Column, checked_numbers


class ColumnType:
    """Turns one raw column into numeric features, which are then scaled with their view's numbers.

    A subclass sets `features` and overrides `encode`; the other methods are optional. Choose it
    with `column_types={"column or pattern": TheClass}`.

    Args:
        name: The column's name. A subclass takes no other argument.

    Attributes:
        features: A name for each feature. `fit` may set it.
        expects_new: If false, a cell that the type does not know makes its row an outlier.
    """

    features: Sequence[str] = ("value",)
    expects_new = True

    def __init__(self, name: str) -> None:
        self.name = name

    @classmethod
    def detect(cls, column: Column) -> bool:
        """Tell whether a `column` has this type. Only the types in `COLUMN_TYPES` are asked."""
        return False

    def fit(self, column: Column) -> None:
        """Learn what `encode` needs from the training `column`. Use JSON-serialisable state."""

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

    def knows(self, word: str) -> bool:
        """Tell whether the cell text `word` is understood. If not, `problems` reports its row."""
        return True

    def state_dict(self) -> dict[str, Any]:
        """Return what `fit` learnt, as values that JSON can store: by default, the attributes."""
        return {
            key: value
            for key, value in vars(self).items()
            if key != "name" and not isinstance(getattr(type(self), key, None), cached_property)
        }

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


class Number(ColumnType):
    """Numbers, which are their own feature. Text or an infinite value is an error."""

    @classmethod
    def detect(cls, column: Column) -> bool:
        return True

    def encode(self, column: Column) -> np.ndarray:
        if column.has_text:
            is_text = np.isnan(column.numbers) & column.text.notna().to_numpy()
            if is_text.any():
                raise column.unreadable(is_text, "numbers")
        return dense(checked_numbers(column.table, [column.name]))

    def decode(self, features: np.ndarray) -> np.ndarray:
        return features[:, 0]
