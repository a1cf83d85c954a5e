"""Groups that are too small for a sample to show, found among a table's least likely rows."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_rbm.clustering.candidates import k_means, nearest
from lightning_rbm.clustering.sample import Sample
from lightning_rbm.clustering.validation import RESAMPLES
from lightning_rbm.nn.gaussians import Gaussians

_UNLIKELY_SHARE, _MAX_UNLIKELY = 0.005, 20_000
# A smaller group could not be estimated, or would be absent from the rows that are profiled.
_LEAST_ROWS, _LEAST_SHARE = 30, 1e-4
_SPARE_STARTS, _STEPS = 8, 8
# In median distances. Without a limit, a component would widen to take in every outlier.
_REACH = 2
# The distance between two means, over the sum of the two deviations along it.
_LEAST_SEPARATION = 2.5
# Near a real group, few rows have odds this close to even. In a long tail, many do.
_DOUBTFUL_LOG_ODDS, _MAX_DOUBTFUL_SHARE = 2.2, 0.25


class WholeTable(NamedTuple):
    """A table of which the sample has only some rows.

    Attributes:
        points: Yields the points of some rows, in chunks.
        searched: The rows that lack no more cells than the median row. The others' filled
            values could set them apart from their clusters.
    """

    points: Callable[[np.ndarray], Iterable[Tensor]]
    searched: np.ndarray


class RareGroup(NamedTuple):
    """A mixture's further `component`, with its `size` in rows and its `stability`."""

    component: Gaussians
    size: int
    stability: float

    def has_a_cluster(self, sample: Sample, mixture: Gaussians) -> bool:
        """Whether the `mixture` spends a component on the group's few rows in the `sample`."""
        own = mixture.log_joint(self.component.centres()).argmax()
        share = (mixture.log_joint(sample.points).argmax(1) == own).float().mean()
        return bool(share < _UNLIKELY_SHARE)


class _Unlikely(NamedTuple):
    """The `points` that a mixture explains worst among `n_rows`, and their `log_density`."""

    points: Tensor
    log_density: Tensor
    n_rows: int


def find_rare_groups(sample: Sample, mixture: Gaussians, table: WholeTable) -> list[RareGroup]:
    """Find small groups that lie apart from the sample's mixture, largest first."""
    least = max(_LEAST_ROWS, _LEAST_SHARE * len(table.searched))
    count = min(_MAX_UNLIKELY, int(_UNLIKELY_SHARE * len(table.searched)))
    if count < least:
        return []
    unlikely = _least_likely(mixture, table, count)
    if not (proposed := list(_proposals(sample, mixture, unlikely, least))):
        return []
    components = Gaussians.cat([component for component, _ in proposed])
    sizes, doubtful = torch.zeros(2, len(proposed))
    for points in table.points(table.searched):
        log_odds = components.log_joint(points) - mixture.log_density(points)[:, None]
        sizes += (log_odds > 0).sum(0)
        doubtful += (log_odds.abs() < _DOUBTFUL_LOG_ODDS).sum(0)
    groups = [
        RareGroup(component, int(size), _stability(sample, mixture, unlikely, members))
        for (component, members), size, doubts in zip(proposed, sizes, doubtful, strict=True)
        if doubts <= _MAX_DOUBTFUL_SHARE * size
    ]
    return sorted(groups, key=lambda group: -group.size)


def _least_likely(mixture: Gaussians, table: WholeTable, count: int) -> _Unlikely:
    kept, scores = torch.empty(0), torch.empty(0)
    for points in table.points(table.searched):
        scores = torch.cat([scores, mixture.log_density(points)])
        scores, positions = scores.topk(min(count, len(scores)), largest=False)
        kept = torch.cat([kept, points])[positions]
    return _Unlikely(kept, scores, len(table.searched))


def _proposals(
    sample: Sample, mixture: Gaussians, unlikely: _Unlikely, least: float
) -> Iterator[tuple[Gaussians, Tensor]]:
    """Grow a component from each k-means cluster. Yield those that lie apart, and their rows."""
    points, log_density, n_rows = unlikely
    count = min(len(mixture.means) + _SPARE_STARTS, len(points))
    starts = nearest(points, k_means(points, count, 1, sample.seed))
    pooled = mixture.pooled_covariance()
    for start in starts.bincount().argsort(descending=True):
        members = starts == start
        for _ in range(_STEPS):
            if not members.any():
                break
            component = Gaussians.of_few(points[members], sample.noise, pooled, n_rows)
            own, distances = component.log_joint(points)[:, 0], component.distances(points)[:, 0]
            members = (own > log_density) & (distances <= _REACH * distances[members].median())
        if members.sum() >= least and _separation(component, mixture) >= _LEAST_SEPARATION:
            yield component, members
            mixture, log_density = Gaussians.cat([mixture, component]), log_density.logaddexp(own)


def _separation(component: Gaussians, mixture: Gaussians) -> float:
    from_others = mixture.distances(component.centres())[0]
    from_own = component.distances(mixture.centres())[:, 0]
    return float((1 / (1 / from_others + 1 / from_own)).min())


def _stability(sample: Sample, mixture: Gaussians, unlikely: _Unlikely, members: Tensor) -> float:
    """The `members`' mean Jaccard index with their best match in halves of the `unlikely` rows."""
    rng, total = np.random.default_rng(sample.seed), 0.0
    for _ in range(RESAMPLES):
        rows = rng.permutation(len(members))[::2]
        half = _Unlikely(unlikely.points[rows], unlikely.log_density[rows], unlikely.n_rows // 2)
        own, found = members[rows], _proposals(sample, mixture, half, 2)
        total += max((float((own & f).sum() / (own | f).sum()) for _, f in found), default=0)
    return total / RESAMPLES
