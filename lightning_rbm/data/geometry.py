"""Rows as points: how much each column and each view counts towards distance."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from lightning_rbm.data.dataset import Batch, RowSet
from lightning_rbm.schema.schema import Schema, View

# From a batch to one matrix for each view.
Embedding = Callable[[Batch], list[Tensor]]

# A view with more values than this is searched in a random projection, which keeps distances.
_SEARCH_VALUES = 2**27
_PROJECTED_WIDTH = 256
# In a wider view no one flag can rule the distance. A correlation below this is no company.
_NARROW = 200
_SLIGHT = 0.15


def balanced(views: list[Tensor], present: Tensor) -> list[Tensor]:
    """Every view centred and with a total variance of 1, so that none wins by its width."""
    centred = [(v - v[has].mean(0)) * has[:, None] for v, has in zip(views, present, strict=True)]
    return [
        view / (view.square().sum() / has.sum()).sqrt().clamp(min=1e-12)
        for view, has in zip(centred, present, strict=True)
    ]


def gather(row_set: RowSet, rows: Tensor, embed: Embedding) -> list[Tensor]:
    pieces = [embed(batch) for batch in row_set.batches(rows)]
    return [torch.cat(view) for view in zip(*pieces, strict=True)]


def search_points(
    schema: Schema, sample: Batch, n_rows: int, softened: bool, seed: int
) -> Embedding:
    """The visible values, with every flag and category given the range of a number.

    If `softened`, a change of either counts as only half that range.
    """
    generator = Generator().manual_seed(seed)
    maps = {}
    for view in schema.views:
        maps[view.name] = weights = _unit_weights(view, sample.views[view.name], softened)
        if n_rows * view.width > _SEARCH_VALUES and view.width > _PROJECTED_WIDTH:
            projection = torch.randn(view.width, _PROJECTED_WIDTH, generator=generator)
            maps[view.name] = weights[:, None] * projection
    return lambda batch: [
        values * maps[name] if maps[name].ndim == 1 else values @ maps[name]
        for name, values in batch.views.items()
    ]


def _unit_weights(view: View, values: Tensor, softened: bool) -> Tensor:
    steps = torch.tensor(view.flag_weights())
    ranges = (values.amax(0) - values.amin(0))[steps == 0]
    usual = float(ranges[ranges > 0].median()) if ranges.any() else 1.0
    return torch.where(steps == 0, 1.0, steps * usual / 2 if softened else usual)


def without_lone_flags(schema: Schema, sample: Batch, embed: Embedding) -> Embedding:
    """The same, but a flag or category that says nothing of any other column counts for little.

    Beside numbers, it splits a table more cleanly than the groups that several of them agree on.
    """
    weights = [_company(view, sample.views[view.name]) for view in schema.views]
    return lambda batch: [
        points * weight if len(weight) == points.shape[1] else points
        for points, weight in zip(embed(batch), weights, strict=True)
    ]


def _company(view: View, values: Tensor) -> Tensor:
    """For each unit, from 0.2 to 1: how far its column's strongest correlation is beyond chance."""
    is_flag = torch.tensor(view.flag_weights()) > 0
    if view.width > _NARROW or is_flag.all() or not is_flag.any():
        return torch.ones(view.width)
    sizes = [1] * len(view.numbers) + [len(column.categories) for column in view.categories]
    column = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    same_column = column[:, None] == column
    by_unit = (values.T.corrcoef().nan_to_num().abs() * ~same_column).amax(1)
    chance = max(_SLIGHT, math.sqrt(2 * math.log(2 * view.width) / len(values)))
    weights = ((same_column * by_unit).amax(1) / chance - 1).clamp(0.2, 1)
    return weights.where(is_flag, 1.0)
