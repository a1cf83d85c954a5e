"""The distance between rows that the neighbourhood blocks follow."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import eigh
from sklearn.utils.extmath import randomized_svd
from torch import Generator, Tensor

from lightning_rbm.data.dataset import Batch, RowSet
from lightning_rbm.data.neighbours import Space, nearest
from lightning_rbm.schema.schema import Schema, View

# From a batch to one matrix for each view.
Embedding = Callable[[Batch], list[Tensor]]

# A view with more values than this is searched in a random projection, which keeps distances.
_SEARCH_VALUES = 2**27
_PROJECTED_WIDTH = 256
# The distance is learnt among this many principal components, from this many rows at most.
_COMPONENTS = 128
_LEARNING_ROWS = 20_000
_RIDGE = 0.3
# In a wider view no one flag can rule the distance. A correlation below this is no company.
_NARROW = 200
_SLIGHT = 0.15


class Graph(NamedTuple):
    """Neighbours among the distinct rows: copies of a row would fill each other's lists."""

    # For each row, which distinct row it is.
    identity: Tensor
    # For each distinct row: one row that it stands for, how many, and its neighbours.
    example: Tensor
    copies: Tensor
    neighbours: Tensor


def neighbour_graph(views: list[Tensor], present: Tensor, k: int, rounds: int, seed: int) -> Graph:
    """Each row's `k` nearest by plain distance and, after `rounds` of learning, `k` more.

    The learnt lists are purer; the plain ones keep them from breaking into islands.
    """
    views = balanced(views, present)
    example, identity, copies = _distinct(torch.cat([*views, present.T], 1))
    if len(example) == 1:
        return Graph(identity, example, copies, torch.zeros(1, 1, dtype=torch.long))
    space = Space([view[example] for view in views], present[:, example])
    plain = learnt = nearest(space, k, seed)
    # One linear map cannot serve rows that have different views.
    if rounds == 0 or not present.all():
        return Graph(identity, example, copies, plain)
    points = _principal_components(space.points, seed)
    for _ in range(rounds):
        mapped = points @ _agreed_directions(points, learnt)
        learnt = nearest(Space([mapped], present[:1, example]), k, seed)
    return Graph(identity, example, copies, torch.cat([plain, learnt], 1))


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


def _distinct(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    as_bytes = (points + 0.0).numpy().view(f"V{4 * points.shape[1]}")[:, 0]
    found = np.unique(as_bytes, return_index=True, return_inverse=True, return_counts=True)
    example, identity, copies = (torch.from_numpy(part) for part in found[1:])
    return example, identity, copies


def _principal_components(points: Tensor, seed: int) -> Tensor:
    points = points - points.mean(0)
    if points.shape[1] <= _COMPONENTS:
        return points
    sample = points[:: 1 + len(points) // _LEARNING_ROWS].numpy()
    return points @ torch.from_numpy(randomized_svd(sample, _COMPONENTS, random_state=seed)[2]).T


def _agreed_directions(points: Tensor, neighbours: Tensor) -> Tensor:
    """Whiten the differences between neighbours, and shrink directions that hold little else."""
    sample = slice(None, None, 1 + len(points) // _LEARNING_ROWS)
    rows, near = points[sample].double(), neighbours[sample]
    gaps = (rows - points[column] for column in near.T)
    noise = (sum(gap.T @ gap for gap in gaps) / (2 * near.numel())).numpy()  # type: ignore[union-attr]
    ridge = (_RIDGE * noise.trace() / len(noise) + 1e-12) * np.eye(len(noise))
    variance, directions = eigh((rows.T @ rows).numpy() / len(rows), noise + ridge)
    noise_share = (directions * (noise @ directions)).sum(0) / variance.clip(min=1e-9)
    return torch.from_numpy(directions * (1 - noise_share).clip(min=0.01)).float()
