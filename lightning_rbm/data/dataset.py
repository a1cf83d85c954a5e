"""The rows as a model takes them: scaled once, and dense only a batch at a time if need be."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from scipy import sparse
from torch import Tensor
from torch.utils.data import Dataset

from lightning_rbm.data.storage import (
    PAGE_BYTES,
    CompactValues,
    DenseValues,
    MissingCells,
    RawValues,
    ScratchFile,
    StoredValues,
    less_baseline,
)
from lightning_rbm.io.matrices import (
    CACHED_VALUES,
    SPARSE_SAVING,
    Matrix,
    chunks,
    fits_in_chunk,
    is_mostly_zeros,
)
from lightning_rbm.io.table import Table
from lightning_rbm.nn.devices import float64_device
from lightning_rbm.nn.sparse import side_by_side
from lightning_rbm.schema.scaler import Scaler, input_tensor
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.targets import UNLABELLED
from lightning_rbm.schema.view import View

# Up to this many visible values, a view's categories are one-hot encoded once, not in each batch.
_MAX_DENSE_VALUES = 2**26


class Batch(NamedTuple):
    """What `training_step` and `loss_terms` receive.

    Attributes:
        views: For each view's name, its scaled visible values as (rows, units).
        mask: For each view's name, a boolean tensor of the same shape that is True where the value
            was observed. The models ignore the values elsewhere.
        present: A boolean tensor (views, rows) that tells which views each row has.
        blocks: Each row's block, numbered from 0. It is 0 for all rows in a model without blocks.
        labels: Each row's position among the classes, or -1 if it has no label. In a regression,
            each row's number, or NaN.
        n_blocks: A number above every value of `blocks`.
        weights: Each row's sample weight, if the table has any. Their mean over the table is 1.
        folds: Each row's fold, which is the member of a machine that holds it out, if any does.
    """

    views: dict[str, Tensor]
    mask: dict[str, Tensor]
    present: Tensor
    blocks: Tensor
    labels: Tensor
    n_blocks: int = 1
    weights: Tensor | None = None
    folds: Tensor | None = None

    def to(self, device: torch.device) -> "Batch":
        """The batch on a `device`. Numeric labels stay on the CPU if it has no float64."""
        labels = self.labels
        home = float64_device(device) if labels.dtype is torch.float64 else device
        views, mask, present, blocks, weights, folds = move_data_to_device(
            (self.views, self.mask, self.present, self.blocks, self.weights, self.folds), device
        )
        labels = move_data_to_device(labels, home)
        return Batch(views, mask, present, blocks, labels, self.n_blocks, weights, folds)

    def row_weights(self, dtype: torch.dtype) -> Tensor:
        """Each row's sample weight, in this `dtype`."""
        return (torch.ones_like(self.blocks) if self.weights is None else self.weights).to(dtype)


class BatchIndices(NamedTuple):
    """What a sampler yields: the rows of one batch, and the block of each."""

    rows: Tensor
    blocks: Tensor
    n_blocks: int = 1


@dataclass(frozen=True, eq=False)
class ScaledRows(Dataset[Batch]):
    """A table's scaled rows, as a Dataset whose items are whole batches."""

    schema: Schema
    views: dict[str, StoredValues]
    missing: dict[str, MissingCells]
    labels: Tensor
    # For rows on disk: how many consecutive rows are read as quickly as one.
    rows_per_page: int | None = None
    # Each row's sample weight, with a mean of 1.
    weights: Tensor | None = None
    # Each training row's fold, and -1 for a row that is never held out.
    folds: Tensor | None = None

    @classmethod
    def in_memory(cls, schema: Schema, table: Table, labels: np.ndarray | None) -> Self:
        """Scale a `table` by the `schema`. `labels` are positions among the classes."""
        views, missing = {}, {}
        for view, features in zip(schema.views, schema.encode(table).values(), strict=True):
            scaler = Scaler(view)
            missing[view.name] = MissingCells(view, scaler, len(table))
            missing[view.name].record(features)
            views[view.name] = _store(view, scaler, features)
        return cls(schema, views, missing, _label_tensor(labels, len(table)))

    @classmethod
    def on_disk(
        cls, schema: Schema, tables: Iterable[Table], n_rows: int, labels: np.ndarray | None
    ) -> Self:
        """The same for a table of `n_rows` that comes in chunks, into scratch files."""
        files = {v.name: ScratchFile(len(v.features)) for v in schema.views}
        scalers = {view.name: Scaler(view) for view in schema.views}
        missing = {v.name: MissingCells(v, scalers[v.name], n_rows) for v in schema.views}
        start = 0
        for table in tables:
            for name, features in schema.encode(table).items():
                missing[name].record(features, start)
                files[name].extend(part for _, part in _compact_chunks(scalers[name], features))
            start += len(table)
        views: dict[str, StoredValues] = {n: CompactValues(files[n], scalers[n]) for n in files}
        per_page = max(1, PAGE_BYTES // (4 * len(schema.features)))
        return cls(schema, views, missing, _label_tensor(labels, n_rows), per_page)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: BatchIndices) -> Batch:
        rows = indices.rows
        return Batch(
            views={name: values.take(rows) for name, values in self.views.items()},
            mask={name: cells.mask(rows) for name, cells in self.missing.items()},
            present=self.present.index_select(1, rows),
            blocks=indices.blocks,
            labels=self.labels.index_select(0, rows),
            n_blocks=indices.n_blocks,
            weights=self.weights_of(rows),
            folds=None if self.folds is None else self.folds[rows].long(),
        )

    @cached_property
    def present(self) -> Tensor:
        """Which views each row has, as (views, rows)."""
        return torch.from_numpy(np.stack([cells.present for cells in self.missing.values()]))

    @property
    def is_sparse(self) -> bool:
        """Whether any view is stored as a sparse matrix."""
        return any(isinstance(values, RawValues) for values in self.views.values())

    @property
    def has_gaps(self) -> bool:
        """Whether any cell is missing."""
        return any(cells.count for cells in self.missing.values())

    def weights_of(self, rows: Tensor | np.ndarray) -> Tensor | None:
        """The sample weights of these `rows`, or None if the table has none."""
        return None if self.weights is None else self.weights[rows]

    def batch(self, rows: Tensor) -> Batch:
        """These `rows` as one batch without blocks."""
        return self[BatchIndices(rows, torch.zeros_like(rows))]

    def chunks(self, rows: np.ndarray, *, stay_sparse: bool = False) -> Sequence[Tensor]:
        """Split `rows`, in order, into chunks whose activations take bounded memory.

        With `stay_sparse`, sparse rows are never made dense, so the chunks can be longer.
        """
        width = sum(
            view.width // (SPARSE_SAVING if stay_sparse and self._stays_sparse(view.name) else 1)
            for view in self.schema.views
        )
        width = max(width, 1024)  # Narrow rows still have wide hidden layers.
        return [torch.from_numpy(rows[chunk]) for chunk in chunks(len(rows), width)]

    def batches(self, rows: np.ndarray, *, stay_sparse: bool = False) -> Iterator[Batch]:
        """Yield the rows in order, as one batch for each of their `chunks`."""
        return map(self.batch, self.chunks(rows, stay_sparse=stay_sparse))

    def as_sparse(self, rows: np.ndarray) -> sparse.csr_array:
        """The views side by side as a sparse matrix, with the baseline row subtracted."""
        parts = [
            view.sparse_rows(rows) if isinstance(view, RawValues) else view.take(torch.tensor(rows))
            for view in self.views.values()
        ]
        return less_baseline(side_by_side(parts))

    def _stays_sparse(self, view: str) -> bool:
        """A missing value needs a dense mask, and a missing view is inferred."""
        values = self.views[view]
        is_sparse = isinstance(values, RawValues) and is_mostly_zeros(values.features)
        return is_sparse and not self.has_gaps


def _store(view: View, scaler: Scaler, features: Matrix) -> StoredValues:
    n_rows = features.shape[0]
    if sparse.issparse(features) and not fits_in_chunk(n_rows, view.width):
        return RawValues(features, scaler)
    values = torch.empty(features.shape, dtype=torch.float32)
    for rows, chunk in _compact_chunks(scaler, features):
        values[rows] = chunk
    if view.categories and n_rows * view.width > _MAX_DENSE_VALUES:
        return CompactValues(values, scaler)
    return DenseValues(scaler.expand(values))


def _compact_chunks(scaler: Scaler, features: Matrix) -> Iterator[tuple[slice, Tensor]]:
    for rows in chunks(features.shape[0], features.shape[1], CACHED_VALUES):
        yield rows, scaler.compact(input_tensor(features[rows]))


def _label_tensor(labels: np.ndarray | None, n_rows: int) -> Tensor:
    return torch.tensor(UNLABELLED).expand(n_rows) if labels is None else torch.from_numpy(labels)
