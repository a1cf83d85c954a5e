"""The fitted schema: each view's columns, and the conversion of raw rows to features and back."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from lightning_rbm.errors import InputError, listing, require
from lightning_rbm.extensions import class_path, resolve_class
from lightning_rbm.io.matrices import Matrix, column_range, hstack
from lightning_rbm.io.table import Table
from lightning_rbm.io.values import MAX_MAGNITUDE, checked_numbers
from lightning_rbm.schema.column_types import Category, Column, ColumnType

_UNIT_RANGES = {
    "bernoulli": (1.0, "the [0, 1] that binary units need"),
    "poisson": (np.inf, "the counts from 0 up that Poisson units need"),
}


@dataclass(frozen=True)
class NumericFeature:
    """The scaling of one number. Its visible unit is (clip(value, low, high) - shift) * gain.

    Attributes:
        unit: The type of the visible unit.
        fill: What a missing value becomes, before scaling.
        centre: Subtracted last, if the view's rows are normalised.
    """

    name: str
    unit: str
    fill: float
    shift: float = 0.0
    gain: float = 1.0
    low: float | None = None
    high: float | None = None
    centre: float = 0.0


@dataclass(frozen=True)
class View:
    """A named group of columns. Its visible units are its numbers, then its one-hot categories.

    Attributes:
        scaling: The name of the scaling that was fitted.
        numbers: The `Number` columns and the features of `custom`, grouped by unit type.
        categories: The `Category` columns.
        row_length: If set, each row's scaled numbers are normalised to this length.
        custom: The columns of any other type.
    """

    name: str
    scaling: str
    numbers: tuple[NumericFeature, ...]
    categories: tuple[Category, ...]
    row_length: float | None = None
    custom: tuple[ColumnType, ...] = ()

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

    @property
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

    def encode(self, table: Table, sources: Mapping[str, str]) -> Matrix:
        """Return the unscaled features of a `table`, whose column names `sources` gives."""
        custom = [(kind, Column(table, sources[kind.name])) for kind in self.custom]
        numbers = encode_numbers(table, [sources[name] for name in self._number_columns], custom)
        if custom:
            names = self._number_columns + [n for c in self.custom for n in c.feature_names]
            numbers = numbers[:, pd.Index(names).get_indexer(self.features[: len(names)])]
        self._check_unit_ranges(numbers)
        positions = [kind.encode(Column(table, sources[kind.name])) for kind in self.categories]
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

    def to_dict(self) -> dict[str, Any]:
        """Return the view as values that JSON can store."""
        stored: dict[str, Any] = {
            "name": self.name,
            "scaling": self.scaling,
            "numbers": [dict(vars(feature)) for feature in self.numbers],
            "categories": [{"name": c.name, **c.state_dict()} for c in self.categories],
            "row_length": self.row_length,
        }
        if self.custom:  # Format 1 has no such key.
            stored["custom"] = [
                {"name": c.name, "class": class_path(type(c)), "state": c.state_dict()}
                for c in self.custom
            ]
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a `stored` view. The modules of its custom types must already be imported."""
        numbers = tuple(NumericFeature(**feature) for feature in stored["numbers"])
        categories = tuple(Category.restore(c["name"], c) for c in stored["categories"])
        custom = tuple(
            resolve_class(c["class"], ColumnType).restore(c["name"], c["state"])
            for c in stored.get("custom", ())
        )
        row_length = stored.get("row_length")
        return cls(stored["name"], stored["scaling"], numbers, categories, row_length, custom)

    @cached_property
    def _number_columns(self) -> list[str]:
        derived = {name for kind in self.custom for name in kind.feature_names}
        return [feature.name for feature in self.numbers if feature.name not in derived]

    def _check_unit_ranges(self, numbers: Matrix) -> None:
        unclipped = [
            (position, feature)
            for position, feature in enumerate(self.numbers)
            if feature.unit in _UNIT_RANGES and feature.high is None
        ]
        if not unclipped or numbers.shape[0] == 0:
            return
        lowest, highest = column_range(numbers)
        for position, feature in unclipped:
            low, high = lowest[position], highest[position]
            top, needed = _UNIT_RANGES[feature.unit]
            shift, gain = feature.shift, feature.gain
            if (low - shift) * gain < 0 or (high - shift) * gain > top:
                raise InputError(
                    f"Column {feature.name!r} runs from {low:g} to {high:g}, which the scaling "
                    f"{self.scaling!r} leaves outside {needed}. Train with `scaling='minmax'`, "
                    "or with a model that has Gaussian units."
                )


@dataclass(frozen=True)
class Schema:
    """What a fit learnt about a table's columns.

    Attributes:
        views: The fitted views.
        inputs: The training table's columns without the label, in order. They name the columns of
            rows that come without a header.
        id_column: A column that `Encoder.encode` passes through.
    """

    views: tuple[View, ...]
    inputs: tuple[str, ...]
    id_column: str | None = None

    @cached_property
    def columns(self) -> list[str]:
        """The raw columns that the model reads, in the training table's order."""
        used = {name for view in self.views for name in view.columns}
        return [name for name in self.inputs if name in used]

    @cached_property
    def features(self) -> list[str]:
        """`columns`, with each column of a custom type replaced by the names of its features."""
        custom = {kind.name: kind.feature_names for view in self.views for kind in view.custom}
        return [feature for name in self.columns for feature in custom.get(name, [name])]

    @property
    def width(self) -> int:
        """The number of visible units in all views."""
        return sum(view.width for view in self.views)

    @property
    def custom_classes(self) -> list[str]:
        """The paths of the column types that are stored by class path, sorted."""
        return sorted({class_path(type(kind)) for view in self.views for kind in view.custom})

    def encode(self, table: Table) -> dict[str, Matrix]:
        """Return each view's unscaled features of a `table`, with NaN for a missing value."""
        if not table.has_header or (table.may_be_positional and self._lacks_names_of(table)):
            table = self._with_header(table)
        sources = {
            name: found
            for view in self.views
            for name in view.columns
            if (found := self._find(table, view.name, name))
        }
        if missing := [name for name in self.columns if name not in sources]:
            raise InputError(
                f"The rows lack the column{'s' * (len(missing) > 1)} {listing(missing)}, which "
                f"the model was trained on. They have {listing(table.names) or 'no columns'}."
            )
        return {view.name: view.encode(table, sources) for view in self.views}

    def decode(self, features: np.ndarray) -> pd.DataFrame:
        """Turn the views' unscaled `features`, side by side, into raw rows."""
        ends = np.cumsum([len(view.features) for view in self.views])
        decoded: dict[str, dict[str, Any]] = {}
        for view, part in zip(self.views, np.split(features, ends[:-1], 1), strict=True):
            decoded |= view.decode(part)
        return pd.DataFrame({k: v for name in self.columns for k, v in decoded[name].items()})

    def is_close_to(self, other: "Schema") -> bool:
        """Whether the `other` schema is equal but for rounding, which differs between machines."""
        return _are_close(self.to_dict(), other.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as values that JSON can store."""
        views = [view.to_dict() for view in self.views]
        return {"views": views, "inputs": self.inputs, "id_column": self.id_column}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a `stored` schema. The modules of its custom types must already be imported."""
        views = tuple(View.from_dict(view) for view in stored["views"])
        return cls(views, tuple(stored["inputs"]), stored["id_column"])

    def _with_header(self, table: Table) -> Table:
        for names in (self.inputs, self.columns):
            if len(names) == len(table.names):
                return table.renamed(names)
        # A file without a header that still has its label.
        with_label = len(table.names) == len(self.inputs) + 1
        require(
            with_label and set(self.inputs) <= set(table.names),
            f"The rows have {len(table.names):,} columns and no names, but the model was "
            f"trained on {len(self.inputs):,}: {listing(self.inputs)}.",
        )
        return table

    def _find(self, table: Table, view: str, name: str) -> str | None:
        """Views may come as one table or as several, however they came in training."""
        if found := table.find(name) or table.find(f"{view}/{name}"):
            return found
        bare = name.removeprefix(f"{view}/")
        return table.find(bare) if self._bare_names[bare] == 1 else None

    def _lacks_names_of(self, table: Table) -> bool:
        """Whether the training columns were known only by position, and the table's are not."""
        numbered = all(name.rpartition("/")[2].isdecimal() for name in self.inputs)
        first = self.inputs[0]
        return numbered and first.rpartition("/")[2] == "1" and first not in table.positions

    @cached_property
    def _bare_names(self) -> Counter[str]:
        return Counter(name.removeprefix(f"{v.name}/") for v in self.views for name in v.columns)


def encode_numbers(
    table: Table, names: list[str], custom: Sequence[tuple[ColumnType, Column]]
) -> Matrix:
    """The `Number` columns `names` of a `table`, and beside them the `custom` columns' features."""
    numbers = checked_numbers(table, names)
    return hstack([numbers, *(_checked_features(*pair) for pair in custom)]) if custom else numbers


def require_a_view(has_a_view: np.ndarray, table: Table | None = None, start: int = 0) -> None:
    """Refuse a row without any value. `has_a_view` covers the rows of `table` from `start` on."""
    if not has_a_view.all():
        row = start + int(has_a_view.argmin())
        name = f"{row + 1:,}" if table is None else table.row_name(row)
        raise InputError(
            f"Row {name} has no value in any column that the "
            "model reads. Fill in one of its views, or remove it."
        )


def _checked_features(kind: ColumnType, column: Column) -> np.ndarray:
    """What a custom type encodes, as floats of the right shape."""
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
    if (missing := np.isnan(features).all(1)).any() and len(
        unread := column.text[missing].dropna()
    ):
        warnings.warn(
            f"{method} gave NaN for {listing(unread.unique())} in column {kind.name!r}, so those "
            "cells count as missing.",
            stacklevel=1,
        )
    return features


def _are_close(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_are_close(one[k], other[k]) for k in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_are_close, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-9)
    return one == other
