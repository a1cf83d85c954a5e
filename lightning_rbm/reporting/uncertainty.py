"""How far a score on some test rows may be from the score on all rows of their kind.

Each score is about the mean of its rows' influences. These are summed within each group of rows,
so many rows of a few subjects count as a few.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

_CONFIDENCE = 0.95
# The rule of three: a perfect share still gets a margin of this over the number of groups.
_UNSEEN = 3.0


class Statistic(NamedTuple):
    """A score of some rows.

    Attributes:
        value: The score.
        influences: Each row's part in its error, with a mean of 0.
        floor: The margin that remains if the rows all have the same part.
        weights: Each row's part in its denominator, if that is not the number of rows.
    """

    value: float
    influences: np.ndarray
    floor: float = 0.0
    weights: np.ndarray | None = None

    def margin(self, groups: np.ndarray) -> float | None:
        """Half the width of its 95% interval, by a jackknife over the rows' `groups`, if any."""
        own = np.unique(groups, return_inverse=True)[1]
        sums, shares = np.bincount(own, self.influences), np.bincount(own, self.weights)
        if np.count_nonzero(shares) < 2:
            return None
        shares = shares / shares.sum()
        changes = sums / len(groups) / (1 - shares).clip(min=1e-12)
        error = math.sqrt(changes @ changes * (1 - 1 / len(sums)))
        # A few groups that outweigh the rest are all that counts.
        freedom = max(1, 1 / (shares @ shares) - 1)
        return math.hypot(stats.t.ppf((1 + _CONFIDENCE) / 2, freedom) * error, self.floor)

    def less(self, other: Self) -> Self:
        """Its lead over an `other` model's score on the same rows."""
        influences = self.influences - other.influences
        return self._replace(value=self.value - other.value, influences=influences)


def mean(values: np.ndarray) -> Statistic:
    """The mean of `values`."""
    return Statistic(float(values.mean()), values - values.mean())


def share(hits: np.ndarray, groups: np.ndarray) -> Statistic:
    """The share of the rows of some `groups` that are `hits`."""
    return mean(hits)._replace(floor=min(1, _UNSEEN / len(np.unique(groups))))


def root_mean(squares: np.ndarray) -> Statistic:
    """The root of the mean of `squares`."""
    root = math.sqrt(squares.mean())
    return Statistic(root, (squares - squares.mean()) / (2 * root or 1))


def reduction(losses: np.ndarray, plain: np.ndarray) -> Statistic:
    """The share by which the rows' `losses` are less than the `plain` ones, as R² is."""
    left = losses.mean() / (total := plain.mean() or 1)
    return Statistic(float(1 - left), (left * plain - losses) / total, weights=plain)


def balanced_accuracy(hits: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Statistic:
    """The mean, over the classes among the `labels`, of their rows' share of `hits`."""
    _, own, counts = np.unique(labels, return_inverse=True, return_counts=True)
    recalls = np.bincount(own, hits) / counts
    influences = (hits - recalls[own]) * len(hits) / counts[own] / len(counts)
    return Statistic(float(recalls.mean()), influences, _floor_of_classes(labels, groups))


def roc_auc(probabilities: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Statistic:
    """The mean area under each class's ROC curve, by the placements of DeLong et al. (1988)."""
    areas, influences = [], np.zeros(len(labels))
    for own in np.unique(labels):
        values, is_own = probabilities[:, own], labels == own
        placements = stats.rankdata(values)
        for side in (is_own, ~is_own):  # The share of the other side's rows that lie below.
            placements[side] = (placements[side] - stats.rankdata(values[side])) / (~side).sum()
        areas.append(area := placements[is_own].mean())
        rate = is_own.mean()
        influences += np.where(
            is_own, (placements - area) / rate, (1 - placements - area) / (1 - rate)
        )
    return Statistic(
        float(np.mean(areas)), influences / len(areas), _floor_of_classes(labels, groups)
    )


def _floor_of_classes(labels: np.ndarray, groups: np.ndarray) -> float:
    """The least margin of an AUC. A misranked row is still right in half of its pairs."""
    counts = np.unique(np.unique(np.c_[labels, groups], axis=0)[:, 0], return_counts=True)[1]
    return float(np.linalg.norm(_UNSEEN / 2 / counts) / len(counts))
