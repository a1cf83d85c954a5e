"""Choosing among candidates and numbers of clusters without labels.

The rules come from `benchmarks.cluster_choice`; docs/methods.md says how their weights were set.
"""

import math
from typing import NamedTuple

from lightning_rbm.clustering.candidates import KINDS, Candidate, Sample
from lightning_rbm.neighbors.graph import Graph

# Differences between gains, in nats a row, or between cuts count for little far below these.
LEAST_GAIN, LEAST_CUT = 0.05, 0.002
# The cut counts for more where the Gaussians see less of the table than the graph does.
_CUT_POWER, _LOST_CUT_POWER = 0.18, 0.55
_COUNT_CUT_WEIGHT, _COUNT_POWER = 3.0, 0.25
# A mixture is fitted only with so many rows for each cluster, and so many clusters at most.
_LEAST_ROWS, _MAX_COMPONENTS = 3, 100
# Where the components leave out more of the variance, the last ones are noise, not to be whitened.
_MAX_WHITENED_LOSS = 0.5
# Of term counts, such components are the commonest terms, and a mixture splits rows by having one.
_MAX_LOSS_OF_COUNTS = 0.9


class Evidence(NamedTuple):
    """What speaks for a candidate.

    Attributes:
        candidate: The clusters.
        count: How many were asked for.
        gain: By how many nats a row a Gaussian for each cluster beats a single Gaussian.
        penalty: The BIC's charge for the clusters' means, in nats a row.
        cut: The normalised cut of the neighbour graph.
        lost: The share of the rows' variance that the graph sees, and the Gaussians do not.
    """

    candidate: Candidate
    count: int  # type: ignore[assignment]
    gain: float
    penalty: float
    cut: float
    lost: float

    @property
    def score(self) -> float:
        """Ranks the candidates for one number of clusters."""
        power = _CUT_POWER + _LOST_CUT_POWER * self.lost
        # Rounded, so that the same clusters in another order tie.
        return round((LEAST_GAIN + max(0, self.gain)) / (LEAST_CUT + self.cut) ** power, 4)

    @property
    def count_score(self) -> float:
        """Ranks the best candidates for different numbers of clusters."""
        gain = LEAST_GAIN + max(0, self.gain - self.penalty)
        return gain * math.exp(-_COUNT_CUT_WEIGHT * self.cut) / self.count**_COUNT_POWER


def best_count(found: list[Evidence]) -> Evidence:
    """The best of what was `found` for different numbers of clusters."""
    return max(found, key=lambda one: one.count_score)


def fits_mixture(count: int, n_rows: int) -> bool:
    """Whether a mixture of `count` components is worth fitting to `n_rows`."""
    return 1 < count <= min(_MAX_COMPONENTS, n_rows // _LEAST_ROWS)


def weigh_candidates(sample: Sample, graph: Graph, count: int) -> list[Evidence]:
    """Fit every kind of candidate with `count` clusters to a `sample`, whose `graph` this is."""
    misleads = sample.are_counts and sample.lost > _MAX_LOSS_OF_COUNTS
    kinds = KINDS if fits_mixture(count, len(sample)) and not misleads else KINDS[-1:]
    if sample.lost > _MAX_WHITENED_LOSS:
        kinds = tuple(kind for kind in kinds if kind != "mixture from whitened")
    *mixtures, cut = (sample.candidate(kind, count) for kind in kinds)
    complete = [one for one in mixtures if len(one.clusters.unique()) == count]
    penalty = count * sample.points.shape[1] * math.log(len(sample)) / (2 * len(sample))

    def evidence(candidate: Candidate) -> Evidence:
        gain, cut = sample.gain(candidate.clusters, count), graph.cut(candidate.clusters, count)
        return Evidence(candidate, count, gain, penalty, cut, sample.lost)

    return list(map(evidence, (*complete, cut)))


def best_by_count(
    sample: Sample, graph: Graph, counts: list[int], patience: float
) -> list[Evidence]:
    """The best candidate for each of the `counts`, as `weigh_candidates` has `sample` and `graph`.

    The search ends once `patience` counts in a row have not beaten the best.
    """
    found: list[Evidence] = []
    for count in counts:
        found.append(max(weigh_candidates(sample, graph, count), key=lambda one: one.score))
        if count - best_count(found).count >= patience:
            break
    return found
