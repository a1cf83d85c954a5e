"""The distance between rows that the neighbourhood blocks follow."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from lightning_rbm.data.dataset import Batch, RowSet
from lightning_rbm.data.neighbours import Space
from lightning_rbm.schema.schema import Schema, View

# From a batch to one matrix for each view.
Embedding = Callable[[Batch], list[Tensor]]

# A view with more values than this is searched in a random projection, which keeps distances.
_SEARCH_VALUES = 2**27
_PROJECTED_WIDTH = 256


def gather(row_set: RowSet, rows: Tensor, embed: Embedding) -> list[Tensor]:
    pieces = [embed(batch) for batch in row_set.batches(rows)]
    return [torch.cat(view) for view in zip(*pieces, strict=True)]


def search_points(schema: Schema, sample: Batch, n_rows: int, seed: int) -> Embedding:
    """The visible values as they count towards distance."""
    generator = Generator().manual_seed(seed)
    maps = {}
    for view in schema.views:
        maps[view.name] = weights = _unit_weights(view, sample.views[view.name])
        if n_rows * view.width > _SEARCH_VALUES and view.width > _PROJECTED_WIDTH:
            projection = torch.randn(view.width, _PROJECTED_WIDTH, generator=generator)
            maps[view.name] = weights[:, None] * projection
    return lambda batch: [
        values * maps[name] if maps[name].ndim == 1 else values @ maps[name]
        for name, values in batch.views.items()
    ]


def joint_space(views: list[Tensor], present: Tensor) -> Space:
    """Every view with the same total variance, so that none wins by its width."""
    balanced = []
    for points, has in zip(views, present, strict=True):
        centred = points - points[has].mean(0)
        balanced.append(centred / centred[has].square().sum(1).mean().sqrt().clamp(min=1e-12))
    return Space(balanced, present)


def _unit_weights(view: View, values: Tensor) -> Tensor:
    """Weights that make a change of flag or category as long as the range of a number."""
    real = torch.zeros(view.width, dtype=torch.bool)
    real[: len(view.numbers)] = torch.tensor([c.unit != "bernoulli" for c in view.numbers])
    ranges = (values.amax(0) - values.amin(0))[real]
    usual = float(ranges[ranges > 0].median()) if ranges.any() else 1.0
    weights = torch.where(real, 1.0, usual)
    # A change of category moves two units.
    weights[len(view.numbers) :] *= 0.5**0.5
    return weights
