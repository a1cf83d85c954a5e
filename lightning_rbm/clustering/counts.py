"""The numbers of clusters that a fit may try."""

import math
from typing import Literal

import numpy as np

from lightning_rbm.errors import require, whole_number

# A number of clusters, or the least and the greatest to choose from.
Count = int | tuple[int, int] | Literal["auto"]

MAX_CLUSTERS = 1000
_MAX_AUTO_CLUSTERS = 30
_MAX_TRIED_COUNTS = 100


def checked_count(n_clusters: Count | list[int]) -> Count:
    """Check the argument `n_clusters`, and return it in plain types."""
    if isinstance(n_clusters, str):
        require(
            n_clusters == "auto",
            f"`n_clusters` must be a number, a range such as [3, 8], or auto, not {n_clusters!r}.",
        )
        return "auto"
    if not isinstance(n_clusters, list | tuple):
        return _checked_number(n_clusters, least=1)
    counts = [_checked_number(count, least=2) for count in n_clusters]
    require(
        len(counts) == 2 and 0 <= counts[1] - counts[0] < _MAX_TRIED_COUNTS,
        f"A range of `n_clusters` is its least and its greatest, as in [3, 8], and spans "
        f"{_MAX_TRIED_COUNTS} counts at most. {counts} is not.",
    )
    return counts[0], counts[1]


def tried_counts(n_clusters: Count, n_rows: int, n_named: int = 0) -> range:
    """The numbers that `n_clusters` allows for `n_rows`, if `n_named` clusters have examples."""
    if n_clusters == "auto":
        least = max(2, n_named)
        return range(least, 1 + max(least, min(_MAX_AUTO_CLUSTERS, math.isqrt(n_rows))))
    return range(max(int(np.min(n_clusters)), n_named), 1 + int(np.max(n_clusters)))


def _checked_number(count: int, least: int) -> int:
    count = whole_number("n_clusters", count, least)
    require(count <= MAX_CLUSTERS, f"`n_clusters` is {MAX_CLUSTERS} at most.")
    return count
