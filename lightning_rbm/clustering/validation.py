"""How far to trust clusters: whether resampling finds them again, and whether they are real."""

import numpy as np
import torch
from sklearn.metrics.cluster import contingency_matrix
from torch import Tensor

from lightning_rbm.clustering.candidates import CELLS, WHITENED, candidates
from lightning_rbm.clustering.choice import Evidence
from lightning_rbm.clustering.sample import Sample

RESAMPLES, _RESAMPLE_ROWS, _RESAMPLE_PROTOTYPES = 5, 1000, 200
# Held-out rows flatter the clusters a little, as those were drawn around them too.
_LEAST_SEPARATION, _PENALTY_SHARE = 0.05, 0.25
# In nats. A mistyped value must not outweigh all other rows.
_MAX_LOSS = 10


def stability(sample: Sample, chosen: Evidence) -> Tensor:
    """Each cluster's mean Jaccard index with its best match in random halves of the sample.

    Each half has whole groups, and is clustered afresh in the chosen way (Hennig, 2007). The RBMs
    are not retrained, so any cut of their embeddings would recur. Such clusters, unless well
    separated, must therefore also be found from the cells.
    """
    (kind, clusters, _), count = chosen.candidate, chosen.count
    groups, rng = sample.group_numbers, np.random.default_rng(sample.seed)
    n_groups = groups.max() + 1
    size = max(1, min(_RESAMPLE_ROWS * n_groups // len(sample), n_groups // 2))
    is_flattered = kind not in (CELLS, WHITENED) and not chosen.has_gaps
    totals, seen = np.zeros((2, count))
    examples = np.flatnonzero(sample.examples >= 0)
    for _ in range(RESAMPLES):
        rows = np.flatnonzero(np.isin(groups, rng.choice(n_groups, size, replace=False)))
        if len(rows) < count:
            continue
        rows = np.union1d(rows, examples)
        half = sample.take(rows, max(_RESAMPLE_PROTOTYPES, 2 * count), int(rng.integers(2**31)))
        own = clusters[rows].numpy()
        kinds = (CELLS, kind) if is_flattered and half.fits_mixture(count) else (kind,)
        for again in candidates(half, kinds, count):
            shared, drawn = contingency_matrix(own, again.clusters.numpy()), np.unique(own)
            either = shared.sum(1, keepdims=True) + shared.sum(0) - shared
            has_pair = shared.sum(1) > 1  # One row alone says nothing of its cluster.
            totals[drawn] += has_pair * (shared / either).max(1)
            seen[drawn] += has_pair
    return torch.from_numpy(totals / seen.clip(min=1)).float()


def separation(sample: Sample, chosen: Evidence) -> float:
    """The held-out log-likelihood gain, in nats, of a mixture of the clusters over one Gaussian.

    The mixing weights are included. So cuts through one uniform group give about 0,
    cuts through one Gaussian less, and only gaps or differences of shape give more.
    """
    clusters, total = chosen.candidate.clusters, 0.0
    order = np.random.default_rng(sample.seed).permutation(sample.group_numbers.max() + 1)
    for part in np.array_split(order, min(5, len(order))):
        is_held_out = np.isin(sample.group_numbers, part)
        rows, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
        fitted = sample.take(rows, sample.n_prototypes, sample.seed)
        own, one = (
            fitted.gaussians(groups[rows], count)
            .log_joint(sample.points[held_out])
            .gather(1, groups[held_out, None])[:, 0]
            for groups, count in ((clusters, chosen.count), (0 * clusters, 1))
        )
        total += float((own - one).clamp(min=-_MAX_LOSS) @ sample.weights[held_out])
    return total / float(sample.weights.sum())


def lacks_structure(sample: Sample, chosen: Evidence) -> bool:
    """Whether the `chosen` clusters of the `sample` are no better than cuts through one group.

    With examples, the user has said where to cut.
    """
    if chosen.count == 1 or chosen.has_gaps or sample.n_named:
        return False
    return separation(sample, chosen) <= max(_LEAST_SEPARATION, _PENALTY_SHARE * chosen.penalty)
