"""Rank tests of whether methods differ over several data sets.

`scores` has a row for each data set and a column for each method. Higher is better.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

ALPHA = 0.05
# Scores that lie this close, relative to their size, differ by the rounding of float32.
_NOISE = 1e-6


class RankTest(NamedTuple):
    """A test's `statistic` and `p_value`, and each method's `mean_ranks` (1 is the best)."""

    statistic: float
    p_value: float
    mean_ranks: pd.Series


def with_ties(scores: pd.DataFrame) -> pd.DataFrame:
    """Make the `scores` that differ only by rounding equal, so that they share a rank."""
    values = scores.to_numpy().ravel()
    order = np.argsort(values)
    starts = np.diff(values[order], prepend=-np.inf) > _NOISE * np.maximum(1, abs(values[order]))
    tied = values[order][starts][starts.cumsum() - 1][np.argsort(order)]
    return pd.DataFrame(tied.reshape(scores.shape), scores.index, scores.columns)


def aligned_ranks_test(scores: pd.DataFrame) -> RankTest:
    """Run Friedman's aligned-ranks test, which centres each row of `scores` and ranks them all."""
    aligned = with_ties(scores.sub(scores.mean(axis=1), axis=0))
    ranks = stats.rankdata(-aligned.to_numpy()).reshape(scores.shape)
    statistic = aligned_ranks_statistic(ranks.sum(0), ranks.sum(1))
    p_value = float(stats.chi2.sf(statistic, scores.shape[1] - 1))
    return RankTest(statistic, p_value, pd.Series(ranks.mean(0), scores.columns))


def aligned_ranks_statistic(method_totals: np.ndarray, set_totals: np.ndarray) -> float:
    """Compute Eq. 28 of the MC-AE paper from the rank sums by method and by data set."""
    k, n = len(method_totals), len(set_totals)
    between = np.square(method_totals).sum() - k * n**2 * (k * n + 1) ** 2 / 4
    within = k * n * (k * n + 1) * (2 * k * n + 1) / 6 - np.square(set_totals).sum() / k
    return float((k - 1) * between / within)


def friedman_test(scores: pd.DataFrame) -> RankTest:
    """Run Friedman's test on the `scores` of three or more methods."""
    mean_ranks = scores.rank(axis=1, ascending=False).mean()
    if (scores.nunique(axis=1) == 1).all():
        return RankTest(0.0, 1.0, mean_ranks)
    result = stats.friedmanchisquare(*scores.to_numpy().T)
    return RankTest(float(result.statistic), float(result.pvalue), mean_ranks)


def nemenyi_p_values(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the p-value of Nemenyi's post-hoc test for each pair of methods in `scores`."""
    from scikit_posthocs import posthoc_nemenyi_friedman  # Slow to import.

    values = posthoc_nemenyi_friedman(scores.to_numpy()).to_numpy()
    return pd.DataFrame(values, scores.columns, scores.columns)


def critical_difference(scores: pd.DataFrame) -> float:
    """Return the smallest difference in mean rank that Nemenyi's test finds significant."""
    n, k = scores.shape
    quantile = stats.studentized_range.ppf(1 - ALPHA, k, np.inf)
    return float(quantile * math.sqrt(k * (k + 1) / (12 * n)))
