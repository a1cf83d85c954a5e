"""Reading clusters out of codes. Every read-out ends as prototypes, each with its cluster."""

import math
import warnings
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.metrics import pairwise_distances_argmin

from lightning_rbm.core.penalties import CODE_SCALE
from lightning_rbm.encoder.readouts import Clusters
from lightning_rbm.models.graph_cut import merge, refine

Method = Literal["graph", "kmeans", "spectral"]

MAX_CLUSTERS = 1000
_MOST_AUTOMATIC = 30
_PROTOTYPES = 500
# About the spread of stretched codes after training with the block loss.
_LEAST_SPREAD = 4.0


class Cut(NamedTuple):
    owners: np.ndarray
    quality: float


def fit_clusters(
    codes: np.ndarray, n_clusters: int | Literal["auto"], method: Method, seed: int
) -> tuple[Clusters, dict[int, float]]:
    """The read-out and, with `auto`, the quality of each number of clusters that was tried."""
    curve = {}
    with warnings.catch_warnings():
        # scikit-learn warns of too few distinct rows; the collapse guard says it better.
        warnings.simplefilter("ignore", UserWarning)
        wanted = _MOST_AUTOMATIC if n_clusters == "auto" else n_clusters
        prototypes, sizes = _prototypes(codes, max(_PROTOTYPES, 2 * wanted), seed)
        if n_clusters == "auto":
            most = min(_MOST_AUTOMATIC, max(2, math.isqrt(len(codes))), len(sizes))
            cuts = _graph_cuts(prototypes, sizes, range(min(2, most), most + 1), seed)
            curve = {count: cuts[count].quality for count in sorted(cuts)}
            n_clusters = max(curve, key=curve.__getitem__)

        count = min(n_clusters, len(sizes))
        if count == len(sizes):
            owners = np.arange(count)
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
        else:
            owners = _graph_cuts(prototypes, sizes, [count], seed)[count].owners
    return _readout(codes, prototypes, owners, n_clusters), curve


def _prototypes(codes: np.ndarray, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Points that cover the codes, and how many rows lie nearest to each."""
    prototypes = np.unique(codes.round(5), axis=0)
    if len(prototypes) > most:
        search = KMeans(most, init="random", n_init=1, max_iter=5, random_state=seed)
        prototypes = search.fit(prototypes).cluster_centers_
    sizes = np.bincount(pairwise_distances_argmin(codes, prototypes), minlength=len(prototypes))
    return prototypes[sizes > 0], sizes[sizes > 0].astype(float)


def _graph_cuts(
    prototypes: np.ndarray, sizes: np.ndarray, counts: Collection[int], seed: int
) -> dict[int, Cut]:
    """The lower normalised cut of two starts: merging follows long shapes, k-means round ones."""
    if max(counts) == 1:
        return {1: Cut(np.zeros(len(sizes), dtype=int), 0.0)}
    stretch = max(CODE_SCALE, _LEAST_SPREAD / math.sqrt(prototypes.var(0).sum()))
    distances = stretch * cdist(prototypes, prototypes)
    # Any two different rows are linked by the square of the closeness that they trained with.
    links = np.outer(sizes, sizes) / (1 + distances**2) ** 2 - np.diag(sizes)
    cuts = {}
    for count, merged in merge(links, counts).items():
        means = KMeans(count, n_init=5, random_state=seed).fit(prototypes, sample_weight=sizes)
        starts = [start for start in (merged, means.labels_) if len(set(start)) == count]
        owners, cut = min((refine(links, start) for start in starts), key=lambda found: found[1])
        # Random groups cut count - 1, so the second factor runs from 0 (chance) to 1.
        cuts[count] = Cut(owners, _silhouette(distances, sizes, owners) * (1 - cut / (count - 1)))
    return cuts


def _silhouette(distances: np.ndarray, sizes: np.ndarray, owners: np.ndarray) -> float:
    """With each prototype standing for its rows, which scikit-learn's cannot weigh."""
    members = np.eye(owners.max() + 1)[owners] * sizes[:, None]
    to_clusters = distances @ members / members.sum(0)
    is_own = members > 0
    own, other = to_clusters[is_own], np.where(is_own, np.inf, to_clusters).min(1)
    return float(np.average((other - own) / np.maximum(own, other), weights=sizes))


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
