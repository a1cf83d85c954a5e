"""The rows as a model takes them: scaled once, and dense only a batch at a time if need be."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.utils.data import Dataset

from lightning_rbm.data.labels import UNLABELLED
from lightning_rbm.data.stored import STRETCH_BYTES, Compact, Held, ScratchFile, Stored
from lightning_rbm.schema.matrices import CACHED_VALUES, Matrix, chunks, fits_a_piece
from lightning_rbm.schema.scaler import Scaler, SparseValues, cell_tensor
from lightning_rbm.schema.schema import Schema, View
from lightning_rbm.schema.table import Table

# Up to this many visible values, a view's categories are spread once, not batch by batch.
_HELD_VALUES = 2**26


class Batch(NamedTuple):
    views: dict[str, Tensor]
    # (views, rows): whether the row has the view.
    present: Tensor
    # Small ids, each below the number of rows.
    blocks: Tensor
    # Positions among the classes, or UNLABELLED.
    labels: Tensor

    def tensors(self) -> list[Tensor]:
        return [*self.views.values(), self.present, self.blocks, self.labels]


class Draw(NamedTuple):
    """What a sampler asks for."""

    rows: Tensor
    blocks: Tensor


@dataclass(frozen=True, eq=False)
class RowSet(Dataset[Batch]):
    schema: Schema
    views: dict[str, Stored]
    present: Tensor
    labels: Tensor
    # The number of empty cells in each view.
    gaps: Counter[str]
    # For rows on disk: how many that follow each other are read as quickly as one.
    stretch: int | None = None

    @classmethod
    def in_memory(cls, schema: Schema, table: Table, labels: np.ndarray | None) -> "RowSet":
        views, gaps = {}, Counter[str]()
        present = torch.empty(len(schema.views), len(table), dtype=torch.bool)
        for view, cells, has in zip(
            schema.views, schema.cells(table).values(), present, strict=True
        ):
            gaps[view.name] = _note_gaps(view, cells, has)
            views[view.name] = _stored(view, cells)
        return cls(schema, views, present, _label_tensor(labels, len(table)), gaps)

    @classmethod
    def on_disk(
        cls, schema: Schema, tables: Iterable[Table], n_rows: int, labels: np.ndarray | None
    ) -> "RowSet":
        files = [ScratchFile(len(view.columns)) for view in schema.views]
        scalers, gaps = [Scaler(view) for view in schema.views], Counter[str]()
        present, start = torch.empty(len(files), n_rows, dtype=torch.bool), 0
        for table in tables:
            marks = present[:, start : (start := start + len(table))]
            parts = zip(
                schema.views, schema.cells(table).values(), scalers, files, marks, strict=True
            )
            for view, cells, scaler, file, has in parts:
                gaps[view.name] += _note_gaps(view, cells, has)
                file.extend(piece for _, piece in _compact_pieces(scaler, cells))
        views: dict[str, Stored] = {
            view.name: Compact(file, scaler)
            for view, file, scaler in zip(schema.views, files, scalers, strict=True)
        }
        stretch = max(1, STRETCH_BYTES // (4 * len(schema.columns)))
        return cls(schema, views, present, _label_tensor(labels, n_rows), gaps, stretch)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, draw: Draw) -> Batch:
        rows = draw.rows
        views = {name: stored.take(rows) for name, stored in self.views.items()}
        return Batch(
            views,
            self.present.index_select(1, rows),
            draw.blocks,
            self.labels.index_select(0, rows),
        )

    @property
    def is_sparse(self) -> bool:
        return any(isinstance(stored, SparseValues) for stored in self.views.values())

    def batch(self, rows: Tensor) -> Batch:
        return self[Draw(rows, torch.zeros_like(rows))]

    def pieces(self, rows: Tensor) -> Sequence[Tensor]:
        """These rows, in order, in pieces of bounded size."""
        # Narrow rows still have wide hidden layers.
        return [rows[piece] for piece in chunks(len(rows), max(self.schema.width, 1024))]

    def batches(self, rows: Tensor) -> Iterator[Batch]:
        return map(self.batch, self.pieces(rows))

    def as_sparse(self, rows: np.ndarray) -> SparseValues:
        """These rows' views side by side."""
        parts = [
            SparseValues(stored.changes[rows], stored.of_zeros)
            if isinstance(stored, SparseValues)
            else SparseValues.of(stored.take(torch.from_numpy(rows)))
            for stored in self.views.values()
        ]
        changes, of_zeros = zip(*parts, strict=True)
        return SparseValues(sparse.hstack(changes, format="csr"), torch.cat(of_zeros))

    def fit_on(self, gpu: torch.device) -> bool:
        size = 4 * len(self) * self.schema.width
        return not self.is_sparse and size <= torch.cuda.mem_get_info(gpu)[0] / 2

    def to(self, device: torch.device) -> "RowSet":
        views: dict[str, Stored] = {}
        for view in self.schema.views:
            values = torch.empty(len(self), view.width, device=device)
            for rows in self.pieces(torch.arange(len(self))):
                values[rows.to(device)] = self.views[view.name].take(rows).to(device)
            views[view.name] = Held(values)
        present, labels = self.present.to(device), self.labels.to(device)
        return replace(self, views=views, present=present, labels=labels, stretch=None)


def _stored(view: View, cells: Matrix) -> Stored:
    scaler, n_rows = Scaler(view), cells.shape[0]
    if sparse.issparse(cells) and not fits_a_piece(n_rows, view.width):
        return scaler.sparse(cells)
    values = torch.empty(cells.shape)
    for rows, piece in _compact_pieces(scaler, cells):
        values[rows] = piece
    if view.categories and n_rows * view.width > _HELD_VALUES:
        return Compact(values, scaler)
    return Held(scaler.spread(values))


def _compact_pieces(scaler: Scaler, cells: Matrix) -> Iterator[tuple[slice, Tensor]]:
    for rows in chunks(cells.shape[0], cells.shape[1], CACHED_VALUES):
        yield rows, scaler.compact(cell_tensor(cells[rows]))


def _note_gaps(view: View, cells: Matrix, present: Tensor) -> int:
    """Mark the rows that have the view, and count its gaps."""
    if sparse.issparse(cells):
        gaps = np.diff(np.append(0, np.isnan(cells.data).cumsum())[cells.indptr])
    else:
        gaps = np.count_nonzero(np.isnan(cells), axis=1)
    present[:] = torch.from_numpy(gaps < cells.shape[1]) | view.is_checklist
    return int(gaps.sum())


def _label_tensor(labels: np.ndarray | None, n_rows: int) -> Tensor:
    return torch.tensor(UNLABELLED).expand(n_rows) if labels is None else torch.from_numpy(labels)
