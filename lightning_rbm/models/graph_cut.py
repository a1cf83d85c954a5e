"""Cutting a small weighted graph into groups that keep most of their links."""

from collections.abc import Collection

import numpy as np


def merge(links: np.ndarray, counts: Collection[int]) -> dict[int, np.ndarray]:
    """Join the two groups with most links for their degrees, again and again.

    The result has the nodes' groups for each of the `counts` of groups.
    """
    degree = links.sum(1)
    closeness = links / np.outer(degree, degree)
    np.fill_diagonal(closeness, -1)
    groups, found = np.arange(len(links)), {}
    for count in range(len(links), min(counts) - 1, -1):
        if count in counts:
            found[count] = np.unique(groups, return_inverse=True)[1]
        kept, gone = divmod(int(closeness.argmax()), len(links))
        joined = np.average(closeness[[kept, gone]], axis=0, weights=degree[[kept, gone]])
        closeness[kept] = closeness[:, kept] = joined
        closeness[gone] = closeness[:, gone] = closeness[kept, kept] = -1
        degree[kept] += degree[gone]
        groups[groups == gone] = kept
    return found


def normalised_cut(links: np.ndarray, groups: np.ndarray) -> float:
    """The sum over the groups of the share of their links that leave them."""
    leaving = (links * (groups[:, None] != groups)).sum(1)
    return float((np.bincount(groups, leaving) / np.bincount(groups, links.sum(1))).sum())


def refine(links: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Move one node at a time while that lowers the normalised cut."""
    groups = np.unique(groups, return_inverse=True)[1]
    nodes, count = np.arange(len(groups)), groups.max() + 1
    degree, loops = links.sum(1), links.diagonal()
    towards = links @ np.eye(count)[groups]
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
        towards[:, groups[node]] -= links[node]
        towards[:, target] += links[node]
        groups[node] = target
