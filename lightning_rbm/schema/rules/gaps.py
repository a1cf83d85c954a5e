"""Where real rows have gaps that no rule explains, so that samples can have them too."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lightning_rbm.schema.rules.base import Rule
from lightning_rbm.schema.rules.blank import Blank
from lightning_rbm.schema.rules.dependence import buckets, gains, sample_buckets
from lightning_rbm.schema.rules.sample import Sample

# In a wide table, a gap may depend only on the columns just before it.
_MAX_PAIRS = 20_000


class Gap(NamedTuple):
    """The `rates` at which a `column` is blank, in the buckets between a `parent`'s `edges`."""

    column: int
    parent: int
    edges: list[float]
    rates: list[float]

    def draw(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw with `rng` which rows of `features` lack the column."""
        rates = np.take(self.rates, buckets(features[:, self.parent], self.edges))
        return rng.random(len(features)) < rates


def find_gaps(sample: Sample, columns: list[int], rules: Sequence[Rule]) -> Iterator[Gap]:
    """Yield the gaps in some `columns` of a `sample`, in the rows that the `rules` leave open.

    Each depends on one other column, which is complete or comes earlier.
    """
    has_gaps = sample.is_blank.any(0)
    columns = [position for position in columns if has_gaps[position]]
    if not columns:
        return
    n_parents = max(2, _MAX_PAIRS // len(columns))
    parents = [position for position in sample.columns if not has_gaps[position]][-n_parents:]
    codes = [sample_buckets(sample, parent) for parent in parents]
    for column in columns:
        is_open = np.full(len(sample.cells), True)
        for rule in rules:
            if isinstance(rule, Blank) and rule.columns[0] == column and rule.nonzero is None:
                is_open &= rule.steps(sample.cells[:, rule.columns[1]]) == 0
        is_blank = sample.is_blank[is_open, column]
        if is_blank.any():
            gap = Gap(column, column, [], [float(is_blank.mean())] * 2)
            is_open = is_open[sample.searched]
            own = np.array(codes, int).reshape(len(codes), len(is_open))[:, is_open]
            told = gains(own, is_blank := is_blank[: is_open.sum()])
            if told.max(initial=0) > 0:
                edges = sample.edges(parent := parents[told.argmax()]).tolist()
                rows, hits = (
                    np.bincount(own[told.argmax()], weights, len(edges) + 2)
                    for weights in (None, is_blank)
                )
                rates = np.where(rows, hits / rows.clip(min=1), is_blank.mean())
                gap = Gap(column, parent, edges, rates.tolist())
            yield gap
        parents = [*parents, column][-n_parents:]
        codes = [*codes, sample_buckets(sample, column)][-n_parents:]
