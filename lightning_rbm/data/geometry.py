"""Collecting stored rows as points for the neighbour search."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from lightning_rbm.data.dataset import Batch, RowSet
from lightning_rbm.neighbors import distance
from lightning_rbm.neighbors.distance import balanced  # noqa: F401  # TRANSITIONAL
from lightning_rbm.schema.scaler import SparseValues

# From a batch to one matrix for each view.
Embedding = Callable[[Batch], list[Tensor]]


def gather(row_set: RowSet, rows: Tensor, embed: Embedding) -> list[Tensor]:
    """Apply `embed` to these rows in chunks, and return one matrix for each view."""
    chunks = [embed(batch) for batch in row_set.batches(rows)]
    return [torch.cat(view) for view in zip(*chunks, strict=True)]


def visible_values(batch: Batch) -> list[Tensor]:
    """The identity embedding."""
    return list(batch.views.values())


def search_points(
    row_set: RowSet, rows: Tensor, sample: Batch, seed: int, *, softened: bool, clustering: bool
) -> list[Tensor]:
    """Return each view's visible values for these rows, weighted by `distance_weights`."""
    generator, points = Generator().manual_seed(seed), []
    for view in row_set.schema.views:
        stored = row_set.views[view.name]
        weights = distance.distance_weights(
            view, sample.views[view.name], softened=softened, clustering=clustering
        )
        if view.width > distance.SEARCH_WIDTH and isinstance(stored, SparseValues):
            weighted = stored.changes[rows.numpy()] * weights.numpy()
            points.append(distance.sparse_points(weighted, seed))
        else:
            chunks = (stored.take(chunk) * weights for chunk in row_set.pieces(rows))
            points.append(distance.dense_points(chunks, len(rows), view.width, generator))
    return points
