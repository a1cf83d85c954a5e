"""Everything that the user pointed at: whole or, past a size, as a sample and a way to the rest."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lightning_rbm.errors import notices, require
from lightning_rbm.io.labels import Labels
from lightning_rbm.io.matrices import CACHED_VALUES, chunks
from lightning_rbm.io.reader import TableReader
from lightning_rbm.io.table import Table, concat_tables

# A Parquet file or an array of more cells than this is never held whole.
LARGE_CELLS = 2**26
SAMPLE_CELLS = 2**24
_MAX_TRACKED_VALUES = 512


@dataclass(frozen=True)
class Source:
    origin: TableReader
    n_rows: int
    # Every row or, of a large table, a sample. It has the label's column, so that positions count
    # the columns of the file.
    table: Table
    labels: Labels | None
    # The columns that hold the label, which no view may have.
    label_columns: tuple[str, ...]
    # Of a large table: a digest of all its cells.
    digest: str | None = None

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def is_large(self) -> bool:
        return self.digest is not None

    def tables(self) -> Iterator[Table]:
        """Every row, in order, read anew."""
        return (piece.table for piece in self.origin.chunks())

    def held(self, rows: np.ndarray) -> np.ndarray:
        """Where in `table` these rows are, for those of them that it holds."""
        if not self.is_large:
            return rows
        return np.flatnonzero(np.isin(np.asarray(self.table.row_numbers), rows, kind="table"))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the names, cells and labels, whatever file format held them."""
        spellings = _spellings(self.table)
        spellings += [list(self.labels.classes)] if self.labels else []
        digest = hashlib.sha256(json.dumps([self.table.names, spellings]).encode())
        _add_cells(digest, self.table)
        if self.labels:
            digest.update(self.labels.codes.data)
        digest.update((self.digest or "").encode())
        return digest.hexdigest()[:16]


def read_source(origin: TableReader) -> Source:
    if (n_cells := origin.known_cells()) > LARGE_CELLS:
        return _sampled(origin, SAMPLE_CELLS / n_cells)
    ((table, labels, label_columns),) = origin.chunks(whole=True)
    return Source(origin, len(table), table, _labels(origin, labels, len(table)), label_columns)


def _sampled(origin: TableReader, share: float) -> Source:
    n_rows, samples, labels = 0, [], []
    seen: dict[str, set[str]] = {}
    digest, generator = hashlib.sha256(), np.random.default_rng(0)
    for table, piece_labels, label_columns in origin.chunks():  # noqa: B007
        n_rows += len(table)
        digest.update(json.dumps(_spellings(table)).encode())
        _add_cells(digest, table)
        chosen = generator.random(len(table)) < share
        chosen[_rows_with_new_words(table, seen)] = True
        samples.append(table.take(np.flatnonzero(chosen)))
        labels += [] if piece_labels is None else [piece_labels.copy()]
    sample = concat_tables(samples)
    notices.info(
        "The table is read in pieces. Its columns' types and scaling are learnt from %s rows.",
        f"{len(sample):,}",
    )
    found = _labels(origin, pd.concat(labels, ignore_index=True) if labels else None, n_rows)
    return Source(origin, n_rows, sample, found, label_columns, digest.hexdigest())


def _rows_with_new_words(table: Table, seen: dict[str, set[str]]) -> list[int]:
    """So that the sample misses no rare category. `seen` has each column's words so far."""
    rows = []
    for name, words in table.text.items():
        known = seen.setdefault(name, set())
        if len(known) + len(words.categories) <= _MAX_TRACKED_VALUES:
            new = [word for word in words.categories if word not in known]
            rows += [int((words == word).argmax()) for word in new]
            known.update(new)
    return rows


def _spellings(table: Table) -> list[list[Any]]:
    return [words.categories.tolist() for words in table.text.values()]


def _add_cells(digest: Any, table: Table) -> None:
    numbers = table.numbers
    if sparse.issparse(numbers):
        arrays = [numbers.data, numbers.indices, numbers.indptr]
    else:
        arrays = [numbers[rows] for rows in chunks(len(table), len(table.names), CACHED_VALUES)]
    for array in [*arrays, *(words.codes for words in table.text.values())]:
        digest.update(np.ascontiguousarray(array).data)


def _labels(origin: TableReader, read: pd.Series | None, n_rows: int) -> Labels | None:
    values = origin.given_labels if read is None else read
    if values is None:
        return None
    require(np.ndim(values) == 1, "The labels should be one column.")
    require(len(values) == n_rows, f"There are {n_rows:,} rows but {len(values):,} labels.")
    return Labels.of(pd.Series(values))
