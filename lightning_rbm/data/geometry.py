"""Rows as points: how much each column and each view counts towards distance."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.utils.extmath import randomized_svd
from torch import Generator, Tensor

from lightning_rbm.data.dataset import Batch, RowSet
from lightning_rbm.schema.matrices import Matrix
from lightning_rbm.schema.scaler import SparseValues
from lightning_rbm.schema.schema import View

# From a batch to one matrix for each view.
Embedding = Callable[[Batch], list[Tensor]]

# A view with more values than this is searched in a random projection, which keeps distances.
_SEARCH_VALUES = 2**25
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


def visible_values(batch: Batch) -> list[Tensor]:
    return list(batch.views.values())


def search_points(
    row_set: RowSet, rows: Tensor, sample: Batch, seed: int, *, softened: bool, clustering: bool
) -> list[Tensor]:
    """Each view's visible values, with every flag and category given the range of a number.

    If `softened`, a change of either counts as only half that range. For `clustering`, one that
    says nothing of any other column counts for little: beside numbers, it splits a table more
    cleanly than the groups that several of them agree on.
    """
    generator, points = Generator().manual_seed(seed), []
    for view in row_set.schema.views:
        stored, weights = (
            row_set.views[view.name],
            _unit_weights(view, sample.views[view.name], softened),
        )
        if clustering:
            weights = weights * _company(view, sample.views[view.name])
        is_wide = view.width > _PROJECTED_WIDTH
        if is_wide and isinstance(stored, SparseValues):
            points.append(_main_directions(stored.changes[rows.numpy()] * weights.numpy(), seed))
            continue
        pieces = (stored.take(piece) * weights for piece in row_set.pieces(rows))
        if is_wide and len(rows) * view.width > _SEARCH_VALUES:
            projection = torch.randn(view.width, _PROJECTED_WIDTH, generator=generator)
            points.append(torch.cat([piece @ projection for piece in pieces]))
        else:
            points.append(torch.cat(list(pieces)))
    return points


def _main_directions(values: Matrix, seed: int) -> Tensor:
    """Sparse rows are nearly at right angles, and a random projection would drown their overlap."""
    values = values.tocsr()
    used = values[:, np.union1d(values.indices, [0])]
    left, strengths, _ = randomized_svd(used, _PROJECTED_WIDTH, n_iter=2, random_state=seed)
    points = torch.from_numpy(np.ascontiguousarray(left * strengths))
    # At their own lengths again, or the rows that lost most would be everyone's neighbours.
    return F.normalize(points) * torch.from_numpy(used.power(2).sum(1)).sqrt()[:, None]


def _unit_weights(view: View, values: Tensor, softened: bool) -> Tensor:
    steps = torch.tensor(view.flag_weights())
    ranges = (values.amax(0) - values.amin(0))[steps == 0]
    usual = float(ranges[ranges > 0].median()) if ranges.any() else 1.0
    return torch.where(steps == 0, 1.0, steps * usual / 2 if softened else usual)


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
