"""A model's features as a person reads them: under their column's name, and in its notation."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lightning_rbm.schema.amounts import Amount
from lightning_rbm.schema.column_types import ColumnType
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.formatting import as_date, readable
from lightning_rbm.schema.ordered import Ordered
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.text import Text
from lightning_rbm.schema.ticks import Ticks

# Writes a value with the digits that show a difference of some size.
Show = Callable[[float, float], str]


class Feature(NamedTuple):
    """A feature's `name`, its `position` among the inputs, and how to `show` a value.

    A category or a flag `is_choice`.
    """

    name: str
    position: int
    show: Show
    is_choice: bool


def readable_features(schema: Schema) -> Iterator[Feature]:
    """A `schema`'s features, without the terms of free text and the cycles of dates."""
    start = 0
    for view in schema.views:
        for position, number in enumerate(view.numbers):
            column = view.feature_columns[position]
            owner, part = schema.types.get(column), number.name.removeprefix(f"{column}:")
            if not (isinstance(owner, Text) or (isinstance(owner, Date) and part != "days")):
                name = column if part in (column, "days") else f"{column}: {part}"
                yield Feature(name, start + position, notation(owner), number.is_flag)
        start += len(view.numbers)
        for position, kind in enumerate(view.categories, start):
            yield Feature(kind.name, position, partial(_level, kind.categories), True)
        start += len(view.categories)


def notation(kind: ColumnType | None) -> Show:
    """How the numbers of a column of this `kind` are written."""
    if isinstance(kind, Amount) and len(kind.units) == 1:
        return partial(_with_unit, next(iter(kind.units)))
    if isinstance(kind, Ticks):
        return partial(_level, ("not ticked", "ticked"))
    return (
        kind.show if isinstance(kind, Ordered) else as_date if isinstance(kind, Date) else readable
    )


def _level(levels: Sequence[str], position: float, resolution: float) -> str:
    return "empty" if np.isnan(position) else levels[round(position)]


def _with_unit(unit: str, number: float, resolution: float) -> str:
    if unit in ("$", "£", "¥", "₹"):
        return f"{'-' * bool(number < 0)}{unit}{readable(abs(number), resolution)}"
    return f"{readable(number, resolution)}{' ' * (unit != '%')}{unit}"
