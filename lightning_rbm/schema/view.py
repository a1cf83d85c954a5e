"""A fitted view: its columns, and the conversion of their raw cells to features and back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from lightning_rbm.errors import InputError, listing, require, warn
from lightning_rbm.extensions import class_path, resolve_class
from lightning_rbm.io.matrices import Matrix, column_range, dense, hstack
from lightning_rbm.io.table import Table
from lightning_rbm.io.values import MAX_MAGNITUDE
from lightning_rbm.schema.amounts import Amount
from lightning_rbm.schema.categories import UNSEEN, Category
from lightning_rbm.schema.column import Column, checked_numbers
from lightning_rbm.schema.column_types import ColumnType
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.ordered import Ordered
from lightning_rbm.schema.text import Text
from lightning_rbm.schema.ticks import Ticks
from lightning_rbm.schema.top_coded import TopCoded

# A stored model calls this package's types by these names, and any other by its class path.
STORED_NAMES: dict[type[ColumnType], str] = {
    Amount: "amount",
    Date: "date",
    Ordered: "ordered",
    Text: "text",
    Ticks: "ticks",
    TopCoded: "top-coded",
}
# With fewer rows than this, a column may be empty by chance and gets no warning.
_ROWS_TO_MISS_A_COLUMN = 10

_UNIT_RANGES = {
    "bernoulli": (1.0, "the [0, 1] that binary units need"),
    "poisson": (np.inf, "the counts from 0 up that Poisson units need"),
}


@dataclass(frozen=True)
class NumericFeature:
    """The scaling of one number. Its visible unit is (value - shift) * gain.

    Attributes:
        unit: The type of the visible unit.
        fill: What a missing value becomes, before scaling.
        low: With `high`, the limits of the value. Only the scaling "minmax" sets any.
        centre: Subtracted last, if the view's rows are normalised.
        width: Unless it is 0, the value first becomes arcsinh((value - origin) / width).
        is_flag: Whether it had two values in training, which are scaled to 0 and 1.
    """

    name: str
    unit: str
    fill: float
    shift: float = 0.0
    gain: float = 1.0
    low: float | None = None
    high: float | None = None
    centre: float = 0.0
    origin: float = 0.0
    width: float = 0.0
    is_flag: bool = False

    @property
    def largest(self) -> float:
        """The greatest training value of a flag or a clipped number, and otherwise 0."""
        return self.shift + 1 / self.gain if self.is_flag and self.gain else self.high or 0


@dataclass(frozen=True)
class View:
    """A named group of columns. Its visible units are its numbers, then its one-hot categories.

    Attributes:
        scaling: The name of the scaling that was fitted.
        numbers: The `Number` columns and the features of `custom`, grouped by unit type.
        categories: The `Category` columns.
        row_length: If set, each row's scaled numbers are normalised to this length.
        custom: The columns of any other type.
        column_weights: How much the user said that some columns count towards similarity.
    """

    name: str
    scaling: str
    numbers: tuple[NumericFeature, ...]
    categories: tuple[Category, ...]
    row_length: float | None = None
    custom: tuple[ColumnType, ...] = ()
    column_weights: Mapping[str, float] = field(default_factory=dict, hash=False)

    @cached_property
    def columns(self) -> list[str]:
        """The raw columns that the view reads."""
        return self._number_columns + [column.name for column in (*self.custom, *self.categories)]

    @cached_property
    def features(self) -> list[str]:
        """The names of the columns that `encode` returns: the numbers, then the categories."""
        return [feature.name for feature in self.numbers] + [c.name for c in self.categories]

    @property
    def unit_names(self) -> list[str]:
        """A name for each visible unit."""
        categories = [f"{c.name} = {word}" for c in self.categories for word in c.categories]
        return [feature.name for feature in self.numbers] + categories

    @cached_property
    def width(self) -> int:
        """The number of visible units."""
        return len(self.numbers) + sum(len(column.categories) for column in self.categories)

    @property
    def is_checklist(self) -> bool:
        """Whether the view is all tick boxes, so that a row with none ticked still has it."""
        return not self.numbers and all(column.is_tick_box for column in self.categories)

    def flag_weights(self) -> list[float]:
        """Return each unit's weight that makes a change of flag or category a distance of 1.

        Real-valued units have 0.
        """
        weights = [float(feature.unit == "bernoulli") for feature in self.numbers]
        for column in self.categories:
            # A change of category moves two units.
            weights += [1.0 if column.is_tick_box else 0.5**0.5] * len(column.categories)
        return weights

    @cached_property
    def feature_columns(self) -> list[str]:
        """The raw column of each of the `features`."""
        owners = {name: kind.name for kind in self.custom for name in kind.feature_names}
        return [owners.get(name, name) for name in self.features]

    @cached_property
    def unit_features(self) -> list[int]:
        """For each visible unit, the position of its feature."""
        sizes = [1] * len(self.numbers) + [len(column.categories) for column in self.categories]
        return np.arange(len(sizes)).repeat(sizes).tolist()

    @cached_property
    def unit_columns(self) -> list[str]:
        """The raw column of each visible unit."""
        return [self.feature_columns[feature] for feature in self.unit_features]

    def encode(
        self, table: Table, sources: Mapping[str, str], decimal: str | None, unseen: float
    ) -> Matrix:
        """Return a table's unscaled features. `sources` maps the view's column names to its own.

        Numbers that come as text are read with the training file's `decimal` mark. A category that
        the model has not learnt becomes `unseen`. If that is infinity, so does a cell with a new
        ticked option or an answer off its scale.
        """
        plain = self._number_columns
        found = [sources[name] for name in plain]
        spelled, typed = _spelled_columns(table, decimal), {}
        if not spelled.isdisjoint(found):
            typed = self._as_amounts({name for name in plain if sources[name] in spelled}, decimal)
            plain = [name for name in plain if name not in typed]
            found = [sources[name] for name in plain]
        others = [(k, Column(table, sources[k.name])) for k in (*self.custom, *typed.values())]
        numbers = encode_numbers(table, found, others, unseen)
        if others:
            names = plain + [name for kind, _ in others for name in kind.feature_names]
            order = {name: position for position, name in enumerate(names)}
            numbers = numbers[:, [order[feature.name] for feature in self.numbers]]
        self._check_unit_ranges(numbers)
        positions = [kind.encode(Column(table, sources[kind.name])) for kind in self.categories]
        positions = [np.where(own == UNSEEN, unseen, own) for own in positions]
        return hstack([numbers, *positions]) if positions else numbers

    def decode(self, features: np.ndarray) -> dict[str, dict[str, Any]]:
        """Turn unscaled `features` into each column's raw values, or else its named features."""
        by_name = dict(zip(self.features, features.T, strict=True))
        decoded: dict[str, dict[str, Any]] = {n: {n: by_name[n]} for n in self._number_columns}
        for kind in (*self.custom, *self.categories):
            own = {name: by_name[name] for name in kind.feature_names}
            values = kind.decode(np.column_stack(list(own.values())))
            decoded[kind.name] = own if values is None else {kind.name: np.asarray(values)}
        return decoded

    def warn_of_empty_columns(self, features: Matrix) -> None:
        """Warn if a column has no value in any row of the `features`."""
        if features.shape[0] < _ROWS_TO_MISS_A_COLUMN:
            return
        if not len(suspects := np.flatnonzero(np.isnan(dense(features[:1])))):
            return
        cells = features[:, suspects]
        is_empty = (cells != cells).sum(0) == features.shape[0]  # isnan takes no sparse matrix.
        empty = (self.feature_columns[i] for i in suspects[is_empty])
        ticks = {column.name for column in self.categories if column.is_tick_box}
        if names := [name for name in dict.fromkeys(empty) if name not in ticks]:
            warn(f"No row has a usable value in {listing(names)}, so only other columns are used.")

    def to_dict(self) -> dict[str, Any]:
        """Return the view as values that JSON can store."""
        stored: dict[str, Any] = {
            "name": self.name,
            "scaling": self.scaling,
            "numbers": [dict(vars(feature)) for feature in self.numbers],
            "categories": [{"name": c.name, **c.state_dict()} for c in self.categories],
            "row_length": self.row_length,
        }
        if self.column_weights:
            stored["column_weights"] = dict(self.column_weights)
        if self.custom:
            stored["custom"] = [
                {"name": c.name, "class": _stored_name(type(c)), "state": c.state_dict()}
                for c in self.custom
            ]
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a `stored` view. The modules of its custom types must already be imported."""
        numbers = tuple(NumericFeature(**feature) for feature in stored["numbers"])
        categories = tuple(Category.restore(c["name"], c) for c in stored["categories"])
        custom = tuple(
            _stored_type(c["class"]).restore(c["name"], c["state"])
            for c in stored.get("custom", ())
        )
        length, weights = stored["row_length"], stored.get("column_weights", {})
        return cls(stored["name"], stored["scaling"], numbers, categories, length, custom, weights)

    @cached_property
    def _number_columns(self) -> list[str]:
        derived = {name for kind in self.custom for name in kind.feature_names}
        return [feature.name for feature in self.numbers if feature.name not in derived]

    def _as_amounts(self, names: Collection[str], decimal: str | None) -> dict[str, Amount]:
        """A type for each column of plain numbers that now comes as amounts, or as yes and no."""
        return {
            f.name: Amount.restore(f.name, {"decimal": decimal, "largest": f.largest})
            for f in self.numbers
            if f.name in names
        }

    @cached_property
    def _unclipped(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers that may leave their unit's range: positions, then shift, gain and limit."""
        constants = {
            position: (f.shift, f.gain, _UNIT_RANGES[f.unit][0])
            for position, f in enumerate(self.numbers)
            if f.unit in _UNIT_RANGES and f.high is None and not f.is_flag
        }
        return np.array(list(constants)), np.array(list(constants.values())).T

    def _check_unit_ranges(self, numbers: Matrix) -> None:
        positions, constants = self._unclipped
        if len(positions) == 0 or numbers.shape[0] == 0:
            return
        low, high = (ends[positions] for ends in column_range(numbers))
        shift, gain, top = constants
        if (is_outside := ((low - shift) * gain < 0) | ((high - shift) * gain > top)).any():
            first = is_outside.argmax()
            feature = self.numbers[positions[first]]
            raise InputError(
                f"Column {feature.name!r} runs from {low[first]:g} to {high[first]:g}, which the "
                f"scaling {self.scaling!r} leaves outside {_UNIT_RANGES[feature.unit][1]}. Train "
                "with `scaling='minmax'`, or with a model that has Gaussian units."
            )


def encode_numbers(
    table: Table,
    names: list[str],
    custom: Sequence[tuple[ColumnType, Column]],
    unseen: float = np.nan,
) -> Matrix:
    """Return the plain numeric columns, followed by the features of the custom ones."""
    numbers = checked_numbers(table, names)
    features = [_checked_features(*pair) for pair in custom]
    for own, (kind, column) in zip(features, custom, strict=True):
        if unseen == np.inf and not kind.expects_new:
            own[column.unknown(kind.knows)] = unseen
    return hstack([numbers, *features]) if custom else numbers


def _spelled_columns(table: Table, decimal: str | None) -> set[str]:
    """The columns of a `table` whose numbers, if they have any, must be read from their text."""
    # Read as Python would, the text 4.500 is not what it was in a file with decimal commas.
    unparsed = table.given if decimal == "," and table.marks is None else {}
    return {*table.words, *(n for n, cells in unparsed.items() if not is_numeric_dtype(cells))}


def _stored_name(kind: type[ColumnType]) -> str:
    return STORED_NAMES.get(kind) or class_path(kind)


def _stored_type(name: str) -> type[ColumnType]:
    own = (kind for kind, stored in STORED_NAMES.items() if stored == name)
    return next(own, None) or resolve_class(name, ColumnType)


def _checked_features(kind: ColumnType, column: Column) -> Matrix:
    """Encode a column. For a user's type, check that the result is floats of the right shape."""
    if type(kind) in STORED_NAMES:
        return kind.encode(column)
    encoded = np.asarray(kind.encode(column))
    features = np.where(pd.isna(encoded), np.nan, encoded).astype(np.float64)
    features = features[:, None] if features.ndim == 1 else features
    shape, method = (len(column.table), len(kind.features)), f"{type(kind).__name__}.encode"
    require(
        features.shape == shape,
        f"{method} gave the shape {features.shape} for column {kind.name!r}, but its rows and the "
        f"class's features ({listing(kind.features)}) make {shape}.",
    )
    if len(rows := np.flatnonzero((abs(features) > MAX_MAGNITUDE).any(1))):
        raise InputError(
            f"{method} gave an infinite or huge value for column {kind.name!r} in row "
            f"{column.table.row_name(rows[0])}. It must give finite numbers, or NaN if missing."
        )
    missing = np.isnan(features).all(1)
    if missing.any() and len(unread := column.text[missing].dropna()):
        warn(
            f"{method} gave NaN for cells of column {kind.name!r}, which count as missing.",
            listing(unread.unique()),
        )
    return features
