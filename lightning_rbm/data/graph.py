"""The neighbour graph that blocks are drawn from."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.linalg import eigh
from scipy.sparse.csgraph import connected_components
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from lightning_rbm.data.geometry import balanced
from lightning_rbm.data.neighbours import Space, nearest

# The distance is learnt among this many principal components, from this many rows at most.
_COMPONENTS = 128
_LEARNING_ROWS = 20_000
_RIDGE = 0.3


class Graph(NamedTuple):
    """Neighbours among the distinct rows: copies of a row would fill each other's lists."""

    # For each row, which distinct row it is.
    identity: Tensor
    # For each distinct row: one row that it stands for, how many, and its neighbours.
    example: Tensor
    copies: Tensor
    neighbours: Tensor

    def to(self, device: torch.device) -> "Graph":
        return Graph(*(part.to(device) for part in self))

    def islands(self) -> np.ndarray:
        """For each row, which connected part of the graph it is in."""
        n_rows, k = self.neighbours.shape
        ends = np.arange(n_rows).repeat(k), self.neighbours.flatten().cpu().numpy()
        links = sparse.coo_array((np.ones(n_rows * k, dtype=bool), ends), shape=(n_rows, n_rows))
        return connected_components(links, directed=False)[1][self.identity.cpu().numpy()]


def neighbour_graph(views: list[Tensor], present: Tensor, k: int, rounds: int, seed: int) -> Graph:
    """Each row's `k` nearest by plain distance and, after `rounds` of learning, `k` more.

    The learnt lists are purer; the plain ones keep them from breaking into islands.
    """
    views = balanced(views, present)
    example, identity, copies = _distinct(torch.cat([*views, present.T], 1))
    if len(example) == 1:
        return Graph(identity, example, copies, example.new_zeros(1, 1))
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


def _distinct(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    as_bytes = (points + 0.0).cpu().numpy().view(f"V{4 * points.shape[1]}")[:, 0]
    found = np.unique(as_bytes, return_index=True, return_inverse=True, return_counts=True)
    example, identity, copies = (torch.from_numpy(part).to(points.device) for part in found[1:])
    return example, identity, copies


def _principal_components(points: Tensor, seed: int) -> Tensor:
    points = points - points.mean(0)
    if points.shape[1] <= _COMPONENTS:
        return points
    sample = points[:: 1 + len(points) // _LEARNING_ROWS].cpu().numpy()
    components = randomized_svd(sample, _COMPONENTS, random_state=seed)[2]
    return points @ torch.from_numpy(components).to(points).T


def _agreed_directions(points: Tensor, neighbours: Tensor) -> Tensor:
    """Whiten the differences between neighbours, and shrink directions that hold little else."""
    sample = slice(None, None, 1 + len(points) // _LEARNING_ROWS)
    rows, near = points[sample].double(), neighbours[sample]
    gaps = (rows - points[column] for column in near.T)
    noise = (sum(gap.T @ gap for gap in gaps) / (2 * near.numel())).cpu().numpy()  # type: ignore[union-attr]
    ridge = (_RIDGE * noise.trace() / len(noise) + 1e-12) * np.eye(len(noise))
    variance, directions = eigh((rows.T @ rows).cpu().numpy() / len(rows), noise + ridge)
    noise_share = (directions * (noise @ directions)).sum(0) / variance.clip(min=1e-9)
    return torch.from_numpy(directions * (1 - noise_share).clip(min=0.01)).to(points)
