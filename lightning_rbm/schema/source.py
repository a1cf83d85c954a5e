"""`Source`: a table that has been read, whole or, if it is large, as a sample."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lightning_rbm.errors import InputError, listing, notices, require, warn
from lightning_rbm.io.joins import labels_in_order
from lightning_rbm.io.matrices import CACHED_VALUES, chunks
from lightning_rbm.io.reader import TableReader, file_of
from lightning_rbm.io.selectors import Selector, id_name, select
from lightning_rbm.io.table import Table, concat_tables
from lightning_rbm.io.values import normalize_text
from lightning_rbm.schema.categories import MAX_CATEGORIES
from lightning_rbm.schema.targets import Classes
from lightning_rbm.schema.vocabulary import markers_to_keep

# A Parquet file or an array with more cells than this is never held whole, only a sample of it.
LARGE_CELLS = 2**26
SAMPLE_CELLS = 2**24

DEFAULT_VIEW = "all"
_FEATURE_NAMES = re.compile(
    r"(^|/)(gene|probe|feature|protein|otu|variable)s?(.?(id|name))?$", re.I
)
_USUAL_LABEL_NAMES = frozenset({"label", "class", "target"})


@dataclass(frozen=True)
class Source:
    """A table and its labels, as `read_source` returns them.

    Attributes:
        n_rows: The number of rows in the whole table.
        table: Every row or, of a large table, a sample. It includes the label's column, so that
            positions count the columns of the file.
        target: What the labels mean, or None if there are none.
        labels: Every row's label, as `target` encodes it.
        label_columns: The columns that hold the label, which no view may include.
        digest: For a large table, a hash of all its cells.
    """

    reader: TableReader
    n_rows: int
    table: Table
    target: Classes | None
    labels: np.ndarray | None
    label_columns: tuple[str, ...]
    digest: str | None = None

    @property
    def name(self) -> str:
        """What messages call the table."""
        return self.reader.name

    @property
    def is_large(self) -> bool:
        """Whether `table` is only a sample."""
        return self.digest is not None

    @property
    def id_column(self) -> str | None:
        """The name of the id column, if there is one."""
        given = self.reader.id_column
        return None if given is None else id_name(self.table, given)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the names, cells and labels that does not depend on the file format."""
        # Checkpoints store this value, so what is hashed must not change.
        categories = _categories(self.table) + ([list(self.target.classes)] if self.target else [])
        digest = hashlib.sha256(json.dumps([self.table.names, categories]).encode())
        _hash_cells(digest, self.table)
        if self.labels is not None:
            digest.update(self.labels.data)
        digest.update((self.digest or "").encode())
        return digest.hexdigest()[:16]

    def tables(self) -> Iterator[Table]:
        """Every row, in order: `table` itself, or a large file read again, a chunk at a time."""
        if not self.is_large:
            return iter([self.table])
        return (chunk.table for chunk in self.reader.chunks())

    def held(self, rows: np.ndarray) -> np.ndarray:
        """Map row numbers of the whole table to positions in the sample, dropping the others."""
        if not self.is_large:
            return rows
        return np.flatnonzero(np.isin(np.asarray(self.table.row_numbers), rows, kind="table"))

    def sampled(self, rows: np.ndarray) -> np.ndarray:
        """Return those row numbers of the whole table that are in the sample."""
        return np.asarray(self.table.row_numbers)[self.held(rows)] if self.is_large else rows

    def view_columns(
        self, ignore: Selector | None = None, text: Selector | None = None
    ) -> dict[str, list[str]]:
        """Return each view's column names, without the label, the id and those in `ignore`.

        Each column of free `text` is a view of its own, under its name.
        """
        table = self.table
        excluded = {*self.label_columns, *select(table, ignore, "`ignore`")}
        excluded |= {*table.ids, self.id_column or ""}
        selected = {
            view: table.parts[view]
            if file_of(selector)
            else select(table, selector, f"`views`, {view!r}", self.label_columns)
            for view, selector in self.reader.views.items()
        }
        views: dict[str, list[str]] = {}
        view_of: dict[str, str] = {}
        for view, names in (selected or table.parts or {DEFAULT_VIEW: table.names}).items():
            views[view] = [name for name in names if name not in excluded]
            require(bool(views[view]), f"The view {view!r} is left with no columns.")
            if shared := [name for name in views[view] if name in view_of]:
                raise InputError(
                    f"`views`: the views {view_of[shared[0]]!r} and {view!r} overlap in "
                    f"{listing(shared)}. A column can be in one view only."
                )
            view_of |= dict.fromkeys(views[view], view)

        free_text = select(table, text, "`text`", self.label_columns)
        views = _each_in_own_view(views, [name for name in free_text if name not in excluded])
        used = {name for names in views.values() for name in names}
        if unused := [name for name in table.names if name not in used and name not in excluded]:
            warn(
                f"Left out, being in no view: {listing(unused)}. Name them in `views` or `ignore`."
            )
        self._warn_of_likely_mistakes(used)
        return views

    def _warn_of_likely_mistakes(self, used: set[str]) -> None:
        table = self.table
        for name in (name for name in table.names if name in used and self.labels is None):
            if normalize_text(name) in _USUAL_LABEL_NAMES:
                warn(f"The model trains on {name!r}. If that is the label, name it in `label`.")
        for name in (names[0] for names in (table.names, *table.parts.values())):
            is_suspect = (
                name in used and _FEATURE_NAMES.search(name) and not table.options.transpose
            )
            if is_suspect and name in table.words and len(table.words[name].distinct) == len(table):
                warn(
                    f"Column {name!r} seems to name features, but each row is taken as a sample. "
                    "If the samples are the columns, give `transpose=True`."
                )


def read_source(reader: TableReader) -> Source:
    """Read the reader's table: whole or, past `LARGE_CELLS`, as a sample with all its labels."""
    if (n_cells := reader.known_cells()) > LARGE_CELLS:
        return _read_sample(reader, SAMPLE_CELLS / n_cells)
    ((table, labels, label_columns),) = reader.chunks(whole=True)
    if isinstance(given := reader.given_labels, pd.Series):
        labels = labels_in_order(given, iter([table]))
    return Source(
        reader, len(table), table, *_labels(reader, labels, table, len(table)), label_columns
    )


def _each_in_own_view(views: dict[str, list[str]], names: list[str]) -> dict[str, list[str]]:
    moved = [name for name in names if [name] not in views.values()]
    rest = {
        view: [name for name in columns if name not in moved] for view, columns in views.items()
    }
    rest = {view: columns for view, columns in rest.items() if columns}
    taken = [name for name in moved if name in rest]
    require(
        not taken, f"`text`: {listing(taken)} needs a view of that name. Rename the other view."
    )
    return rest | {name: [name] for name in moved}


def _read_sample(reader: TableReader, fraction: float) -> Source:
    n_rows, samples, labels = 0, [], []
    seen: dict[str, set[str]] = {}
    digest, generator = hashlib.sha256(), np.random.default_rng(0)
    for chunk in reader.chunks():
        table = chunk.table
        n_rows += len(table)
        digest.update(json.dumps(_categories(table)).encode())
        _hash_cells(digest, table)
        chosen = generator.random(len(table)) < fraction
        chosen[_rows_with_new_categories(table, seen)] = True
        samples.append(table.take(np.flatnonzero(chosen)))
        if chunk.labels is not None:
            labels.append(chunk.labels.copy())  # A view would keep the whole chunk in memory.
    sample = concat_tables(samples)
    notices.info(
        "The table is read in chunks. Its columns' types and scaling are learnt from %s rows.",
        f"{len(sample):,}",
    )
    every_label = pd.concat(labels, ignore_index=True) if labels else None
    if isinstance(given := reader.given_labels, pd.Series):
        every_label = labels_in_order(given, (chunk.table for chunk in reader.chunks()))
    found = _labels(reader, every_label, sample, n_rows)
    return Source(reader, n_rows, sample, *found, chunk.label_columns, digest.hexdigest())


def _rows_with_new_categories(table: Table, seen: dict[str, set[str]]) -> list[int]:
    """The first row of each category not yet in `seen`, so that the sample has every category."""
    rows = []
    for name, text in table.text.items():
        known = seen.setdefault(name, set())
        if len(known.union(text.categories)) <= MAX_CATEGORIES:
            firsts = pd.Series(text).dropna().drop_duplicates()
            rows += firsts.index[~firsts.isin(known)].tolist()
            known.update(firsts)
    return rows


def _categories(table: Table) -> list[list[Any]]:
    return [text.categories.tolist() for text in table.text.values()]


def _hash_cells(digest: Any, table: Table) -> None:
    numbers = table.numbers
    if sparse.issparse(numbers):
        arrays = [numbers.data, numbers.indices, numbers.indptr]
    else:
        arrays = [numbers[rows] for rows in chunks(len(table), len(table.names), CACHED_VALUES)]
    for array in [*arrays, *(text.codes for text in table.text.values())]:
        digest.update(np.ascontiguousarray(array).data)


def _labels(
    reader: TableReader, from_file: pd.Series | None, table: Table, n_rows: int
) -> tuple[Classes | None, np.ndarray | None]:
    values = reader.given_labels if from_file is None else from_file
    if values is None:
        return None, None
    require(np.ndim(values) == 1, "The labels should be one column.")
    require(len(values) == n_rows, f"There are {n_rows:,} rows but {len(values):,} labels.")
    cells = pd.Series(values)
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "if":
        return Classes.of_numbers(cells.to_numpy())
    target = Classes.fit(values, markers_to_keep(cells, table))
    return target, target.encode(values)
