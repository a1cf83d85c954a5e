"""Reading clusters out of codes. Every read-out ends as prototypes, each with its cluster."""

import math
import warnings
from typing import Literal

import numpy as np
import torch
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.metrics import pairwise_distances_argmin
from sklearn.metrics.cluster import contingency_matrix

from lightning_rbm.core.penalties import CODE_SCALE
from lightning_rbm.encoder.readouts import Clusters
from lightning_rbm.models.graph_cut import merge, normalised_cut, refine

Method = Literal["graph", "kmeans", "spectral"]

MAX_CLUSTERS = 1000
_MOST_AUTOMATIC = 30
_PROTOTYPES = 500
# About the spread of stretched codes after training with the block loss.
_LEAST_SPREAD = 4.0
# Halving the cut is worth about a sixth of the variance explained, until it is this small.
_NEGLIGIBLE_CUT = 0.025
_INPUT_WEIGHT = 4


def fit_clusters(
    codes: np.ndarray,
    columns: np.ndarray | None,
    n_clusters: int | Literal["auto"],
    method: Method,
    seed: int,
    islands: np.ndarray | None = None,
) -> tuple[Clusters, dict[int, float]]:
    """The read-out and, with `auto`, the quality of each number of clusters that was tried.

    `columns` has the same rows as scaled input, and `islands` their parts of the neighbour graph.
    Only the method `graph` reads them.
    """
    curve = {}
    with warnings.catch_warnings():
        # scikit-learn warns of too few distinct rows; the collapse guard says it better.
        warnings.simplefilter("ignore", UserWarning)
        wanted = _MOST_AUTOMATIC if n_clusters == "auto" else n_clusters
        prototypes, nearest = _prototypes(codes, max(_PROTOTYPES, 2 * wanted), seed)
        sizes = np.bincount(nearest).astype(float)
        if n_clusters == "auto":
            most = min(_MOST_AUTOMATIC, max(2, math.isqrt(len(codes))), len(sizes))
            curve = (
                _Graph(prototypes, sizes, seed).qualities(range(2, most + 1)) if most > 1 else {}
            )
            n_clusters = max(curve, key=curve.__getitem__, default=1)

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
        elif islands is not None and _are_clusters(islands, count):
            # No row has a neighbour in another island, whatever their shapes.
            owners = contingency_matrix(nearest, islands).argmax(1)
        else:
            assert columns is not None
            owners = _Graph(prototypes, sizes, seed).best_cut(count, _means(columns, nearest))
    return _readout(codes, prototypes, owners, n_clusters), curve


def _are_clusters(islands: np.ndarray, count: int) -> bool:
    """Whether there are just enough islands, and none is a mere speck of outliers."""
    sizes = np.unique(islands, return_counts=True)[1]
    return len(sizes) == count and sizes.min() >= sizes.mean() / 4


def _prototypes(codes: np.ndarray, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Points that cover the codes, and which of them lies nearest to each row."""
    prototypes = np.unique(codes.round(5), axis=0)
    if len(prototypes) > most:
        search = KMeans(most, init="random", n_init=1, max_iter=5, random_state=seed)
        prototypes = search.fit(prototypes).cluster_centers_
    used, nearest = np.unique(pairwise_distances_argmin(codes, prototypes), return_inverse=True)
    return prototypes[used], nearest


def _means(columns: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """The centred mean of each prototype's rows, in as few dimensions as they need."""
    members = sparse.csr_array((np.ones(len(nearest)), (nearest, np.arange(len(nearest)))))
    means = members @ columns / members.sum(1)[:, None] - columns.mean(0)
    return np.linalg.qr(means.T).R.T if means.shape[1] > len(means) else means


class _Graph:
    """Prototypes, each standing for its rows, and linked by the closeness of their codes."""

    def __init__(self, prototypes: np.ndarray, sizes: np.ndarray, seed: int) -> None:
        self._prototypes, self._sizes, self._seed = prototypes, sizes, seed
        stretch = max(CODE_SCALE, _LEAST_SPREAD / math.sqrt(prototypes.var(0).sum()))
        self._distances = stretch * cdist(prototypes, prototypes)
        # The tail is lighter than in training, and no row is linked to itself.
        closeness = (1 + self._distances**2 / 4) ** -3
        self._links = np.outer(sizes, sizes) * closeness - np.diag(sizes)

    def best_cut(self, count: int, means: np.ndarray) -> np.ndarray:
        """Of a few starts, the one that cuts fewest links and explains most of the input.

        The input decides where the graph cannot: when flags or repeated rows break it into islands,
        which any grouping cuts equally well, and when no grouping cuts it well.
        """
        by_input = self._k_means(means, count)
        starts = [
            merge(self._links, [count])[count],
            self._k_means(self._prototypes, count),
            by_input,
        ]
        starts = [start for start in starts if len(set(start)) == count]
        candidates = [refine(self._links, start) for start in starts] + starts[2:]
        cuts = np.array([self._cut(owners) for owners in candidates])
        explained = np.array([self._explained(means, owners) for owners in candidates])
        unexplained = 1 - explained / max(explained.max(), 1e-12)
        return candidates[np.argmin(np.log(_NEGLIGIBLE_CUT + cuts) + _INPUT_WEIGHT * unexplained)]

    def qualities(self, counts: range) -> dict[int, float]:
        found = {}
        for count, merged in sorted(merge(self._links, counts).items()):
            starts = [
                s for s in (merged, self._k_means(self._prototypes, count)) if len(set(s)) == count
            ]
            owners = min((refine(self._links, start) for start in starts), key=self._cut)
            found[count] = float(self._silhouette(owners) * (1 - self._cut(owners)))
        return found

    def _cut(self, owners: np.ndarray) -> float:
        """From 0 for no link cut to 1 for groups drawn at random."""
        return normalised_cut(self._links, owners) / owners.max()

    def _k_means(self, points: np.ndarray, count: int) -> np.ndarray:
        search = KMeans(count, n_init=10, random_state=self._seed)
        return search.fit_predict(points, sample_weight=self._sizes)

    def _members(self, owners: np.ndarray) -> np.ndarray:
        return np.eye(owners.max() + 1)[owners] * self._sizes[:, None]

    def _explained(self, means: np.ndarray, owners: np.ndarray) -> float:
        members = self._members(owners)
        return float(np.square(members.T @ means).sum(1) @ (1 / members.sum(0)))

    def _silhouette(self, owners: np.ndarray) -> float:
        """scikit-learn's cannot weigh its points."""
        members = self._members(owners)
        to_clusters = self._distances @ members / members.sum(0)
        own, other = to_clusters[members > 0], np.where(members > 0, np.inf, to_clusters).min(1)
        return float(np.average((other - own) / np.maximum(own, other), weights=self._sizes))


def _readout(
    codes: np.ndarray, prototypes: np.ndarray, owners: np.ndarray, n_clusters: int
) -> Clusters:
    """Clusters are numbered from the largest down."""
    clusters = owners[pairwise_distances_argmin(codes, prototypes)]
    sizes = np.bincount(clusters, minlength=owners.max() + 1)
    number = np.argsort(np.argsort(-sizes, kind="stable"))
    scatter = sum(codes[clusters == c].var(0).sum() * sizes[c] for c in np.flatnonzero(sizes))
    return Clusters(
        range(n_clusters),
        prototypes=torch.from_numpy(prototypes).float(),
        owners=torch.from_numpy(number[owners]),
        temperature=torch.tensor(max(float(scatter) / len(codes), 1e-6)),
    )
