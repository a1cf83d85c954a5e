"""The rule that chooses among the candidates, and among numbers of clusters, without labels."""

import math
from typing import NamedTuple

import numpy as np
from sklearn.metrics import normalized_mutual_info_score

from lightning_rbm.clustering.candidates import Candidate, Method, candidates, worth_trying
from lightning_rbm.clustering.sample import Sample

# Clusters that leak less than this count as well separated.
_GAP = 0.01
# They also need this share of the mean size, since a few near-copies are well separated too.
_LEAST_SIZE = 0.25


class Evidence(NamedTuple):
    """What speaks for a candidate.

    Attributes:
        candidate: The clusters.
        count: How many were asked for.
        followed: The share of the examples that are in their own cluster.
        gain: By how many nats a row a Gaussian for each cluster beats a single Gaussian.
        penalty: The BIC's charge for the clusters' means, in nats a row.
        leak: The greatest share of a cluster's nearest neighbours that are in other clusters.
        agreement: Its mean normalised mutual information with all candidates of that count.
    """

    candidate: Candidate
    count: int  # type: ignore[assignment]
    followed: float
    gain: float
    penalty: float
    leak: float
    agreement: float

    @property
    def has_gaps(self) -> bool:
        """Whether the clusters are well separated: almost no row has a neighbour in another."""
        return self.leak < _GAP

    @property
    def rank(self) -> tuple[float, ...]:
        """Orders the candidates for one number of clusters."""
        # Rounded, so that the same clusters in another order tie.
        score = round(max(0, self.gain) * self.agreement, 4)
        sizes = self.candidate.clusters.bincount().float()
        is_parted = self.has_gaps and bool(sizes.min() >= _LEAST_SIZE * sizes.mean())
        return self.followed, is_parted, score

    @property
    def count_score(self) -> float:
        """Orders the best candidates for different numbers of clusters."""
        return self.followed * max(0, self.gain - self.penalty) * (1 - self.leak)


def weigh_candidates(sample: Sample, found: list[Candidate], count: int) -> list[Evidence]:
    """Measure each candidate's gain, leak and agreement with the others."""
    found = [one for one in found if len(one.clusters.unique()) == count] or found[-1:]
    agreement = np.eye(len(found))
    for i, j in zip(*np.triu_indices(len(found), 1), strict=True):
        pair = found[i].clusters.numpy(), found[j].clusters.numpy()
        agreement[i, j] = agreement[j, i] = normalized_mutual_info_score(*pair)
    penalty = count * sample.points.shape[1] * math.log(len(sample)) / (2 * len(sample))

    def evidence(candidate: Candidate, agreement: float) -> Evidence:
        clusters = candidate.clusters
        followed, gain = sample.followed(clusters), sample.gain(clusters, count)
        return Evidence(candidate, count, followed, gain, penalty, sample.leak(clusters), agreement)

    return list(map(evidence, found, agreement.mean(1).tolist()))


def best_by_count(
    sample: Sample, method: Method, counts: range, patience: float = math.inf
) -> list[Evidence]:
    """The best candidate of a `method` for each of the `counts` of a `sample`'s clusters.

    The search ends once `patience` counts in a row have not beaten the best.
    """
    best: list[Evidence] = []
    for count in counts:
        kinds = worth_trying(sample, method, count)
        found = weigh_candidates(sample, list(candidates(sample, kinds, count)), count)
        best.append(max(found, key=lambda one: one.rank))
        if count - best_count(best).count >= patience:
            break
    return best


def best_count(found: list[Evidence]) -> Evidence:
    """The best of what was `found` for different numbers of clusters."""
    return max(found, key=lambda one: one.count_score)
