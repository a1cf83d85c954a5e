"""Normalised cuts of a small weighted graph."""

import math
from collections.abc import Collection
from functools import cached_property

import numpy as np

from lightning_rbm.nn.losses import CODE_SCALE

# About the standard deviation of the scaled codes after training with the block loss.
_MIN_SPREAD = 4.0
# Halving the cut is worth about a sixth of the explained variance, until the cut is this small.
_NEGLIGIBLE_CUT = 0.025
_INPUT_WEIGHT = 4


class PrototypeGraph:
    """A complete graph of prototypes, whose edges are heavier the closer they lie.

    Args:
        prototypes: Points in the space of the codes, as (prototypes, units).
        sizes: How many rows each stands for.
        seed: Seeds k-means.
    """

    def __init__(self, prototypes: np.ndarray, sizes: np.ndarray, seed: int) -> None:
        from scipy.spatial.distance import cdist

        self._prototypes, self._sizes, self._seed = prototypes, sizes, seed
        scale = max(CODE_SCALE, _MIN_SPREAD / math.sqrt(prototypes.var(0).sum()))
        self._distances = scale * cdist(prototypes, prototypes)
        # The kernel's tail is lighter than in training, and no row has an edge to itself.
        kernel = (1 + self._distances**2 / 4) ** -3
        self._affinity = np.outer(sizes, sizes) * kernel - np.diag(sizes)

    def best_cut(self, count: int, means: np.ndarray) -> np.ndarray:
        """Return each prototype's group, trading a small cut against explained input variance.

        The input decides where the graph cannot: when binary columns or repeated rows break it
        into many components, which any grouping cuts equally well, and when no cut is good.

        Args:
            count: The number of groups.
            means: The centred mean input of each prototype's rows.
        """
        starts = [
            self._merged[count],
            self._kmeans(self._prototypes, count),
            self._kmeans(means, count),
        ]
        starts = [start for start in starts if len(set(start)) == count]
        candidates = [refine(self._affinity, start) for start in starts] + starts[2:]
        cuts = np.array([self._cut(groups) for groups in candidates])
        explained = np.array([self._explained(means, groups) for groups in candidates])
        unexplained = 1 - explained / max(explained.max(), 1e-12)
        return candidates[np.argmin(np.log(_NEGLIGIBLE_CUT + cuts) + _INPUT_WEIGHT * unexplained)]

    def score_counts(self, counts: range) -> dict[int, float]:
        """Return silhouette * (1 - normalised cut) for each number of groups in `counts`."""
        scores = {}
        for count in counts:
            starts = (self._merged[count], self._kmeans(self._prototypes, count))
            refined = (refine(self._affinity, s) for s in starts if len(set(s)) == count)
            groups = min(refined, key=self._cut)
            scores[count] = float(self._silhouette(groups) * (1 - self._cut(groups)))
        return scores

    @cached_property
    def _merged(self) -> dict[int, np.ndarray]:
        return agglomerate(self._affinity, range(2, len(self._affinity) + 1))

    def _cut(self, groups: np.ndarray) -> float:
        """From 0 if no edge is cut to 1 for random groups."""
        return normalised_cut(self._affinity, groups) / groups.max()

    def _kmeans(self, points: np.ndarray, count: int) -> np.ndarray:
        from sklearn.cluster import KMeans

        kmeans = KMeans(count, n_init=4, random_state=self._seed)
        return kmeans.fit_predict(points, sample_weight=self._sizes)

    def _members(self, groups: np.ndarray) -> np.ndarray:
        return np.eye(groups.max() + 1)[groups] * self._sizes[:, None]

    def _explained(self, means: np.ndarray, groups: np.ndarray) -> float:
        members = self._members(groups)
        return float(np.square(members.T @ means).sum(1) @ (1 / members.sum(0)))

    def _silhouette(self, groups: np.ndarray) -> float:
        """scikit-learn's takes no sample weights."""
        members = self._members(groups)
        to_groups = self._distances @ members / members.sum(0)
        own, other = to_groups[members > 0], np.where(members > 0, np.inf, to_groups).min(1)
        return float(np.average((other - own) / np.maximum(own, other), weights=self._sizes))


def normalised_cut(affinity: np.ndarray, groups: np.ndarray) -> float:
    """Sum, over the nodes' `groups`, the fraction of their `affinity` that leaves the group."""
    leaving = (affinity * (groups[:, None] != groups)).sum(1)
    return float((np.bincount(groups, leaving) / np.bincount(groups, affinity.sum(1))).sum())


def agglomerate(affinity: np.ndarray, counts: Collection[int]) -> dict[int, np.ndarray]:
    """Repeatedly merge the two groups with the most `affinity` relative to their degrees.

    Returns each node's group, for each number of groups in `counts`.
    """
    degree = affinity.sum(1)
    linkage = affinity / np.outer(degree, degree)
    np.fill_diagonal(linkage, -1)
    groups, found = np.arange(len(affinity)), {}
    for count in range(len(affinity), min(counts) - 1, -1):
        if count in counts:
            found[count] = np.unique(groups, return_inverse=True)[1]
        kept, gone = divmod(int(linkage.argmax()), len(affinity))
        merged = np.average(linkage[[kept, gone]], axis=0, weights=degree[[kept, gone]])
        linkage[kept] = linkage[:, kept] = merged
        linkage[gone] = linkage[:, gone] = linkage[kept, kept] = -1
        degree[kept] += degree[gone]
        groups[groups == gone] = kept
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
