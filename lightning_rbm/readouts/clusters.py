"""Clusters of the codes. Every method ends as prototypes, each assigned to a cluster."""

import math
import warnings
from typing import Literal, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_rbm.errors import require, whole_number
from lightning_rbm.nn.activations import Activations
from lightning_rbm.readouts.base import Readout
from lightning_rbm.readouts.graph_cut import PrototypeGraph

Method = Literal["graph", "kmeans", "spectral"]
# A number of clusters, or the least and the greatest to choose from.
Count = int | tuple[int, int] | Literal["auto"]

MAX_CLUSTERS = 1000
_MAX_AUTO_CLUSTERS = 30
_MAX_TRIED_COUNTS = 100
_N_PROTOTYPES = 500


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


class Clusters(Readout):
    """Assigns a row to the cluster of the prototype nearest to its code.

    Attributes:
        prototypes: Points in the space of the codes, as (prototypes, units).
        owners: Each prototype's cluster.
        temperature: The squared distance over which a cluster's probability falls by a factor of e.
        count_scores: After a fit that chose the number of clusters, the score of each number
            that was tried: the silhouette times (1 - normalised cut). It is not stored.
    """

    kind = "clusters"
    prototypes: Tensor
    owners: Tensor
    temperature: Tensor
    count_scores: dict[int, float] | None = None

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
        from sklearn.cluster import KMeans, SpectralClustering
        from sklearn.metrics.cluster import contingency_matrix

        codes = activations.codes.detach().cpu().double().numpy()
        scores: dict[int, float] = {}
        # scikit-learn warns of too few distinct rows, which the check for collapse reports better.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            if n_clusters == "auto":
                n_clusters = 2, min(_MAX_AUTO_CLUSTERS, max(2, math.isqrt(len(codes))))
                fallback = 1
            else:
                fallback = int(np.min(n_clusters))
            limit = max(_N_PROTOTYPES, 2 * int(np.max(n_clusters)))
            prototypes, nearest = _find_prototypes(codes, limit, seed)
            sizes = np.bincount(nearest).astype(float)
            if isinstance(n_clusters, tuple):
                if counts := range(n_clusters[0], min(n_clusters[1], len(sizes)) + 1):
                    scores = PrototypeGraph(prototypes, sizes, seed).score_counts(counts)
                n_clusters = max(scores, key=scores.__getitem__, default=fallback)

            count = min(n_clusters, len(sizes))
            if count in (1, len(sizes)):
                owners = np.arange(len(sizes)) % count
            elif method == "kmeans":
                prototypes = KMeans(count, n_init=10, random_state=seed).fit(codes).cluster_centers_
                owners = np.arange(count)
            elif method == "spectral":
                owners = SpectralClustering(
                    count,
                    affinity="nearest_neighbors",
                    n_neighbors=min(10, len(sizes) - 1),
                    random_state=seed,
                ).fit_predict(prototypes)
            elif components is not None and _are_clusters(components, count):
                owners = contingency_matrix(nearest, components).argmax(1)
            else:
                if inputs is None:
                    inputs = torch.cat([view[0] for view in activations.layers], 1)
                means = _input_means(torch.as_tensor(inputs).numpy(force=True), nearest)
                owners = PrototypeGraph(prototypes, sizes, seed).best_cut(count, means)

        clusters = owners[_nearest(codes, prototypes)]
        sizes = np.bincount(clusters, minlength=owners.max() + 1)
        rank = np.argsort(np.argsort(-sizes, kind="stable"))
        inertia = sum(codes[clusters == c].var(0).sum() * sizes[c] for c in np.flatnonzero(sizes))
        readout = cls(
            range(n_clusters),
            prototypes=torch.from_numpy(prototypes).float(),
            owners=torch.from_numpy(rank[owners]),
            temperature=torch.tensor(max(float(inertia) / len(codes), 1e-6)),
        )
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

    def columns(self, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        """Return the prediction alone: `probabilities` of clusters are not calibrated."""
        return {"prediction": self.predict(probabilities)}

    def _distances(self, codes: Tensor) -> Tensor:
        """Squared distances to the prototypes, less a constant for each row."""
        # In double precision, or rounding would let a row's cluster depend on its batch.
        codes, prototypes = codes.double(), self.prototypes.double()
        return torch.addmm(prototypes.square().sum(1), codes, prototypes.T, alpha=-2)


def _checked_number(count: int, least: int) -> int:
    count = whole_number("n_clusters", count, least)
    require(count <= MAX_CLUSTERS, f"`n_clusters` is {MAX_CLUSTERS} at most.")
    return count


def _nearest(codes: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    from sklearn.metrics import pairwise_distances_argmin

    return pairwise_distances_argmin(codes, prototypes)


def _find_prototypes(codes: np.ndarray, limit: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Points that cover the codes, and the nearest of them to each row."""
    from sklearn.cluster import KMeans

    prototypes = np.unique(codes.round(5), axis=0)
    if len(prototypes) > limit:
        kmeans = KMeans(limit, init="random", n_init=1, max_iter=5, random_state=seed)
        prototypes = kmeans.fit(prototypes).cluster_centers_
    used, nearest = np.unique(_nearest(codes, prototypes), return_inverse=True)
    return prototypes[used], nearest


def _are_clusters(components: np.ndarray, count: int) -> bool:
    """Whether there are `count` connected components, and none is just a few outliers."""
    sizes = np.unique(components, return_counts=True)[1]
    return len(sizes) == count and sizes.min() >= sizes.mean() / 4


def _input_means(inputs: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """The centred mean of each prototype's rows, in no more dimensions than prototypes."""
    members = sparse.csr_array((np.ones(len(nearest)), (nearest, np.arange(len(nearest)))))
    means = members @ inputs / members.sum(1)[:, None] - inputs.mean(0)
    return np.linalg.qr(means.T).R.T if means.shape[1] > len(means) else means
