"""The fitted schema: which columns each view has, and how their cells become numbers."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lightning_rbm.errors import InputError, listing, notices, require
from lightning_rbm.schema.cells import category_key
from lightning_rbm.schema.matrices import Matrix, side_by_side
from lightning_rbm.schema.numbers import checked_numbers, column_range
from lightning_rbm.schema.table import Table

_UNIT_RANGES = {
    "bernoulli": (1.0, "the [0, 1] that binary units need"),
    "poisson": (np.inf, "the counts from 0 up that Poisson units need"),
}


@dataclass(frozen=True)
class NumberColumn:
    """One visible unit, with the value (clip(cell, low, high) - shift) * gain."""

    name: str
    unit: str
    # What a gap becomes, in the column's own units.
    fill: float
    shift: float = 0.0
    gain: float = 1.0
    low: float | None = None
    high: float | None = None
    # Taken off last, where the view's rows are scaled to one length.
    centre: float = 0.0


@dataclass(frozen=True)
class CategoryColumn:
    """One visible unit for each category. A gap becomes the categories' `shares`."""

    name: str
    categories: tuple[str, ...]
    shares: tuple[float, ...]

    @property
    def is_tick_box(self) -> bool:
        """One word and empty cells: here an empty cell means "no", and is no gap."""
        return self.shares == (0.0,)


@dataclass(frozen=True)
class View:
    """A named group of columns. Its visible units are its numbers, then its categories."""

    name: str
    scaling: str
    numbers: tuple[NumberColumn, ...]
    categories: tuple[CategoryColumn, ...]
    # If set, each row's numbers are scaled to this length after the columns' own scaling.
    row_length: float | None = None

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self.numbers] + [c.name for c in self.categories]

    @property
    def unit_names(self) -> list[str]:
        categories = [f"{c.name} = {word}" for c in self.categories for word in c.categories]
        return [column.name for column in self.numbers] + categories

    @property
    def width(self) -> int:
        return len(self.numbers) + sum(len(column.categories) for column in self.categories)

    @property
    def is_checklist(self) -> bool:
        """Whether the view is all tick boxes, so that a row with none ticked still has it."""
        return not self.numbers and all(column.is_tick_box for column in self.categories)

    def flag_weights(self) -> list[float]:
        """For each unit, the weight that gives a change of flag or category the length 1.

        Real-valued units have 0.
        """
        weights = [float(column.unit == "bernoulli") for column in self.numbers]
        for column in self.categories:
            # A change of category moves two units.
            weights += [1.0 if column.is_tick_box else 0.5**0.5] * len(column.categories)
        return weights

    def cells(self, table: Table, sources: dict[str, str]) -> Matrix:
        """The view's numbers and category positions, with NaN for a gap.

        `sources` gives the table's name for each column.
        """
        names = [sources[column.name] for column in self.numbers]
        numbers = checked_numbers(table, names)
        self._check_unit_ranges(numbers)
        positions = [_positions(table, sources[c.name], c)[:, None] for c in self.categories]
        return side_by_side([numbers, *positions]) if positions else numbers

    def _check_unit_ranges(self, numbers: Matrix) -> None:
        bounded = [
            (position, column)
            for position, column in enumerate(self.numbers)
            if column.unit in _UNIT_RANGES and column.high is None
        ]
        if not bounded or numbers.shape[0] == 0:
            return
        lowest, highest = column_range(numbers)
        for position, column in bounded:
            low, high = lowest[position], highest[position]
            top, needed = _UNIT_RANGES[column.unit]
            if (low - column.shift) * column.gain < 0 or (high - column.shift) * column.gain > top:
                raise InputError(
                    f"Column {column.name!r} runs from {low:g} to {high:g}, which the scaling "
                    f"{self.scaling!r} leaves outside {needed}. Train with --data.scaling minmax, "
                    "or with a model that has Gaussian units."
                )


@dataclass(frozen=True)
class Schema:
    views: tuple[View, ...]
    # The training table's columns but for the label, in order: how an array is read.
    inputs: tuple[str, ...]
    # A column that `encode` passes through.
    id_column: str | None = None

    @cached_property
    def columns(self) -> list[str]:
        """The columns that the model reads, in the training table's order."""
        used = {name for view in self.views for name in view.columns}
        return [name for name in self.inputs if name in used]

    @property
    def width(self) -> int:
        """The widths of all the views together."""
        return sum(view.width for view in self.views)

    def cells(self, table: Table) -> dict[str, Matrix]:
        """Each view's cells from a table that has its columns, in any order."""
        if not table.has_header:
            table = self._named(table)
        sources = {
            name: found
            for view in self.views
            for name in view.columns
            if (found := self._source(table, view.name, name))
        }
        if missing := [name for name in self.columns if name not in sources]:
            raise InputError(
                f"The rows lack the column{'s' * (len(missing) > 1)} {listing(missing)}, which "
                f"the model was trained on. They have {listing(table.names) or 'no columns'}."
            )
        return {view.name: view.cells(table, sources) for view in self.views}

    def frame(self, cells: np.ndarray) -> pd.DataFrame:
        """The inverse of `cells`, with the views side by side."""
        columns = iter(cells.T)
        named: dict[str, Any] = {}
        for view in self.views:
            named |= {column.name: next(columns) for column in view.numbers}
            for column in view.categories:
                positions = np.nan_to_num(next(columns), nan=-1).astype(int)
                named[column.name] = np.array([*column.categories, None], object)[positions]
        return pd.DataFrame(named)[self.columns]

    def is_close_to(self, other: "Schema") -> bool:
        """Equal but for rounding, which differs between machines and releases."""
        return _are_close(self.to_dict(), other.to_dict())

    def to_dict(self) -> dict[str, Any]:
        def view(entry: View) -> dict[str, Any]:
            numbers = [dict(vars(column)) for column in entry.numbers]
            categories = [dict(vars(column)) for column in entry.categories]
            return vars(entry) | {"numbers": numbers, "categories": categories}

        views = [view(entry) for entry in self.views]
        return {"views": views, "inputs": self.inputs, "id_column": self.id_column}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Schema":
        def view(name: str, numbers: Any, categories: Any, **rest: Any) -> View:
            return View(
                name=name,
                numbers=tuple(NumberColumn(**column) for column in numbers),
                categories=tuple(
                    CategoryColumn(c["name"], tuple(c["categories"]), tuple(c["shares"]))
                    for c in categories
                ),
                **rest,
            )

        views = tuple(view(**entry) for entry in stored["views"])
        return cls(views, tuple(stored["inputs"]), stored["id_column"])

    def _named(self, table: Table) -> Table:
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

    def _source(self, table: Table, view: str, name: str) -> str | None:
        """Views may come joined or apart, however they came in training."""
        if found := table.find(name) or table.find(f"{view}/{name}"):
            return found
        bare = name.removeprefix(f"{view}/")
        return table.find(bare) if self._bare_names[bare] == 1 else None

    @cached_property
    def _bare_names(self) -> Counter[str]:
        return Counter(name.removeprefix(f"{v.name}/") for v in self.views for name in v.columns)


def require_a_view(has_a_view: np.ndarray, table: Table | None = None, start: int = 0) -> None:
    """`has_a_view` is for the rows from `start` on."""
    if not has_a_view.all():
        row = start + int(has_a_view.argmin())
        name = f"{row + 1:,}" if table is None else table.row_name(row)
        raise InputError(
            f"Row {name} has no value in any column that the "
            "model reads. Fill in one of its views, or remove it."
        )


def _are_close(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        return all(_are_close(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_are_close, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-9)
    return one == other


def _positions(table: Table, name: str, column: CategoryColumn) -> np.ndarray:
    known = {category_key(category): index for index, category in enumerate(column.categories)}
    # A stored model may tell apart two spellings that now count as one.
    as_spelled = {category: index for index, category in enumerate(column.categories)}
    values = table.column(name)
    positions = np.array(
        [as_spelled.get(v, known.get(category_key(v), np.nan)) for v in values.categories], float
    )
    if unknown := list(values.categories[np.isnan(positions)]):
        notices.info(
            "Column %r has categories that the model has not learnt, which count as gaps: %s.",
            column.name,
            listing(unknown),
        )
    return np.append(positions, np.nan)[values.codes]
