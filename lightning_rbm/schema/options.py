"""What the user says about the columns: their roles, their types and their weights."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, get_args

from lightning_rbm.errors import InputError, require, require_choice
from lightning_rbm.extensions import class_path, resolve_class
from lightning_rbm.io.selectors import Selector, one_column, select
from lightning_rbm.io.table import Table
from lightning_rbm.io.values import as_typed, category_key
from lightning_rbm.schema.categories import Category
from lightning_rbm.schema.column_types import ColumnType, Number
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.scaling import Scaling
from lightning_rbm.schema.source import Source
from lightning_rbm.schema.text import Text
from lightning_rbm.schema.ticks import Ticks

# For each column name or pattern, a `ColumnType` subclass or its path.
ColumnTypes = Mapping[str, type[ColumnType] | str]

_MAX_WEIGHT = 100
_ROLES = {
    "describe": "as it only describes the clusters",
    "examples": "as it holds the examples",
    "sample_weight": "as it holds the sample weights",
    "group": "as it holds the groups",
    "time": "as it orders the rows",
    "private": "as it is private",
}


@dataclass(frozen=True)
class Columns:
    """The arguments of `RBMDataModule` that select columns and set their types and scaling."""

    views: Mapping[str, Any]
    id: str | int | None
    ignore: Selector | None
    numeric: Selector | None
    categorical: Selector | None
    scaling: Scaling | Mapping[str, Scaling]
    dates: Selector | None = None
    text: Selector | None = None
    weights: Mapping[str, float] | None = None
    multi_select: Selector | None = None
    ordered: Mapping[str, Sequence[Any]] | None = None
    describe: Selector | None = None
    examples: str | int | None = None
    sample_weight: str | int | None = None
    group: str | int | None = None
    time: str | int | None = None
    private: Selector | None = None

    def __post_init__(self) -> None:
        for scaling in [self.scaling] if isinstance(self.scaling, str) else self.scaling.values():
            require_choice("`scaling`", scaling, get_args(Scaling))
        require(
            isinstance(self.weights, Mapping | None),
            "`column_weights` maps columns to numbers, as in {income: 2}.",
        )
        for columns, weight in (self.weights or {}).items():
            require(
                isinstance(weight, Real) and 1 / _MAX_WEIGHT <= float(weight) <= _MAX_WEIGHT,
                f"`column_weights`: the weight of {columns!r} must be a number from "
                f"{1 / _MAX_WEIGHT} to {_MAX_WEIGHT}, not {weight!r}. To leave a column out, name "
                "it in `ignore`.",
            )
        require(
            isinstance(self.ordered, Mapping | None),
            "`ordered` maps columns to their answers, as in {q1: [Never, Sometimes, Often]}.",
        )

    def set_aside(self, source: Source) -> dict[str, str]:
        """The columns that the user keeps out of the model, and the reason for each."""
        table, labels = source.table, source.label_columns
        reasons = dict.fromkeys(select(table, self.ignore, "`ignore`"), "on request")
        for role, reason in _ROLES.items():
            given = self.group_columns(table) if role == "group" else getattr(self, role)
            names = select(table, given, f"`{role}`", labels)
            if role in ("group", "time"):  # These are features too if they are given a type.
                names = [name for name in names if name not in chosen_types(table, self, {})]
            reasons |= dict.fromkeys(names, reason)
        return reasons

    def group_columns(self, table: Table) -> list[Any]:
        """The column of a `table` that `group` names, and its copies in other views' files."""
        if self.group is None:
            return []
        bare = str(self.group).strip().rpartition("/")[2]
        copies = [table.find(name) for name in (bare, *(f"{view}/{bare}" for view in table.parts))]
        found = list(filter(None, copies)) if table.parts else []
        return found or [one_column(table, self.group, "`group`")]

    @property
    def verbatim(self) -> list[str]:
        """The columns declared as non-numeric, whose text must be read from a file unchanged."""
        given = self.categorical, self.dates, self.text, self.multi_select, self.examples
        selectors = [selector for selector in given if selector is not None]
        items = [str(i) for s in selectors for i in (s if isinstance(s, list | tuple) else [s])]
        return [name.strip() for item in items for name in (item, *item.split(","))]


def chosen_types(
    table: Table, options: Columns, column_types: ColumnTypes
) -> dict[str, type[ColumnType]]:
    require(isinstance(column_types, Mapping), "`column_types` maps column names to classes.")
    chosen: dict[str, type[ColumnType]] = {}
    chosen |= dict.fromkeys(select(table, options.numeric, "`numeric`"), Number)
    chosen |= dict.fromkeys(select(table, options.categorical, "`categorical`"), Category)
    chosen |= dict.fromkeys(select(table, options.dates, "`dates`"), Date)
    chosen |= dict.fromkeys(select(table, options.text, "`text`"), Text)
    chosen |= dict.fromkeys(select(table, options.multi_select, "`multi_select`"), Ticks)
    for selector, kind in column_types.items():
        chosen |= dict.fromkeys(select(table, selector, "`column_types`"), _column_type(kind))
    return chosen


def chosen_scales(table: Table, ordered: Mapping[str, Sequence[Any]]) -> dict[str, list[str]]:
    scales: dict[str, list[str]] = {}
    for selector, answers in ordered.items():
        words = list(map(as_typed, answers)) if isinstance(answers, list | tuple) else []
        require(
            len(set(map(category_key, words))) == len(words) > 1,
            f"`ordered`: {selector!r} needs a list of its answers, each once, from the lowest up. "
            "Put an answer with a comma in quotes.",
        )
        scales |= dict.fromkeys(select(table, selector, "`ordered`"), words)
    return scales


def _column_type(kind: object) -> type[ColumnType]:
    if isinstance(kind, str):
        # This path is the user's own argument, so unlike a stored one it may cause an import.
        try:
            if module := kind.rpartition(".")[0]:
                importlib.import_module(module)
        except (ImportError, TypeError) as error:
            raise InputError(f"`column_types`: {kind!r} cannot be imported: {error}.") from error
        kind = resolve_class(kind, ColumnType)
    if not (isinstance(kind, type) and issubclass(kind, ColumnType)):
        raise InputError(f"`column_types`: {kind!r} is not a subclass of ColumnType.")
    require(
        kind is Category or not issubclass(kind, Category),
        f"`column_types`: {class_path(kind)!r} derives from Category, but a custom type gives "
        "numeric features. Derive it from ColumnType.",
    )
    return kind
