"""Points that cover the codes, and the ways to partition them."""

import warnings
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_rbm.readouts.graph_cut import PrototypeGraph

Method = Literal["graph", "kmeans", "spectral"]

_N_PROTOTYPES = 500


class Partition(NamedTuple):
    """Each row's cluster, and the `tensors` of the `Clusters` that assign rows so."""

    clusters: np.ndarray
    tensors: dict[str, Tensor]


class Prototypes:
    """A summary of some rows' codes, which can be cut into any number of clusters.

    Args:
        codes: (rows, units).
        inputs: The rows' scaled columns, which decide between cuts that are about equally good.
        components: Each row's connected component in the neighbour graph, if that is known.
        most: The greatest number of clusters that will be asked for.
        seed: Seeds k-means and the spectral embedding.
        limit: The number of prototypes, unless `most` calls for more.
    """

    def __init__(
        self,
        codes: Tensor,
        inputs: Tensor | np.ndarray,
        components: np.ndarray | None,
        most: int,
        seed: int,
        limit: int = _N_PROTOTYPES,
    ) -> None:
        self._codes = codes.detach().cpu().double().numpy()
        self._inputs, self._components, self._seed = inputs, components, seed
        self._partitions: dict[tuple[int, Method], Partition] = {}
        self._points, self._nearest = _find_prototypes(self._codes, max(limit, 2 * most), seed)

    def __len__(self) -> int:
        return len(self._points)

    def score_counts(self, counts: range) -> dict[int, float]:
        """Return silhouette * (1 - normalised cut) for those of the `counts` that are possible."""
        possible = range(counts.start, min(counts.stop, len(self) + 1))
        with few_distinct_rows():
            return self._graph.score_counts(possible) if possible else {}

    def partition(self, count: int, method: Method = "graph") -> Partition:
        """Find `count` clusters by this `method`, and number them from the largest down."""
        if (count, method) not in self._partitions:
            self._partitions[count, method] = self._partition(count, method)
        return self._partitions[count, method]

    def _partition(self, count: int, method: Method) -> Partition:
        with few_distinct_rows():
            points, owners = self._owned(min(count, len(self)), method)
        codes = self._codes
        clusters = owners[self._nearest if points is self._points else _nearest(codes, points)]
        sizes = np.bincount(clusters, minlength=owners.max() + 1)
        rank = np.argsort(np.argsort(-sizes, kind="stable"))
        inertia = sum(codes[clusters == c].var(0).sum() * sizes[c] for c in np.flatnonzero(sizes))
        tensors = {
            "prototypes": torch.from_numpy(points).float(),
            "owners": torch.from_numpy(rank[owners]),
            "temperature": torch.tensor(max(float(inertia) / len(codes), 1e-6)),
        }
        return Partition(rank[clusters], tensors)

    def _owned(self, count: int, method: Method) -> tuple[np.ndarray, np.ndarray]:
        """The read-out's prototypes, and the cluster of each."""
        from sklearn.cluster import KMeans, SpectralClustering
        from sklearn.metrics.cluster import contingency_matrix

        if count in (1, len(self)):
            return self._points, np.arange(len(self)) % count
        if method == "kmeans":
            kmeans = KMeans(count, n_init=10, random_state=self._seed)
            return kmeans.fit(self._codes).cluster_centers_, np.arange(count)
        if method == "spectral":
            return self._points, SpectralClustering(
                count,
                affinity="nearest_neighbors",
                n_neighbors=min(10, len(self) - 1),
                random_state=self._seed,
            ).fit_predict(self._points)
        if self._components is not None and _are_clusters(self._components, count):
            return self._points, contingency_matrix(self._nearest, self._components).argmax(1)
        return self._points, self._graph.best_cut(count, self._means)

    @cached_property
    def _graph(self) -> PrototypeGraph:
        return PrototypeGraph(self._points, np.bincount(self._nearest).astype(float), self._seed)

    @cached_property
    def _means(self) -> np.ndarray:
        return _input_means(torch.as_tensor(self._inputs).numpy(force=True), self._nearest)


def few_distinct_rows() -> warnings.catch_warnings:
    """Silences scikit-learn's warning of them: the check for collapse reports them better."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def _nearest(codes: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    from sklearn.metrics import pairwise_distances_argmin

    return pairwise_distances_argmin(codes, prototypes)


def _find_prototypes(codes: np.ndarray, limit: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Points that cover the codes, and the nearest of them to each row."""
    from sklearn.cluster import KMeans

    prototypes = np.unique(codes.round(5), axis=0)
    if len(prototypes) > limit:
        kmeans = KMeans(limit, init="random", n_init=1, max_iter=5, random_state=seed)
        with few_distinct_rows():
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
