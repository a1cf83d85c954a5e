"""Dealing a table's columns to named views, and fitting their schema."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from lightning_rbm.data.origin import file_of
from lightning_rbm.data.selectors import Selector, one_column, select
from lightning_rbm.data.source import Source
from lightning_rbm.errors import InputError, listing, notices, require, require_choice, suggestion
from lightning_rbm.schema.cells import fold
from lightning_rbm.schema.fitting import Scaling, fit_view
from lightning_rbm.schema.kinds import Kind, column_kinds
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.table import MAX_VIEWS

_ONLY_VIEW = "all"
_USUAL_LABELS = frozenset({"label", "class", "target"})


@dataclass(frozen=True)
class Columns:
    """What the user has said about the columns."""

    views: Mapping[str, Any]
    id: str | int | None
    ignore: Selector | None
    numeric: Selector | None
    categorical: Selector | None
    scaling: Scaling | Mapping[str, Scaling]

    def __post_init__(self) -> None:
        for scaling in [self.scaling] if isinstance(self.scaling, str) else self.scaling.values():
            require_choice("--data.scaling", scaling, get_args(Scaling))


def named_views(views: object) -> dict[str, Any]:
    if views is None:
        return {}
    if not isinstance(views, Mapping):
        raise InputError("--data.views maps names to columns, as in {a: 1..10, b: 11..30}.")
    require(len(views) <= MAX_VIEWS, f"--data.views: {MAX_VIEWS} views is the limit.")
    return {str(name): columns for name, columns in views.items()}


def fit_schema(
    source: Source, options: Columns, rows: np.ndarray, units: str, usual: Scaling
) -> Schema:
    """The schema of the training `rows`; `units` and `usual` are as for `fit_view`."""
    views = view_columns(source, options)
    rows = source.held(rows)
    training = source.table if len(rows) == len(source.table) else source.table.take(rows)
    kinds = column_kinds(
        training,
        [name for columns in views.values() for name in columns],
        numeric=set(select(source.table, options.numeric, "--data.numeric")),
        categorical=set(select(source.table, options.categorical, "--data.categorical")),
    )
    _tell_what_is_left_out(kinds, " in the sample" * source.is_large)

    scaling = options.scaling
    by_view = dict.fromkeys(views, scaling) if isinstance(scaling, str) else scaling
    for view in by_view:
        require(view in views, f"--data.scaling: no view {view!r}. {suggestion(view, [*views])}")
    fitted = []
    for view, columns in views.items():
        used = {
            name: kinds[name] for name in columns if kinds[name] in (Kind.NUMBER, Kind.CATEGORY)
        }
        require(bool(used), f"The view {view!r} has no column of numbers or categories.")
        fitted.append(fit_view(training, view, used, by_view.get(view, "auto"), units, usual))
    inputs = (name for name in source.table.names if name not in source.label_columns)
    return Schema(tuple(fitted), tuple(inputs), _id_column(source, options))


def view_columns(source: Source, options: Columns) -> dict[str, list[str]]:
    table = source.table
    left_out = {*source.label_columns, *select(table, options.ignore, "--data.ignore")}
    left_out.add(_id_column(source, options) or "")
    selected = {
        view: table.parts[view]
        if file_of(selector)
        else select(table, selector, f"--data.views, {view!r}", source.label_columns)
        for view, selector in options.views.items()
    }
    views = {
        view: [name for name in columns if name not in left_out]
        for view, columns in (selected or table.parts or {_ONLY_VIEW: table.names}).items()
    }
    owners: dict[str, str] = {}
    for view, columns in views.items():
        require(bool(columns), f"The view {view!r} is left with no columns.")
        if shared := [name for name in columns if name in owners]:
            raise InputError(
                f"--data.views: the views {owners[shared[0]]!r} and {view!r} overlap in "
                f"{listing(shared)}. A column can be in one view only."
            )
        owners |= dict.fromkeys(columns, view)

    if unused := [name for name in table.names if name not in owners and name not in left_out]:
        notices.info("Left out, being in no view: %s.", listing(unused))
    if source.labels is None and (suspects := [n for n in owners if fold(n) in _USUAL_LABELS]):
        notices.info(
            "The model trains on the column %r. If that is the label, name it in --data.label.",
            suspects[0],
        )
    return views


def _id_column(source: Source, options: Columns) -> str | None:
    return None if options.id is None else one_column(source.table, options.id, "--data.id")


def _tell_what_is_left_out(kinds: Mapping[str, Kind], where: str) -> None:
    remedies = {
        Kind.EMPTY: "",
        Kind.DATE: "",
        Kind.ID: " Name a column in --data.numeric to keep it.",
        Kind.TEXT: " Name a column in --data.categorical to keep it.",
    }
    for kind, remedy in remedies.items():
        if names := [name for name in kinds if kinds[name] is kind]:
            notices.info("Left out as %s: %s.%s", kind.value + where, listing(names), remedy)
