"""How far to trust clusters: whether resampling finds them again, and whether they are real."""

import numpy as np
import torch
from sklearn.metrics.cluster import contingency_matrix
from torch import Tensor

from lightning_rbm.clustering.candidates import Sample
from lightning_rbm.clustering.choice import LEAST_GAIN, Evidence
from lightning_rbm.nn.gaussians import Gaussians

RESAMPLES, _RESAMPLE_ROWS = 5, 1000
_GAP_ROWS, _MAX_CROSSING = 2000, 0.002
# Held-out rows flatter the clusters a little, as those were drawn around them too.
_PENALTY_SHARE = 0.25
# In nats. A mistyped value must not outweigh all other rows.
_MAX_LOSS = 10


def stability(sample: Sample, chosen: Evidence) -> Tensor:
    """Each `chosen` cluster's mean Jaccard index with its best match in halves of the `sample`.

    Each half is clustered afresh in the chosen way (Hennig, 2007), but the RBMs are not retrained.
    """
    clusters, count = chosen.candidate.clusters.numpy(), chosen.count
    size, rng = min(_RESAMPLE_ROWS, len(sample) // 2), np.random.default_rng(sample.seed)
    totals, seen = np.zeros((2, count))
    for _ in range(RESAMPLES if size >= count else 0):
        rows = rng.choice(len(sample), size, replace=False)
        half = sample.take(rows, count, int(rng.integers(2**31)))
        again = half.candidate(chosen.candidate.kind, count).clusters.numpy()
        shared, drawn = contingency_matrix(clusters[rows], again), np.unique(clusters[rows])
        either = shared.sum(1, keepdims=True) + shared.sum(0) - shared
        has_pair = shared.sum(1) > 1  # One row alone says nothing of its cluster.
        totals[drawn] += has_pair * (shared / either).max(1)
        seen[drawn] += has_pair
    return torch.from_numpy(totals / seen.clip(min=1)).float()


def separation(sample: Sample, chosen: Evidence) -> float:
    """How much likelier, in nats, held-out `sample` rows are in `chosen` clusters than in one.

    The cost of naming the cluster is included. So cuts through one uniform group give about 0,
    cuts through one Gaussian less, and only gaps or differences of shape give more.
    """
    clusters, total = chosen.candidate.clusters, 0.0
    order = torch.from_numpy(np.random.default_rng(sample.seed).permutation(len(sample)))
    folds = order.tensor_split(min(5, len(sample)))
    for index, held_out in enumerate(folds):
        fitted = torch.cat(folds[:index] + folds[index + 1 :])
        own, one = (
            Gaussians.of_groups(sample.points[fitted], sample.noise, groups[fitted], count)
            .log_joint(sample.points[held_out])
            .gather(1, groups[held_out, None])
            for groups, count in ((clusters, chosen.count), (0 * clusters, 1))
        )
        total += float((own - one).clamp(min=-_MAX_LOSS).sum())
    return total / len(sample)


def lacks_structure(sample: Sample, chosen: Evidence) -> bool:
    """Whether the `chosen` clusters of the `sample` are no better than cuts through one group."""
    least = max(LEAST_GAIN, _PENALTY_SHARE * chosen.penalty)
    return (
        chosen.count > 1 and separation(sample, chosen) <= least and not _has_gaps(sample, chosen)
    )


def _has_gaps(sample: Sample, chosen: Evidence) -> bool:
    """Rings are no Gaussians, but even with its noise hardly a row is nearest to another ring."""
    every = slice(None, None, 1 + len(sample) // _GAP_ROWS)
    # A row's nearest would be its own copy.
    distinct = np.unique(sample.points[every], axis=0, return_index=True)[1]
    points, clusters = sample.points[every][distinct], chosen.candidate.clusters[every][distinct]
    draws = torch.randn(points.shape, generator=torch.Generator().manual_seed(sample.seed))
    points = points + draws @ torch.linalg.cholesky(sample.noise).T
    nearest = torch.cdist(points, points).fill_diagonal_(torch.inf).argmin(1)
    return float((clusters != clusters[nearest]).float().mean()) <= _MAX_CROSSING
