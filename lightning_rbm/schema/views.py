"""Assigning a table's columns to named views."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from lightning_rbm.errors import InputError, listing, notices, require, require_choice
from lightning_rbm.io.reader import file_of
from lightning_rbm.io.selectors import Selector, one_column, select
from lightning_rbm.io.source import Source
from lightning_rbm.io.table import MAX_VIEWS
from lightning_rbm.io.values import normalize_text
from lightning_rbm.schema.scaling import Scaling

_ONLY_VIEW = "all"
_USUAL_LABELS = frozenset({"label", "class", "target"})


@dataclass(frozen=True)
class Columns:
    """The user's options for the columns, as `RBMDataModule` documents them."""

    views: Mapping[str, Any]
    id: str | int | None
    ignore: Selector | None
    numeric: Selector | None
    categorical: Selector | None
    scaling: Scaling | Mapping[str, Scaling]

    def __post_init__(self) -> None:
        for scaling in [self.scaling] if isinstance(self.scaling, str) else self.scaling.values():
            require_choice("`scaling`", scaling, get_args(Scaling))


def named_views(views: object) -> dict[str, Any]:
    """Check the argument `views`, and return it as a dict with text keys."""
    if views is None:
        return {}
    if not isinstance(views, Mapping):
        raise InputError("`views` maps names to columns, as in {a: 1..10, b: 11..30}.")
    require(len(views) <= MAX_VIEWS, f"`views`: {MAX_VIEWS} views is the limit.")
    return {str(name): columns for name, columns in views.items()}


def view_columns(source: Source, options: Columns) -> dict[str, list[str]]:
    """Return each view's columns, without the label, the id and those to ignore.

    Args:
        source: The data.
        options: The user's options for the columns.
    """
    table = source.table
    left_out = {*source.label_columns, *select(table, options.ignore, "`ignore`")}
    left_out.add(id_column(source, options) or "")
    selected = {
        view: table.parts[view]
        if file_of(selector)
        else select(table, selector, f"`views`, {view!r}", source.label_columns)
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
                f"`views`: the views {owners[shared[0]]!r} and {view!r} overlap in "
                f"{listing(shared)}. A column can be in one view only."
            )
        owners |= dict.fromkeys(columns, view)

    if unused := [name for name in table.names if name not in owners and name not in left_out]:
        notices.info("Left out, being in no view: %s.", listing(unused))
    if source.labels is None and (
        suspects := [n for n in owners if normalize_text(n) in _USUAL_LABELS]
    ):
        notices.info(
            "The model trains on the column %r. If that is the label, name it in `label`.",
            suspects[0],
        )
    return views


def id_column(source: Source, options: Columns) -> str | None:
    """Return the name in `source` of the id column in `options`, if there is one."""
    return None if options.id is None else one_column(source.table, options.id, "`id`")
