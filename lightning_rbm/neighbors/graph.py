"""The nearest-neighbour graph that blocks are drawn from."""

from functools import partial
from hashlib import sha256
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import eigh
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from lightning_rbm.io.matrices import random_rows
from lightning_rbm.neighbors.search import Space, nearest
from lightning_rbm.nn.processes import ALONE, Processes

# The metric is learnt on this many principal components, from at most this many rows.
_COMPONENTS = 128
_METRIC_ROWS = 10_000
_RIDGE = 0.3


class Graph(NamedTuple):
    """Neighbours among the distinct rows, since duplicates would fill each other's lists.

    Args:
        identity: For each row, the index of its distinct row.
        example: For each distinct row, the index of its first occurrence.
        copies: For each distinct row, how often it occurs.
        neighbours: For each distinct row, the indices of its neighbours among the distinct rows.
    """

    identity: Tensor
    example: Tensor
    copies: Tensor
    neighbours: Tensor

    def to(self, device: torch.device) -> "Graph":
        """Return the graph on `device`."""
        return Graph(*(part.to(device) for part in self))


def neighbour_graph(
    views: list[Tensor],
    present: Tensor,
    k: int,
    rounds: int,
    seed: int,
    processes: Processes = ALONE,
) -> Graph:
    """Find each row's `k` nearest by Euclidean distance, and `k` more by a learnt metric.

    The learnt neighbours more often share the row's class. The Euclidean ones keep the graph from
    falling apart into small components.

    Args:
        views: One (rows, units) tensor for each view, `balanced`.
        present: (views, rows), whether each row has each view.
        k: The number of neighbours by each metric.
        rounds: Rounds of metric learning. With 0, or if a row lacks a view, no metric is learnt.
        seed: Seeds the PCA and the approximate search.
        processes: Those that share the search.
    """
    distinct = processes.first(_unique_rows(torch.cat([*views, present.T], 1)))
    example, identity, copies = (torch.from_numpy(part).to(present.device) for part in distinct)
    if len(example) == 1:
        return Graph(identity, example, copies, example.new_zeros(1, 1))
    space = Space([view[example] for view in views], present[:, example])
    euclidean = processes.by_rows(partial(nearest, space, k, seed), space.indices)
    # One linear map cannot serve rows that have different views.
    if rounds == 0 or not present.all():
        return Graph(identity, example, copies, euclidean)
    sample = space.indices[random_rows(len(space), _METRIC_ROWS, seed)]
    points, learnt = _principal_components(space.points, sample, seed), euclidean[sample]
    # The next round reads only the sample's neighbours.
    for rows in [sample] * (rounds - 1) + [space.indices]:
        mapped = Space([points @ _learn_metric(points, sample, learnt)], present[:1, example])
        learnt = processes.by_rows(partial(nearest, mapped, k, seed), rows)
    return Graph(identity, example, copies, torch.cat([euclidean, learnt], 1))


def _unique_rows(points: Tensor) -> tuple[np.ndarray, ...]:
    # Adding 0.0 turns -0.0 into 0.0, so that equal rows have equal bytes.
    digests = np.array([sha256(row).digest() for row in (points + 0.0).cpu().numpy()])
    return np.unique(digests, return_index=True, return_inverse=True, return_counts=True)[1:]


def _principal_components(points: Tensor, sample: Tensor, seed: int) -> Tensor:
    points = points - points.mean(0)
    if points.shape[1] <= _COMPONENTS:
        return points
    rows = points[sample].cpu().numpy()
    components = randomized_svd(rows, _COMPONENTS, n_iter=2, random_state=seed)[2]
    return points @ torch.from_numpy(components).to(points).T


def _learn_metric(points: Tensor, sample: Tensor, near: Tensor) -> Tensor:
    """A linear map that whitens the differences between neighbours and shrinks noisy directions."""
    rows = points[sample].double()
    differences = (rows - points[column] for column in near.T)
    scatter = sum((d.T @ d for d in differences), start=rows.new_zeros(()))
    noise = (scatter / (2 * near.numel())).cpu().numpy()
    ridge = (_RIDGE * noise.trace() / len(noise) + 1e-12) * np.eye(len(noise))
    variance, directions = eigh((rows.T @ rows).cpu().numpy() / len(rows), noise + ridge)
    noise_share = (directions * (noise @ directions)).sum(0) / variance.clip(min=1e-9)
    return torch.from_numpy(directions * (1 - noise_share).clip(min=0.01)).to(points)
