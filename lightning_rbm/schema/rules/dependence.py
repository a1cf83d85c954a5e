"""`Dependence`: how much each column of a sample tells about a fact, such as a blank cell."""

from functools import cache, lru_cache

import numpy as np
from scipy.special import xlogy

from lightning_rbm.schema.rarity import LEAST_ROWS, blurred
from lightning_rbm.schema.rules.sample import Sample

_BUCKETS = 16


class Dependence:
    """The searched rows of a `sample`, with each column cut into bins when it is first needed."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.edges, self.buckets = cache(self._edges), cache(self._buckets)
        # A search asks about many facts with the same sources.
        self._stacked = lru_cache(1)(self._stack)

    def gains(self, sources: list[int], fact: np.ndarray, is_used: np.ndarray) -> np.ndarray:
        """Each source's information gain about a binary fact, as a share of the fact's entropy.

        `fact` and `is_used` mask the searched rows. A BIC penalty removes the gain of chance.
        """
        if not sources:
            return np.empty(0)
        codes, fact = self._stacked(*sources)[:, is_used], fact[is_used]
        width = codes.max(initial=0) + 1
        cells, size = codes + width * np.arange(len(codes))[:, None], len(codes) * width
        rows, hits = (np.bincount(own.ravel(), minlength=size) for own in (cells, cells[:, fact]))
        rows, hits = rows.reshape(-1, width), hits.reshape(-1, width)
        plain = _log_likelihood(hits.sum(1), rows.sum(1))
        penalty = ((rows > 0).sum(1) - 1) * np.log(max(1, len(fact))) / 2
        return (_log_likelihood(hits, rows).sum(1) - plain - penalty) / (1e-9 - plain)

    def _edges(self, position: int) -> np.ndarray:
        """A column's bin edges: between all its values, or at quantiles if there are many."""
        sample = self.sample
        cells, is_choice = sample.cells[sample.searched, [position]], position in sample.choices
        if not is_choice:
            people = None if sample.people is None else sample.people[sample.searched]
            cells = blurred(cells, people)
        distinct = np.unique(cells := cells[~np.isnan(cells)])
        if len(distinct) > (len(cells) / LEAST_ROWS if is_choice else _BUCKETS):
            shares = np.linspace(0, 1, _BUCKETS, endpoint=False)
            lower = np.unique(np.quantile(cells, shares, method="lower"))
            distinct = np.union1d(lower, distinct[:2])  # The least is often special, as 0 is.
        return distinct[1:]

    def _buckets(self, position: int) -> np.ndarray:
        """The bin of a column in each searched row."""
        sample = self.sample
        cells, is_blank = (
            own[sample.searched, position] for own in (sample.cells, sample.is_blank)
        )
        return buckets(np.where(is_blank, np.nan, np.nan_to_num(cells)), self.edges(position))

    def _stack(self, *positions: int) -> np.ndarray:
        return np.stack([self.buckets(position) for position in positions])


def buckets(cells: np.ndarray, edges: np.ndarray | list[float]) -> np.ndarray:
    """Each cell's bin, counted from 1. A blank cell gets 0."""
    return np.where(np.isnan(cells), 0, 1 + np.searchsorted(edges, cells, "right"))


def _log_likelihood(hits: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return xlogy(hits, hits) + xlogy(rows - hits, rows - hits) - xlogy(rows, rows)
