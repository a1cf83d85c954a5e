"""Normalised cuts of a small graph of points that cover the embeddings."""

import math
import warnings
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

from lightning_rbm.nn.losses import CODE_SCALE

# About the standard deviation of the scaled embeddings after training with the block loss.
_MIN_SPREAD = 4.0
# Not 0, so that the embeddings still decide among parts that no neighbours join.
_UNLINKED = 1e-3


class PrototypeGraph:
    """A complete graph of prototypes, whose edges are heavier the closer they lie.

    An edge is light unless some of the two prototypes' rows are neighbours.

    Args:
        codes: (rows, units).
        links: (2, pairs), rows that are neighbours.
        limit: The greatest number of prototypes.
        seed: Seeds the k-means that finds them.

    Attributes:
        prototypes: Points that cover the embeddings.
        nearest: Each row's nearest prototype.
    """

    def __init__(self, codes: np.ndarray, links: np.ndarray, limit: int, seed: int) -> None:
        prototypes = np.unique(codes.round(5), axis=0)
        if len(prototypes) > limit:
            kmeans = KMeans(limit, init="random", n_init=1, max_iter=5, random_state=seed)
            with few_distinct_rows():
                prototypes = kmeans.fit(prototypes).cluster_centers_
        nearest = pairwise_distances_argmin(codes, prototypes)
        used, self.nearest = np.unique(nearest, return_inverse=True)
        self.prototypes, self._links = prototypes[used], links

    def __len__(self) -> int:
        return len(self.prototypes)

    def cut(self, count: int, start: np.ndarray | None = None) -> np.ndarray:
        """Return each prototype's group, of `count` groups that have few edges between them.

        They are improved from the groups in `start`, or else from merging the prototypes.
        """
        return refine(self._affinity, self._merged[count] if start is None else start)

    @cached_property
    def _affinity(self) -> np.ndarray:
        prototypes, sizes = self.prototypes, np.bincount(self.nearest).astype(float)
        scale = max(CODE_SCALE, _MIN_SPREAD / math.sqrt(prototypes.var(0).sum()))
        # The kernel's tail is lighter than in training, and no row has an edge to itself.
        kernel = (1 + (scale * cdist(prototypes, prototypes)) ** 2 / 4) ** -3
        linked, (first, second) = np.full_like(kernel, _UNLINKED), self.nearest[self._links]
        linked[first, second] = linked[second, first] = 1
        return (np.outer(sizes, sizes) * kernel - np.diag(sizes)) * linked

    @cached_property
    def _merged(self) -> dict[int, np.ndarray]:
        return agglomerate(self._affinity)


def few_distinct_rows() -> warnings.catch_warnings:
    """Silence scikit-learn's warning of too few distinct rows. The collapse check reports it."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def agglomerate(affinity: np.ndarray) -> dict[int, np.ndarray]:
    """Repeatedly merge the two groups with the most `affinity` relative to their degrees.

    Returns each node's group, for each number of groups.
    """
    degree = affinity.sum(1)
    linkage = affinity / np.outer(degree, degree)
    np.fill_diagonal(linkage, -1)
    groups, found = np.arange(len(affinity)), {}
    for count in range(len(affinity), 1, -1):
        found[count] = groups
        kept, gone = divmod(int(linkage.argmax()), len(affinity))
        merged = np.average(linkage[[kept, gone]], axis=0, weights=degree[[kept, gone]])
        linkage[kept] = linkage[:, kept] = merged
        linkage[gone] = linkage[:, gone] = linkage[kept, kept] = -1
        degree[kept] += degree[gone]
        groups = np.where(groups == gone, kept, groups)
    return found


def refine(affinity: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Move one node at a time between `groups` while that lowers the cut of `affinity`."""
    groups = np.unique(groups, return_inverse=True)[1]
    nodes, count = np.arange(len(groups)), groups.max() + 1
    degree, loops = affinity.sum(1), affinity.diagonal()
    towards = affinity @ np.eye(count)[groups]
    while True:
        inside, volume = np.bincount(groups, towards[nodes, groups]), np.bincount(groups, degree)
        kept = inside / volume
        joining = (inside + 2 * towards + loops[:, None]) / (volume + degree[:, None]) - kept
        left_inside = inside[groups] - 2 * towards[nodes, groups] + loops
        leaving = left_inside / (volume[groups] - degree).clip(min=1e-12) - kept[groups]
        gain = joining + leaving[:, None]
        gain[nodes, groups] = gain[np.bincount(groups)[groups] == 1] = 0
        node, target = divmod(int(gain.argmax()), count)
        if not gain[node, target] > 1e-9:
            return groups
        towards[:, groups[node]] -= affinity[node]
        towards[:, target] += affinity[node]
        groups[node] = target
