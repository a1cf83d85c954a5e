"""The rows as a model takes them: whole batches, scaled on demand."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.utils.data import Dataset

from lightning_rbm.schema.scaler import Scaler, cell_tensor, chunks
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.table import Matrix, dense

# A view with no more visible values than this is scaled once, not batch by batch.
_KEPT_VALUES = 2**27


class Batch(NamedTuple):
    views: dict[str, Tensor]
    # (views, rows): whether the row has the view.
    present: Tensor
    # Small ids, each below the number of rows.
    blocks: Tensor
    # Positions among the classes, or UNLABELLED.
    labels: Tensor


class Draw(NamedTuple):
    """What a sampler asks for."""

    rows: Tensor
    blocks: Tensor


class RowSet(Dataset[Batch]):
    def __init__(self, schema: Schema, cells: Mapping[str, Matrix], labels: np.ndarray) -> None:
        self.schema = schema
        self.labels = torch.from_numpy(labels)
        self._cells = cells
        self._scalers = {view.name: Scaler(view) for view in schema.views}
        self._kept: dict[str, Tensor] = {}
        self.present = torch.empty(len(schema.views), len(labels), dtype=torch.bool)
        for view, present in zip(schema.views, self.present, strict=True):
            if keep := len(labels) * view.width <= _KEPT_VALUES:
                self._kept[view.name] = torch.empty(len(labels), view.width)
            for rows in chunks(len(labels), view.width):
                values, present[rows] = self._scalers[view.name](
                    cell_tensor(cells[view.name][rows])
                )
                if keep:
                    self._kept[view.name][rows] = values

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, draw: Draw) -> Batch:
        views = {name: self._visible(name, draw.rows) for name in self._scalers}
        return Batch(views, self.present[:, draw.rows], draw.blocks, self.labels[draw.rows])

    def cells(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {view: dense(cells[rows]) for view, cells in self._cells.items()}

    def gaps(self, view: str) -> int:
        cells = self._cells[view]
        return int(np.isnan(cells.data if sparse.issparse(cells) else cells).sum())

    def batch(self, rows: Tensor) -> Batch:
        return self[Draw(rows, torch.zeros_like(rows))]

    def batches(self, rows: Tensor) -> Iterator[Batch]:
        """These rows, in order, in pieces of bounded size."""
        width = self.schema.width
        return (self.batch(rows[piece]) for piece in chunks(len(rows), width))

    def _visible(self, view: str, rows: Tensor) -> Tensor:
        if view in self._kept:
            return self._kept[view].index_select(0, rows)
        return self._scalers[view](cell_tensor(self._cells[view][rows.numpy()]))[0]
