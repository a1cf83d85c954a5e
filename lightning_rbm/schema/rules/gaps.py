"""A model of the missing values that no rule explains, so that samples can have them too."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lightning_rbm.schema.rules.blank import Blank
from lightning_rbm.schema.rules.dependence import Dependence, buckets
from lightning_rbm.schema.rules.sample import Sample

# In a wide table, a column's missingness may depend only on the columns just before it.
_MAX_PAIRS = 20_000


class Gap(NamedTuple):
    """How often a column is missing, in each bin of a parent column."""

    column: int
    parent: int
    edges: list[float]
    rates: list[float]

    def draw(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw a mask of the rows in which the column is missing."""
        rates = np.take(self.rates, buckets(features[:, self.parent], self.edges))
        return rng.random(len(features)) < rates


def find_gaps(dependence: Dependence, columns: list[int], rules: Sequence[Blank]) -> Iterator[Gap]:
    """Yield a `Gap` for each column with missing values that the rules do not explain.

    Each depends on one other column, which is complete or comes earlier.
    """
    sample = dependence.sample
    has_gaps, targets = sample.is_blank.any(0), {rule.columns[0] for rule in rules}
    columns = sorted((own for own in columns if has_gaps[own]), key=targets.__contains__)
    n_parents = max(2, _MAX_PAIRS // max(1, len(columns)))
    parents = [own for own in sample.columns if not has_gaps[own]][-n_parents:]
    for column in columns:
        is_blank, left = sample.is_blank[sample.searched, column], _left_open(sample, column, rules)
        if (is_blank & (left > 0)).any():
            told = dependence.gains(parents, is_blank, left > 0)
            parent, edges, cells = column, [], np.zeros(len(left), int)
            if told.max(initial=0) > 0:
                parent = parents[told.argmax()]
                edges, cells = dependence.edges(parent).tolist(), dependence.buckets(parent)
            rows, kept = (np.bincount(cells, w, len(edges) + 2) for w in (left, ~is_blank))
            usual = kept.sum() / rows.sum()
            rates = 1 - np.divide(kept, rows, out=np.full(len(rows), usual), where=rows > 0)
            yield Gap(column, parent, edges, rates.clip(0, 1).tolist())
        parents = [*parents, column][-n_parents:]


def _left_open(sample: Sample, column: int, rules: Sequence[Blank]) -> np.ndarray:
    """For each searched row, the probability that no rule leaves the column blank."""
    left = np.ones(len(sample.cells[sample.searched]))
    for rule in (rule for rule in rules if rule.columns[0] == column):
        says = pd.Series(rule.steps(sample.cells[sample.searched, rule.columns[1]]))
        left *= 1 - says.fillna(says.mean()).fillna(0).to_numpy()
    return left
