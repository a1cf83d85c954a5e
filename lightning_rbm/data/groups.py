"""Groups: the rows that belong together, and so stay on one side of every split."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lightning_rbm.errors import require, warn
from lightning_rbm.io.joins import labels_in_order
from lightning_rbm.io.matrices import CACHED_VALUES, chunks, digest
from lightning_rbm.io.selectors import select
from lightning_rbm.io.table import Table, as_text
from lightning_rbm.io.values import category_key
from lightning_rbm.schema.column import FEW, Column
from lightning_rbm.schema.detection import Id, Private, Unused, UnusedText, first_type
from lightning_rbm.schema.options import Columns, ColumnTypes, chosen_types
from lightning_rbm.schema.source import Source

# The names of causes other than a column.
COPIES, GIVEN = "exact copies", "the given groups"

_LEAST_GROUPS = 3
# An id that a fifth of the rows share is a placeholder, such as 0 for a guest.
_MAX_ID_SHARE = 0.2
# Equal rows do not count as copies if this share of the rows would have a twin by chance.
_MAX_CHANCE = 0.1
# Rows with more columns than this do not agree by chance.
_MAX_COUNTED_COLUMNS = 100
_MANY_COPIES = 0.2


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of a table's rows. A row that belongs to no other is a group of its own.

    Attributes:
        numbers: Each row's group, from 0.
        causes: What tied rows together: the quoted names of columns, `COPIES` or `GIVEN`.
    """

    numbers: np.ndarray
    causes: tuple[str, ...] = ()

    @classmethod
    def of_single_rows(cls, n_rows: int) -> Self:
        """Make each of `n_rows` a group."""
        return cls(np.arange(n_rows, dtype=np.int32))

    @property
    def count(self) -> int:
        """The number of groups."""
        return int(self.numbers.max(initial=-1)) + 1

    @property
    def digest(self) -> str | None:
        """A hash by which a checkpoint recognises these groups, if there are any."""
        return digest(self.numbers) if self.causes else None

    @property
    def people(self) -> np.ndarray | None:
        """`numbers`, unless every row stands alone, or the groups are too few to be people."""
        return self.numbers if self.causes and self.count > FEW else None

    def describe(self) -> str:
        """How many groups there are, and why, or nothing if every row stands alone."""
        return f"{self.count:,} groups, by {' and '.join(self.causes)}" if self.causes else ""

    def least(self, values: np.ndarray) -> np.ndarray:
        """For each row, the least of the `values` in its group."""
        return pd.Series(values).groupby(self.numbers).transform("min").to_numpy()

    def joined(self, cause: str, keys: np.ndarray, most: float = math.inf) -> Self:
        """Also group rows with equal keys, except the key 0 and keys with over `most` rows."""
        codes = pd.factorize(keys)[0]
        sizes = np.bincount(codes)[codes]
        rows = np.flatnonzero((keys != 0) & (sizes > 1) & (sizes <= most))
        if not len(rows):
            return self
        # A graph of the groups and then the keys, with an edge for each row.
        edges = self.numbers[rows], self.count + pd.factorize(codes[rows])[0]
        graph = sparse.coo_array((np.ones(len(rows)), edges), (edges[1].max() + 1,) * 2)
        numbers = connected_components(graph, directed=False)[1][self.numbers]
        joined = type(self)(numbers, (*self.causes, cause))
        return joined if joined.count < self.count else self


def find_groups(
    source: Source, options: Columns, column_types: ColumnTypes | None, given: Any, labelled: bool
) -> Groups:
    """Tie together the rows of one group, those of a repeated id, and exact copies.

    `given` is a column of groups, the groups themselves, None, or False to tie no rows. If
    `labelled`, copies must also have the same label.
    """
    groups = Groups.of_single_rows(source.n_rows)
    if given is False:
        return groups
    if given is not None:
        groups = groups.joined(*_given_keys(source, given, options.group_columns(source.table)))
        require(
            groups.count >= _LEAST_GROUPS,
            f"`group` has only {groups.count} different values. Holding some out takes "
            f"{_LEAST_GROUPS} or more.",
        )
    unused = _unused_columns(source, options, column_types)
    for name, most in _identifiers(source, unused).items():
        if _has_repeats(_column_keys([source.table], name)):
            keys = _column_keys(source.tables(), name)
            groups = _unless_too_large(groups, groups.joined(repr(name), keys, most))
    # Rows of different times are no copies.
    unread = {*unused, *options.set_aside(source)} - {*select(source.table, options.time, "`time`")}
    return _with_copies(groups, source, unread, labelled)


def _unless_too_large(before: Groups, after: Groups) -> Groups:
    """Two kinds of id, such as a customer's and a product's, may chain most rows together."""
    largest, earlier = (np.bincount(groups.numbers).max() for groups in (after, before))
    if largest <= max(earlier, len(after.numbers) / _LEAST_GROUPS, 2):
        return after
    warn(
        f"Rows are not grouped by {after.causes[-1]}, since one group would then have "
        f"{largest / len(after.numbers):.0%} of them. So a held-out row may share that with a "
        "training row. To choose which rows stay together, name a column in `group`."
    )
    return before


def _with_copies(groups: Groups, source: Source, unread: set[str], labelled: bool) -> Groups:
    table, n_rows = source.table, source.n_rows
    unread |= {*source.label_columns, *table.ids, source.id_column or ""}
    names = [name for name in table.names if name not in unread]
    labels = source.labels if labelled and source.labels is not None else np.zeros(n_rows, np.int8)
    held = labels[source.sampled(np.arange(n_rows))]
    if not names or not _has_repeats(keys := _row_keys(table, names) + pd.util.hash_array(held)):
        return groups
    if len(names) <= _MAX_COUNTED_COLUMNS:
        # A label mostly follows from the other cells, so it does not make a match less likely.
        columns = [held] * bool(held.max() > FEW) + [table.column(name).codes for name in names]
        shares = (np.bincount(codes + 1) / len(codes) for codes in columns)
        if len(pd.unique(keys)) * math.prod(own @ own for own in shares) > _MAX_CHANCE:
            return groups
    if source.is_large:
        keys = np.concatenate([_row_keys(chunk, names) for chunk in source.tables()])
        keys += pd.util.hash_array(labels)
    most = math.sqrt(n_rows)  # More equal rows are just a common case, such as all zeros.
    n_copies = n_rows - Groups.of_single_rows(n_rows).joined(COPIES, keys, most).count
    if n_copies >= _MANY_COPIES * n_rows:
        warn(
            f"{n_copies:,} of the {n_rows:,} rows repeat another row exactly. Copies stay on one "
            "side of every split, but each still counts. If they are there by mistake, remove them."
        )
    return _unless_too_large(groups, groups.joined(COPIES, keys, most))


def _unused_columns(
    source: Source, options: Columns, column_types: ColumnTypes | None
) -> dict[str, type[Unused]]:
    """The ids, dates and the like that a model would leave out."""
    table = source.table
    known = {*source.label_columns, *chosen_types(table, options, column_types or {})}
    names = [name for name in table.names if name not in known]
    if len(names) > _MAX_COUNTED_COLUMNS:  # A wide table's plain floats are not looked at.
        names = [name for name in names if name in table.given or Column(table, name).has_id_name]
    kinds = {column.name: first_type(column) for column in Column.each(table, names)}
    private = select(table, options.private, "`private`", source.label_columns)
    kinds |= {name: Private for name in private if Column(table, name).n_categories > FEW}
    return {name: kind for name, kind in kinds.items() if issubclass(kind, Unused)}


def _identifiers(source: Source, unused: dict[str, type[Unused]]) -> dict[str, float]:
    """The columns that identify something, each with the most rows that one value can tie."""
    # Among many different texts, a common one is a phrase such as "no comment".
    limits: dict[type[Unused], float] = dict.fromkeys((Id, Private), _MAX_ID_SHARE * source.n_rows)
    limits[UnusedText] = math.sqrt(source.n_rows)
    named = dict.fromkeys({source.id_column or ""} & source.table.positions.keys(), math.inf)
    return named | {n: limits[kind] for n, kind in unused.items() if kind in limits} | named


def _given_keys(source: Source, given: Any, columns: list[str]) -> tuple[str, np.ndarray]:
    if columns:
        keys = [_keys(as_text(table.merged(columns))) for table in source.tables()]
        return repr(columns[0]), np.concatenate(keys)
    given = np.ravel(given) if np.shape(given)[1:] == (1,) else given
    require(
        np.shape(given) == (source.n_rows,),
        f"`group` must name a column, or have one value for each of {source.n_rows:,} rows.",
    )
    if isinstance(given, pd.Series):
        given = labels_in_order(given, source.tables(), "group")
    return GIVEN, _keys(as_text(pd.Series(given)))


def _column_keys(tables: Iterable[Table], name: str) -> np.ndarray:
    return np.concatenate([_keys(table.as_text(name)) for table in tables])


def _keys(cells: pd.Categorical) -> np.ndarray:
    """A hash of each of the `cells`, however it is spelled, and 0 for a missing one."""
    words = np.array([category_key(word) for word in cells.categories], object)
    return np.append(pd.util.hash_array(words), np.uint64(0))[cells.codes]


def _row_keys(table: Table, names: Sequence[str]) -> np.ndarray:
    """A hash of each row's cells in the columns `names`."""
    factors = pd.util.hash_array(np.array(names, object)) | np.uint64(1)
    numbers, parts = table.matrix(names), []
    if sparse.issparse(numbers):
        sums = (pd.util.hash_array(numbers.data) * factors[numbers.indices]).cumsum()
        parts.append(np.diff(np.append(np.uint64(0), sums)[numbers.indptr]))
    else:
        for rows in chunks(len(table), len(names), CACHED_VALUES):
            cells = pd.util.hash_array(numbers[rows].ravel()).reshape(-1, len(names))
            parts.append(cells @ factors)
    keys = np.concatenate(parts)
    for name, factor in zip(names, factors, strict=True):
        if name in table.words:
            keys += _keys(table.text[name]) * factor
    return keys


def _has_repeats(keys: np.ndarray) -> bool:
    return not pd.Index(keys[keys != 0]).is_unique
