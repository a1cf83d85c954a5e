"""Fitting a schema to the training rows: each column's type, then each view's scaling."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_rbm.errors import InputError, listing, merged_warnings, require, suggestion, warn
from lightning_rbm.io.matrices import column_range
from lightning_rbm.io.selectors import select
from lightning_rbm.io.table import Table
from lightning_rbm.schema.amounts import Amount
from lightning_rbm.schema.categories import Category
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.column_types import ColumnType, Number
from lightning_rbm.schema.detection import Empty, Rare, Unused, detect_type, is_identifier
from lightning_rbm.schema.options import Columns, ColumnTypes, chosen_scales, chosen_types
from lightning_rbm.schema.ordered import Ordered
from lightning_rbm.schema.scaling import Scaling, fit_scaling
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.source import DEFAULT_VIEW, Source
from lightning_rbm.schema.suspects import warn_of_codes, warn_of_ticks, warn_of_weights
from lightning_rbm.schema.text import Text
from lightning_rbm.schema.view import NumericFeature, View, encode_numbers


@merged_warnings()
def fit_schema(
    source: Source,
    options: Columns,
    rows: np.ndarray,
    units: str | None,
    *,
    column_types: ColumnTypes | None = None,
    people: np.ndarray | None = None,
) -> Schema:
    """Learn each column's type and each view's scaling from the training rows.

    Args:
        units: The numbers' unit type, as `fit_scaling` takes it.
        column_types: It overrides `numeric` and `categorical`, and a later entry an earlier one.
        people: Each row's group, if one person can have several rows.
    """
    table, set_aside = source.table, options.set_aside(source)
    views = source.view_columns(list(set_aside), options.text)
    schema, unused = _fit_views(source, options, views, rows, units, column_types, people)
    for name in (name for name in schema.columns if name not in schema.types):
        warn_of_weights(Column(table, name))

    reasons = dict.fromkeys([*table.ids, source.id_column or ""], "as the id")
    reasons |= {column.name: f"as {kind.description}" for column, kind in unused.items()}
    reasons |= set_aside
    used = set(schema.columns)
    left_out = {
        name: f"left out {reasons.get(name, 'for being in no view')}"
        for name in schema.inputs
        if name not in used
    }
    named = select(table, options.private, "`private`") + options.group_columns(table)
    ids = [column.name for column, kind in unused.items() if is_identifier(column, type(kind))]
    ids += [name for name in named if name in set_aside]
    ids += filter(None, [source.id_column])
    return replace(schema, left_out=left_out, identifiers={n: n not in table.words for n in ids})


def fit_described(
    source: Source, options: Columns, column_types: ColumnTypes | None, people: np.ndarray | None
) -> Schema | None:
    """Learn the types of the columns in `describe`, if any. The arguments are `fit_schema`'s."""
    if not (names := select(source.table, options.describe, "`describe`", source.label_columns)):
        return None
    options = replace(options, scaling="none", weights=None)
    views, rows = {"describe": names}, np.arange(source.n_rows)
    return _fit_views(source, options, views, rows, None, column_types, people)[0]


def _fit_views(
    source: Source,
    options: Columns,
    views: Mapping[str, list[str]],
    rows: np.ndarray,
    units: str | None,
    column_types: ColumnTypes | None,
    people: np.ndarray | None,
) -> tuple[Schema, dict[Column, Unused]]:
    """Return the schema of some views, and the columns that their types leave out of it."""
    rows, people = source.held(rows), None if people is None else people[source.sampled(rows)]
    table = source.table.take(rows)
    scales = chosen_scales(source.table, options.ordered or {})
    chosen = chosen_types(source.table, options, {} if column_types is None else column_types)
    chosen = {**dict.fromkeys(scales, Ordered), **chosen}
    columns = list(Column.each(table, [name for own in views.values() for name in own], people))
    found = {c.name: _fit_type(c, chosen.get(c.name), scales.get(c.name)) for c in columns}
    unused = {c: kind for c in columns if isinstance(kind := found[c.name], Unused)}
    _report_unused(unused.values(), " in the sample" * source.is_large)

    scaling = options.scaling
    by_view = dict.fromkeys(views, scaling) if isinstance(scaling, str) else scaling
    for view in by_view:
        require(view in views, f"`scaling`: no view {view!r}. {suggestion(view, [*views])}")
    fitted = []
    for view, names in views.items():
        used = [found[name] for name in names if not isinstance(found[name], Unused)]
        if not used and view == DEFAULT_VIEW and len(views) > 1:
            continue  # The table is free text and its ids.
        require(bool(used), f"The view {view!r} has no column of numbers or categories.")
        fitted.append(_fit_view(table, view, used, by_view.get(view, "auto"), units, people))
    if options.weights:
        fitted = _with_weights(fitted, source.table, options.weights)
    inputs = tuple(name for name in source.table.names if name not in source.label_columns)
    schema = Schema(tuple(fitted), inputs, source.id_column, dict(table.marks or {}))
    if any(view.custom for view in schema.views):
        counts = Counter({*schema.columns} - {*schema.features}) + Counter(schema.features)
        repeated = [name for name, count in counts.items() if count > 1]
        require(not repeated, f"More than one column or feature is called {listing(repeated)}.")
    codes = source.reader.missing_codes(source.table)
    codes = {name: codes[name] for name in schema.columns if name in codes}
    booleans = [c.name for c in columns if c not in unused and c.is_boolean]
    return replace(schema, missing_values=codes, booleans=booleans), unused


def keep_constant_columns(schema: Schema) -> Schema:
    """Give constant columns a non-zero scale, since they may vary in a later `partial_fit`."""

    def kept(feature: NumericFeature, view: View) -> NumericFeature:
        if feature.gain != 0:
            return feature
        low, high = min(feature.fill, 0.0), max(feature.fill, 1.0)
        shift = feature.fill if feature.unit == "gaussian" and view.scaling != "minmax" else low
        return replace(feature, shift=shift, gain=1 / (high - low), low=low, high=high)

    views = (replace(v, numbers=tuple(kept(f, v) for f in v.numbers)) for v in schema.views)
    return replace(schema, views=tuple(views))


def _fit_view(
    table: Table,
    name: str,
    types: Sequence[ColumnType],
    scaling: Scaling,
    units: str | None,
    people: np.ndarray | None,
) -> View:
    plain = [kind.name for kind in types if type(kind) is Number]
    categories = tuple(kind for kind in types if isinstance(kind, Category))
    custom = tuple(kind for kind in types if type(kind) not in (Number, Category))
    if not plain and not custom:
        return View(name, "none", (), categories)
    numbers = encode_numbers(table, plain, [(kind, Column(table, kind.name)) for kind in custom])
    derived = [feature for kind in custom for feature in kind.feature_names]
    if derived and (empty := np.isnan(column_range(numbers[:, len(plain) :])[0])).any():
        raise InputError(
            f"The feature {derived[empty.argmax()]!r} is missing in every training row. "
            "Check that its class in `column_types` can read the column."
        )
    features = plain + derived
    if custom:  # In the table's order, so that amounts give the model that plain numbers would.
        owners = plain + [kind.name for kind in custom for _ in kind.feature_names]
        order = np.argsort([table.positions[owner] for owner in owners], kind="stable")
        features, numbers = [features[i] for i in order], numbers[:, order]
    if scaling == "auto" and Text in map(type, types) and units in (None, "auto", "gaussian"):
        scaling = "tfidf"
    view = fit_scaling(name, features, numbers, scaling, units, people)
    return replace(view, categories=categories, custom=custom)


def _with_weights(views: list[View], table: Table, given: Mapping[str, float]) -> list[View]:
    used = {name for view in views for name in view.columns}
    weights: dict[str, float] = {}
    for selector, weight in given.items():
        names = used.intersection(select(table, selector, "`column_weights`"))
        require(bool(names), f"`column_weights`: the model does not read {selector!r}.")
        weights |= dict.fromkeys(names, float(weight))
    return [
        replace(view, column_weights={n: weights[n] for n in view.columns if n in weights})
        for view in views
    ]


def _fit_type(
    column: Column, chosen: type[ColumnType] | None, scale: list[str] | None
) -> ColumnType:
    """Fit the column type that the user chose, or else the detected one."""
    kind = chosen if chosen and not Empty.detect(column) else detect_type(column)
    kind = Amount if kind is Number and column.has_words else kind
    if not issubclass(kind, Unused | Category) and Rare.detect(column):
        kind = Rare
    if kind is Number:
        warn_of_codes(column)
        warn_of_ticks(column)
    if kind is Number or issubclass(kind, Unused):
        return kind(column.name)
    fitted = kind(column.name)
    if scale and isinstance(fitted, Ordered):
        fitted.categories = scale
    fitted.fit(column)
    is_rare = isinstance(fitted, Category) and not fitted.categories
    return Rare(column.name) if is_rare else _as_stored(fitted)


def _as_stored(fitted: ColumnType) -> ColumnType:
    """Round-trip a type's state through JSON, so that loading changes nothing."""
    kind = type(fitted)
    try:
        state = json.loads(json.dumps(fitted.state_dict(), allow_nan=False, default=_plain_scalar))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The state of {kind.__name__} for column {fitted.name!r} cannot be stored as JSON: "
            f"{error}. Keep only finite numbers, text, lists and dicts in its attributes, or "
            "override state_dict() and load_state_dict()."
        ) from error
    restored = kind.restore(fitted.name, state)
    require(
        len(restored.features) > 0 and not isinstance(restored.features, str),
        f"{kind.__name__}.features must be a list of one or more names.",
    )
    return restored


def _plain_scalar(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _report_unused(unused: Collection[Unused], where: str) -> None:
    for kind in dict.fromkeys(type(own) for own in unused):
        names = listing(own.name for own in unused if type(own) is kind)
        warn(f"Left out as {kind.description}{where}: {names}. {kind.advice}".rstrip())
