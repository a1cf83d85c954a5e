"""Fitting a schema to the views of a source."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from lightning_rbm.errors import listing, notices, require, require_choice, suggestion
from lightning_rbm.io.reader import named_views  # noqa: F401  # TRANSITIONAL
from lightning_rbm.io.selectors import Selector, select
from lightning_rbm.io.source import Source
from lightning_rbm.schema.fitting import Scaling, fit_view
from lightning_rbm.schema.kinds import Kind, column_kinds
from lightning_rbm.schema.schema import Schema


@dataclass(frozen=True)
class Columns:
    """The arguments of `RBMDataModule` that select columns and set their types and scaling."""

    views: Mapping[str, Any]
    id: str | int | None
    ignore: Selector | None
    numeric: Selector | None
    categorical: Selector | None
    scaling: Scaling | Mapping[str, Scaling]

    def __post_init__(self) -> None:
        for scaling in [self.scaling] if isinstance(self.scaling, str) else self.scaling.values():
            require_choice("`scaling`", scaling, get_args(Scaling))


def fit_schema(
    source: Source, options: Columns, rows: np.ndarray, units: str, usual: Scaling
) -> Schema:
    """The schema of the training `rows`; `units` and `usual` are as for `fit_view`."""
    views = source.view_columns(options.ignore)
    rows = source.held(rows)
    training = source.table if len(rows) == len(source.table) else source.table.take(rows)
    kinds = column_kinds(
        training,
        [name for columns in views.values() for name in columns],
        numeric=set(select(source.table, options.numeric, "`numeric`")),
        categorical=set(select(source.table, options.categorical, "`categorical`")),
    )
    _tell_what_is_left_out(kinds, " in the sample" * source.is_large)

    scaling = options.scaling
    by_view = dict.fromkeys(views, scaling) if isinstance(scaling, str) else scaling
    for view in by_view:
        require(view in views, f"`scaling`: no view {view!r}. {suggestion(view, [*views])}")
    fitted = []
    for view, columns in views.items():
        used = {
            name: kinds[name] for name in columns if kinds[name] in (Kind.NUMBER, Kind.CATEGORY)
        }
        require(bool(used), f"The view {view!r} has no column of numbers or categories.")
        fitted.append(fit_view(training, view, used, by_view.get(view, "auto"), units, usual))
    inputs = (name for name in source.table.names if name not in source.label_columns)
    return Schema(tuple(fitted), tuple(inputs), source.id_column)


def view_columns(source: Source, options: Columns) -> dict[str, list[str]]:  # TRANSITIONAL
    return source.view_columns(options.ignore)


def _tell_what_is_left_out(kinds: Mapping[str, Kind], where: str) -> None:
    remedies = {
        Kind.EMPTY: "",
        Kind.DATE: "",
        Kind.ID: " Name a column in `numeric` to keep it.",
        Kind.TEXT: " Name a column in `categorical` to keep it.",
    }
    for kind, remedy in remedies.items():
        if names := [name for name in kinds if kinds[name] is kind]:
            notices.info("Left out as %s: %s.%s", kind.value + where, listing(names), remedy)
