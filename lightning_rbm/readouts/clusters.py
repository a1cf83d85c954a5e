"""Clusters of the codes. Every method ends as prototypes, each assigned to a cluster."""

import math
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from lightning_rbm.errors import require, whole_number
from lightning_rbm.nn.activations import Activations
from lightning_rbm.readouts.base import Clustering
from lightning_rbm.readouts.prototypes import Method, Prototypes

# A number of clusters, or the least and the greatest to choose from.
Count = int | tuple[int, int] | Literal["auto"]

MAX_CLUSTERS = 1000
_MAX_AUTO_CLUSTERS = 30
_MAX_TRIED_COUNTS = 100


def checked_count(n_clusters: Count | list[int]) -> Count:
    """Check the argument `n_clusters`, and return it in plain types."""
    if isinstance(n_clusters, str):
        require(
            n_clusters == "auto",
            f"`n_clusters` must be a number, a range such as [3, 8], or auto, not {n_clusters!r}.",
        )
        return "auto"
    if not isinstance(n_clusters, list | tuple):
        return _checked_number(n_clusters, least=1)
    counts = [_checked_number(count, least=2) for count in n_clusters]
    require(
        len(counts) == 2 and 0 <= counts[1] - counts[0] < _MAX_TRIED_COUNTS,
        f"A range of `n_clusters` is its least and its greatest, as in [3, 8], and spans "
        f"{_MAX_TRIED_COUNTS} counts at most. {counts} is not.",
    )
    return counts[0], counts[1]


def tried_counts(n_clusters: Count, n_rows: int) -> range:
    """The numbers of clusters that `n_clusters` allows for a table of `n_rows`."""
    if n_clusters == "auto":
        return range(2, 1 + min(_MAX_AUTO_CLUSTERS, max(2, math.isqrt(n_rows))))
    return range(np.min(n_clusters), 1 + np.max(n_clusters))


class Clusters(Clustering):
    """Assigns a row to the cluster of the prototype nearest to its code.

    Attributes:
        prototypes: Points in the space of the codes, as (prototypes, units).
        owners: Each prototype's cluster.
        temperature: The squared distance over which a cluster's probability falls by a factor of e.
    """

    kind = "clusters"
    prototypes: Tensor
    owners: Tensor
    temperature: Tensor

    @classmethod
    def fit(
        cls,
        activations: Activations,
        n_clusters: Count = "auto",
        *,
        method: Method = "graph",
        inputs: Tensor | np.ndarray | None = None,
        components: np.ndarray | None = None,
        seed: int = 0,
    ) -> Self:
        """Cluster the codes, and number the clusters from the largest down.

        Args:
            activations: Of the training rows.
            n_clusters: How many clusters to find, a range to choose from, or "auto" for 2 to 30.
            method: "graph" cuts a graph of prototypes; "kmeans" and "spectral" are scikit-learn's.
            inputs: For "graph": the rows' scaled columns, which decide between cuts that are about
                equally good. By default, the visible layers.
            components: For "graph": each row's connected component in the neighbour graph. If there
                are `n_clusters` of them, of comparable size, they are the clusters.
            seed: Seeds k-means and the spectral embedding.
        """
        counts = tried_counts(n_clusters, len(activations.codes))
        if inputs is None:
            inputs = torch.cat([view[0] for view in activations.layers], 1)
        prototypes = Prototypes(activations.codes, inputs, components, max(counts), seed)
        scores = {} if isinstance(n_clusters, int) else prototypes.score_counts(counts)
        fallback = 1 if n_clusters == "auto" else min(counts)
        count = max(scores, key=scores.__getitem__, default=fallback)
        readout = cls(range(count), **prototypes.partition(count, method).tensors)
        readout.count_scores = scores
        return readout

    def forward(self, activations: Activations) -> Tensor:
        """Return a softmax of the distances from `activations` to each cluster's prototypes."""
        distances = self._distances(activations.codes)
        nearest = distances.new_full((distances.shape[0], len(self.classes)), torch.inf)
        nearest = nearest.scatter_reduce(1, self.owners.expand_as(distances), distances, "amin")
        return (-nearest / self.temperature).softmax(1)

    def assign(self, codes: Tensor) -> Tensor:
        """Return the cluster of each row of `codes`, on the CPU. Quicker than `forward`."""
        chunks = codes.to(self.prototypes.device).split(512)
        return torch.cat([self.owners[self._distances(c).min(1).indices] for c in chunks]).cpu()

    def _reorder(self, order: Tensor) -> None:
        self.owners = order.argsort().to(self.owners)[self.owners]

    def _distances(self, codes: Tensor) -> Tensor:
        """Squared distances to the prototypes, less a constant for each row."""
        # In double precision, or rounding would let a row's cluster depend on its batch.
        codes, prototypes = codes.double(), self.prototypes.double()
        return torch.addmm(prototypes.square().sum(1), codes, prototypes.T, alpha=-2)


def _checked_number(count: int, least: int) -> int:
    count = whole_number("n_clusters", count, least)
    require(count <= MAX_CLUSTERS, f"`n_clusters` is {MAX_CLUSTERS} at most.")
    return count
