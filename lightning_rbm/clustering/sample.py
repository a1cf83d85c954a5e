"""The rows on which candidate clusterings are fitted, and the two measures that compare them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from lightning_rbm.clustering.graph_cut import PrototypeGraph
from lightning_rbm.io.matrices import random_rows
from lightning_rbm.neighbors.search import Space, exact_neighbours
from lightning_rbm.nn.gaussians import Gaussians

# Among more rows, even a cut through one cloud would separate few of them from their neighbours.
_LEAK_ROWS, _NEIGHBOURS = 2000, 10
# So many examples count as much as all the other rows of an average cluster.
_EXAMPLES_PER_CLUSTER = 10
# A mixture is fitted only with so many rows for each cluster, and so many clusters at most.
_LEAST_ROWS, _MAX_COMPONENTS = 3, 100


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows of a table, as their cells and as their embeddings.

    Attributes:
        points: The principal components of their cells.
        noise: The covariance that is added to each of the `points`.
        codes: Their embeddings.
        weights: Their sample weights, with a mean of about 1.
        examples: For a row that is an example, its cluster, and otherwise -1.
        n_prototypes: The size of their `graph`.
        seed: Seeds every random choice.
        suits_mixtures: As in `Subspace`.
        groups: Each row's group, if some belong together.
    """

    points: Tensor
    noise: Tensor
    codes: Tensor
    weights: Tensor
    examples: Tensor
    n_prototypes: int
    seed: int
    suits_mixtures: bool = True
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.points)

    def take(self, rows: np.ndarray, n_prototypes: int, seed: int) -> Self:
        """These `rows` alone, to be clustered afresh with `n_prototypes` and another `seed`."""
        taken = {n: getattr(self, n)[rows] for n in ("points", "codes", "weights", "examples")}
        return replace(self, **taken, n_prototypes=n_prototypes, seed=seed, groups=None)

    @cached_property
    def group_numbers(self) -> np.ndarray:
        """Each row's group, numbered from 0."""
        if self.groups is None:
            return np.arange(len(self))
        return np.unique(self.groups, return_inverse=True)[1]

    @cached_property
    def graph(self) -> PrototypeGraph:
        """A graph of points that cover the embeddings."""
        return PrototypeGraph(
            self.codes.double().numpy(), self._links, self.n_prototypes, self.seed
        )

    def fits_mixture(self, count: int) -> bool:
        """Whether a mixture of `count` components is worth fitting."""
        return self.suits_mixtures and 1 < count <= min(_MAX_COMPONENTS, len(self) // _LEAST_ROWS)

    @property
    def n_named(self) -> int:
        """How many clusters have examples. They come first."""
        return int(self.examples.max()) + 1

    def guidance(self, count: int) -> tuple[Tensor, Tensor]:
        """Each row's weight in fitting `count` clusters, and its log-prior for each of them.

        An example counts for many rows, and can only be in its own cluster.
        """
        is_example = self.examples >= 0
        weight = len(self) / max(_EXAMPLES_PER_CLUSTER * count, int(is_example.sum()))
        is_allowed = ~is_example[:, None] | (self.examples[:, None] == torch.arange(count))
        return self.weights.where(~is_example, max(1, weight)), is_allowed.float().log()

    def followed(self, clusters: Tensor) -> float:
        """The share of the examples that these `clusters` put in their own, or 1 without any."""
        hits = (clusters == self.examples)[self.examples >= 0]
        return float(hits.float().mean()) if len(hits) else 1.0

    def gaussians(self, clusters: Tensor, count: int, tied: bool = False) -> Gaussians:
        """A Gaussian for each of the `count` `clusters`, with one covariance if `tied`."""
        memberships = F.one_hot(clusters, count) * self.weights[:, None]
        return Gaussians.estimate(self.points, self.noise, memberships, tied)

    def likelihood(self, mixture: Gaussians) -> float:
        """The rows' mean log-density under a `mixture`."""
        return float(mixture.log_density(self.points) @ self.weights / self.weights.sum())

    def gain(self, clusters: Tensor, count: int) -> float:
        """The log-likelihood gain, in nats a row, of one Gaussian per cluster over a single one."""
        return self.likelihood(self.gaussians(clusters, count)) - self._likelihood_as_one

    @cached_property
    def _likelihood_as_one(self) -> float:
        return self.likelihood(self.gaussians(torch.zeros(len(self), dtype=torch.long), 1))

    def leak(self, clusters: Tensor) -> float:
        """The greatest share of a cluster's nearest neighbours that are in other `clusters`."""
        own, of_neighbour = clusters[torch.from_numpy(self._links)]
        outside = own.bincount((own != of_neighbour).float())
        return float((outside / own.bincount().clamp(min=1)).max())

    @cached_property
    def _links(self) -> np.ndarray:
        """Some rows and their nearest neighbours, as (2, pairs).

        The noise is added first, or every step of a flag or a rating would look like a gap.
        """
        rows = random_rows(len(self), _LEAK_ROWS, self.seed)
        points = self.points[rows]
        draws = torch.randn(points.shape, generator=Generator().manual_seed(self.seed))
        points = points + draws @ torch.linalg.cholesky(self.noise).T
        space = Space([points], torch.ones(1, len(points), dtype=torch.bool))
        near = exact_neighbours(space, max(1, min(_NEIGHBOURS, len(rows) - 1))).numpy()
        return np.stack([rows.repeat(near.shape[1]), rows[near].ravel()])
