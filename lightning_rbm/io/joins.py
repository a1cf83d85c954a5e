"""Joining a main table, its views and its labels into one table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
from pandas.api.types import is_string_dtype
from scipy import sparse

from lightning_rbm.errors import InputError, notices, require, warn
from lightning_rbm.io import matching
from lightning_rbm.io.matching import LABEL, PATH, Tables, title
from lightning_rbm.io.matrices import hstack
from lightning_rbm.io.table import Rows, Table, as_table, as_text

MAX_VIEWS = 64


def joined(rows: Rows, id_column: str | None = None) -> Table:
    """Convert `rows` to a table. A mapping of views is joined on `id_column`, or on the index."""
    if is_views(rows):
        return replace(join(tables_of(rows, id_column), id_column)[0], may_lack_views=True)
    table = as_table(rows)
    return replace(table, index=rows.index) if isinstance(rows, pd.DataFrame) else table


def is_views(rows: Rows) -> bool:
    """Whether the `rows` map view names to tables, and not column names to columns or cells."""
    is_mapping = isinstance(rows, Mapping) and not sparse.issparse(rows) and bool(rows)
    return is_mapping and all(len(np.shape(part)) == 2 for part in rows.values())


def tables_of(views: Mapping[str, Rows], id_column: str | None) -> Tables:
    """Convert a mapping of `views`. Frames without the `id_column` are aligned on their index."""
    _require_few_views(len(views))
    frames = {str(view): part for view, part in views.items() if isinstance(part, pd.DataFrame)}
    if id_column is not None and any(id_column in (*f, f.index.name) for f in frames.values()):
        views = {view: _index_as_column(part, id_column) for view, part in views.items()}
    tables: Tables = {str(view): as_table(part) for view, part in views.items()}
    if not frames or (id_column and matching.id_columns(tables, id_column)):
        return tables

    indexes = {view: frame.index.to_flat_index() for view, frame in frames.items()}
    index = next(iter(frames.values())).index
    if not matching.are_in_one_order(indexes) and _are_labels(indexes):
        tables, index = matching.align(tables, indexes, "the index")
    return {view: replace(table, index=index) for view, table in tables.items()}


def join(tables: Tables, id_column: str | None, offset: int = 0) -> tuple[Table, Table | None]:
    """Put tables side by side, naming a view's columns `view/column`, and align the labels.

    Tables that lack the `id_column` are joined by position. `offset` counts earlier chunks' rows.
    """
    _require_few_views(len(tables.keys() - {PATH, LABEL}))
    columns, ids = find_ids(tables, id_column)
    if len(ids) < len(tables):  # Those without ids must be in the order of the first that has any.
        matching.require_one_order({k: t for k, t in tables.items() if k not in list(ids)[1:]})
    for key in (key for key in tables if ids and key not in ids):
        is_bare = tables[key].arrays or len(tables[key].names) == 1
        message = f"{title(key)} has no column {id_column!r}, so its rows are matched by position."
        (notices.info if is_bare else warn)(message)
    if len(ids) > 1 and matching.are_in_one_order(ids):
        notices.info("Joined on %r, all rows match.", id_column)
    elif len(ids) > 1:
        tables, _ = matching.align(tables, ids, repr(id_column))
    if len({len(table) for table in tables.values()}) > 1:
        counts = ", ".join(f"{title(key)} has {offset + len(t):,}" for key, t in tables.items())
        raise InputError(
            f"Joined by position, every file needs the same rows in the same order, but {counts}. "
            "To join them on a column, name it in `id`."
        )
    parts = {k: replace(t, ids=(columns[k],) if k in columns else ()) for k, t in tables.items()}
    labels = parts.pop(LABEL, None)
    return parts[PATH] if list(parts) == [PATH] else _side_by_side(parts), labels


def find_ids(tables: Tables, id_column: str | None) -> tuple[dict[str, str], dict[str, pd.Index]]:
    """Return each table's id column, if it has one. With several tables, also return the ids."""
    if id_column is None:
        return {}, {}
    # One view's copy of the id, view/id, stands for all of them.
    view = next((view for view in tables if id_column.startswith(f"{view}/")), "")
    name = id_column.removeprefix(f"{view}/")
    columns = matching.id_columns(tables, id_column if name.isdecimal() else name)
    if len(tables) == 1:
        return columns, {}
    return columns, {key: matching.ids_of(tables[key], column) for key, column in columns.items()}


def labels_in_order(labels: pd.Series, chunks: Iterator[Table], kind: str = "label") -> pd.Series:
    """Align labels or another `kind` of value to a table's `chunks`, by their ids or index."""
    table = next(chunks)
    is_named = any(name.rpartition("/")[2] == labels.index.name for name in table.ids)
    if not is_named and labels.index.equals(pd.RangeIndex(len(table))):
        return labels
    order = table.index
    if table.ids and (is_named or is_string_dtype(labels.index)):
        cells = pd.concat(chunk.merged(chunk.ids) for chunk in chain([table], chunks))
        ids, keys = (as_text(own, ["NA"]) for own in (cells, labels.index.to_series()))
        if is_named or keys.isin(ids.categories).any():
            order, labels = pd.Index(ids.astype(object)), labels.set_axis(keys.astype(object))
    if order is None or order.equals(labels.index) or order.equals(pd.RangeIndex(len(labels))):
        return labels
    require(labels.index.is_unique, f"The {kind}s' index has repeats, so they cannot be joined.")
    n_found = int(order.isin(labels.index).sum())
    require(n_found > 0, f"The {kind}s' index matches no row. To go by position, give an array.")
    if n_lacking := len(order) - n_found:
        warn(f"By the {kind}s' index, {n_lacking:,} of {len(order):,} rows have no {kind}.")
    return labels.convert_dtypes().reindex(order)


def _require_few_views(n_views: int) -> None:
    require(n_views <= MAX_VIEWS, f"There are {n_views:,} views, and {MAX_VIEWS} is the limit.")


def _index_as_column(part: Rows, id_column: str) -> Rows:
    if not isinstance(part, pd.DataFrame) or id_column in part:
        return part
    holds_ids = part.index.name == id_column or is_string_dtype(part.index)
    return part.reset_index(names=id_column) if holds_ids else part


def _are_labels(indexes: Mapping[str, pd.Index]) -> bool:
    """Whether the indexes identify rows. A 0..n index may just be pandas' default."""
    counters = [index for index in indexes.values() if index.equals(pd.RangeIndex(len(index)))]
    if len(counters) == len(indexes):
        return False
    is_one_length = len(set(map(len, indexes.values()))) == 1
    if counters and is_one_length and not all(i.isin(counters[0]).all() for i in indexes.values()):
        warn("Only some of the frames have a default index, so rows are matched by position.")
        return False
    return True


def _side_by_side(parts: Tables) -> Table:
    tables = []
    marks: dict[str, set[str]] = {}
    for view, table in parts.items():
        prefix = "" if view == PATH else f"{view}/"
        renamed = table.renamed([prefix + name for name in table.names])
        tables.append(replace(renamed, ids=tuple(prefix + name for name in table.ids)))
        for separator, mark in (table.marks or {}).items():
            marks.setdefault(separator, set()).add(mark)
    is_parsed = any(table.marks is not None for table in tables)
    return Table(
        names=tuple(name for table in tables for name in table.names),
        numbers=hstack([table.numbers for table in tables]),
        words={name: words for table in tables for name, words in table.words.items()},
        parts={view: t.names for view, t in zip(parts, tables, strict=True) if view != PATH},
        given={name: values for table in tables for name, values in table.given.items()},
        may_be_positional=all(table.may_be_positional for table in tables),
        arrays=frozenset("" if view == PATH else view for view in parts if parts[view].arrays),
        ids=tuple(name for table in tables for name in table.ids),
        index=next((table.index for table in tables if table.index is not None), None),
        # Where two files disagree, neither mark is passed on.
        marks={s: min(m) for s, m in marks.items() if len(m) == 1} if is_parsed else None,
        options=tables[0].options,
    )
