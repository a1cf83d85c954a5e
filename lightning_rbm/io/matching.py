"""Which rows of several tables describe the same sample: by their ids, or by position."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse

from lightning_rbm.errors import InputError, listing, notices, require, warn
from lightning_rbm.io.matrices import dense
from lightning_rbm.io.table import Table
from lightning_rbm.io.values import EXACT_BELOW, category_key

# Tables by their views' names. The main table is under `PATH`, and the labels are under `LABEL`.
Tables = Mapping[str, Table]
PATH, LABEL = "`path`", "`label`"

# If less than this share of the smaller table matches, the ids are taken to be wrong.
_LEAST_SHARE = 0.1
# If views share more columns than this, such as genes, only the likely ids are compared.
_MAX_COMPARED = 20
_KEY_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^(sample|subject|patient|barcode|key)$)|[a-z](Id|ID)$"
)


def title(key: str) -> str:
    """Return what messages call the table under this `key`."""
    return key if key in (PATH, LABEL) else repr(key)


def id_columns(tables: Tables, name: str) -> dict[str, str]:
    """Find the id column, given by `name` or position, in each of the `tables` that has one."""
    first = next(iter(tables.values()))
    if name.isdecimal() and not first.find(name) and 0 < int(name) <= len(first.names):
        name = first.names[int(name) - 1]
    # In a table without a header, any column has a position for its name.
    trusted = [key for key, table in tables.items() if table.has_header or table is first]
    found = {key: column for key in trusted if (column := tables[key].find(name))}
    for key, table in tables.items():
        # A table with features in rows has no cell for the id's name.
        column = table.names[0]
        if key not in found and table.options.transpose and table.has_header:
            found[key] = column
    if not found:
        return {}
    ids = ids_of(*next((tables[key], column) for key, column in found.items()))
    for key, table in tables.items():
        # R's row names have no name either, and the same ids may go by another.
        for column in () if key in found else _possible_ids(table, name):
            if len(table.names) > 1 and _overlap(ids, ids_of(table, column)) > 0.5:
                found.setdefault(key, column)
    return {key: found[key] for key in tables if key in found}


def ids_of(table: Table, column: str) -> pd.Index:
    """Return the ids in a `column` of the `table`, as text."""
    table.require_exact(column)
    return pd.Index(table.as_text(column, keep=["NA"]), dtype="string")


def are_in_one_order(ids: Mapping[str, pd.Index]) -> bool:
    """Whether all tables have the same `ids` in the same order, so that position matches them."""
    first, *others = ids.values()
    return all(map(first.equals, others))


def align(tables: Tables, ids: Mapping[str, pd.Index], on: str) -> tuple[Tables, pd.Index]:
    """Put the tables' rows in the same order of ids, and return the tables and those ids.

    The first table sets the order, and ids that only later views have come last. A table without
    ids is assumed to follow the first one. `on` names the join key in messages.
    """
    for key, own in ids.items():
        _require_one_row_each(tables[key], own, title(key))
    keys = _comparable({key: own.dropna() for key, own in ids.items()})
    first, *others = (own for key, own in keys.items() if key != LABEL or len(keys) == 1)
    everyone = first.append(others).unique()
    _report_matches(keys, everyone, on)

    aligned, leader = {}, next(iter(ids))
    for key, table in tables.items():
        own = key if key in ids else leader
        require(
            len(table) == len(ids[own]),
            f"{title(key)} has no ids, so it needs the rows of {title(own)} in the same order. It "
            f"has {len(table):,} rows, and not {len(ids[own]):,}.",
        )
        rows = np.append(np.flatnonzero(ids[own].notna()), -1)
        aligned[key] = _take_or_blank(table, rows[keys[own].get_indexer(everyone)])
    return aligned, everyone


def require_one_order(tables: Tables) -> None:
    """Refuse `tables` that are about to be joined by position, if their ids say otherwise."""
    for (key, table), (other_key, other) in combinations(tables.items(), 2):
        if table.arrays or other.arrays:
            continue
        shared = [name for name in table.names if other.find(name)] if table.has_header else []
        if len(shared) > _MAX_COMPARED:
            shared = [name for name in shared if name in table.words or _KEY_NAME.search(name)]
        pairs = [(name, other.find(name)) for name in shared]
        for column, twin in dict.fromkeys([*pairs, (table.names[0], other.names[0])]):
            if twin and (row := _first_mismatch(table, column, other, twin)) is not None:
                raise InputError(
                    f"{title(key)} and {title(other_key)} do not list their rows in the same "
                    f"order: row {table.row_name(row)} is {table.as_text(column)[row]!r} in one "
                    f"and {other.as_text(twin)[row]!r} in the other. To join them on that column, "
                    f"give `id={column!r}`."
                )


def _possible_ids(table: Table, name: str) -> list[str]:
    """Columns of text, and a first column of distinct numbers that does not just count the rows."""
    if table.arrays:
        return []
    first = table.find(name) or table.names[0]
    numbers = pd.Series(dense(table.matrix([first]))[:, 0]).dropna()
    is_counter = first != name and (numbers.diff()[1:] == 1).all()
    is_possible = numbers.is_unique and not is_counter and (numbers.abs() < EXACT_BELOW).all()
    return [first] * bool(is_possible) + list(table.words)[:_MAX_COMPARED]


def _first_mismatch(table: Table, column: str, other: Table, twin: str) -> int | None:
    """The first row in which two columns differ, if they seem to hold ids of the same samples."""
    is_shared = table.has_header and other.find(column) == twin
    is_text = column in table.words and twin in other.words
    is_named = is_shared and bool(_KEY_NAME.search(column))
    is_numeric = is_shared and column not in table.words
    is_whole = is_numeric and all(map(float.is_integer, table.column(column).categories))
    if not (is_named or is_text or is_whole):
        return None
    one, two = (pd.Index(t.as_text(c), dtype="string") for t, c in ((table, column), (other, twin)))
    n_rows = min(len(one), len(two))
    if min(one.nunique() / len(one), two.nunique() / len(two)) < (0.5 if is_named else 0.95):
        return None
    if not is_named and (n_rows < 10 or _overlap(one, two) < 0.5):
        return None
    rows = np.flatnonzero((one.array[:n_rows] != two.array[:n_rows]).fillna(False)).tolist()
    return next((i for i in rows if category_key(one[i]) != category_key(two[i])), None)


def _overlap(one: pd.Index, other: pd.Index) -> float:
    """The share of the shorter list's ids that the other has too."""
    one, other = one.dropna(), other.dropna()
    return len(one.unique().intersection(other)) / max(1, min(len(one), len(other)))


def _require_one_row_each(table: Table, ids: pd.Index, name: str) -> None:
    for row in np.flatnonzero(ids.isna()).tolist():
        is_blank = all(pd.isna(table.as_given(column)[row]) for column in table.names)
        require(is_blank, f"Row {table.row_name(row)} of {name} has no id and cannot be joined.")
    if len(repeated := ids[ids.duplicated()].dropna().unique()):
        raise InputError(
            f"{name} has more than one row for {listing(repeated)}, so it cannot be joined. Keep "
            "one row for each id."
        )


def _comparable(ids: Mapping[str, pd.Index]) -> Mapping[str, pd.Index]:
    """Return the ids unchanged, or normalised (S1 as s1, 007 as 7) if that matches more rows."""

    def count(keys: Mapping[str, pd.Index]) -> int:
        return len(set().union(*(own.tolist() for own in keys.values())))

    exact = count(ids)
    if exact == max(map(len, ids.values())) or any(own.dtype != "string" for own in ids.values()):
        return ids
    loose = {key: own.map(category_key) for key, own in ids.items()}
    is_better = all(own.is_unique for own in loose.values()) and count(loose) < exact
    return loose if is_better else ids


def _report_matches(ids: Mapping[str, pd.Index], everyone: pd.Index, on: str) -> None:
    for key, own in ids.items():
        first, *rest = (keys for other, keys in ids.items() if other != key)
        if _overlap(own, others := first.append(rest).unique()) < _LEAST_SHARE:
            raise InputError(
                f"Joined on {on}, only {own.isin(others).sum():,} of the {len(own):,} rows of "
                f"{title(key)} have a match. It has {listing(own[:3])}, but the rest have "
                f"{listing(others[:3])}."
            )
    found = {key: int(own.isin(everyone).sum()) for key, own in ids.items()}
    problems = [
        f"{title(key)} has {n:,} of them, and the other {len(everyone) - n:,} "
        + ("are unlabelled" if key == LABEL else "lack that view")
        for key, n in found.items()
        if n < len(everyone)
    ]
    if LABEL in ids and (unused := len(ids[LABEL]) - found[LABEL]):
        problems.append(f"{unused:,} labels match no row and are left out")
    if problems:
        warn(f"Joined on {on}, there are {len(everyone):,} rows: {'; '.join(problems)}.")
    else:
        notices.info(f"Joined on {on}, all {len(everyone):,} rows match.")


def _take_or_blank(table: Table, rows: np.ndarray) -> Table:
    """The `rows` of a table, with a row of missing values for each -1."""
    if (rows >= 0).all():
        return replace(table.take(rows), row_numbers=None)
    blank = np.full((1, len(table.names)), np.nan)
    if sparse.issparse(table.numbers):
        numbers = sparse.vstack([table.numbers, sparse.csr_array(blank)], format="csr")
    else:
        numbers = np.vstack([table.numbers, blank])
    # Integers stay integers beside a blank: as floats, long ones would be rounded.
    whole = {
        n: pd.Series(v).convert_dtypes().array
        for n, v in table.given.items()
        if v.dtype.kind in "iub"
    }
    given = {**table.given, **whole}
    return replace(
        table,
        numbers=numbers[rows],
        words={n: replace(w, codes=np.append(w.codes, -1)[rows]) for n, w in table.words.items()},
        given={name: values.take(rows, allow_fill=True) for name, values in given.items()},
        row_numbers=None,
    )
