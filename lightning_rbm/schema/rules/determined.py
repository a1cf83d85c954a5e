"""`Determined`: a column that follows from another, such as a town's region or an age band."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from lightning_rbm.schema.recodes import sources_of
from lightning_rbm.schema.rules.base import Rule
from lightning_rbm.schema.rules.sample import EXCEPTIONS_OF_CHANCE, LEAST_BY_CHANCE, Sample
from lightning_rbm.schema.rules.steps import Steps
from lightning_rbm.schema.rules.wording import Wording


@dataclass(frozen=True)
class Determined(Rule):
    """The first column is a function of the second, given by `steps`."""

    kind = "determined"
    steps: Steps

    @classmethod
    def find(cls, sample: Sample) -> Iterator[Self]:
        """Yield the recoded columns of a `sample` whose values can be looked up."""
        columns = sorted(sample.numbers + sample.choices)
        cells = sample.cells[sample.searched][:, columns]
        if sample.people is not None:  # One row a person, or their fixed traits would look linked.
            firsts = np.unique(sample.people[sample.searched], return_index=True)[1]
            cells = cells[np.sort(firsts)] if len(firsts) >= 2 * LEAST_BY_CHANCE else cells
        # Numbers that repeat much may be codes, which have no order.
        have_order = [c in sample.numbers and 4 * sample.n_levels(c) > len(cells) for c in columns]
        # A mistyped row differs from both its neighbours.
        sources = sources_of(cells, np.array(have_order, bool), 2 * EXCEPTIONS_OF_CHANCE)
        for target, source in zip(columns, np.take(columns, sources).tolist(), strict=True):
            if target != source and (rule := cls._fit(sample, target, source)):
                yield rule

    @classmethod
    def parse(cls, text: str, sample: Sample) -> Self | None:
        if not (names := sample.wording.match("NAME follows from NAME", text)):
            return None
        target, source = map(sample.value, names)
        steps = Steps.of_levels(sample, source, sample.cells[:, target])
        return cls._fit(sample, target, source) or cls([target, source], steps)

    def describe(self, wording: Wording) -> str:
        return " follows from ".join(map(wording.name, self.columns))

    def broken(self, cells: np.ndarray) -> np.ndarray:
        says = self.steps(cells[1])
        return np.isfinite(cells[0]) & ~np.isnan(says) & (cells[0] != says)

    def derive(self, cells: np.ndarray, free: np.ndarray) -> None:
        is_due = free[0] & ~np.isnan(says := self.steps(cells[1]))
        cells[0, is_due], free[0, is_due] = says[is_due], False

    def force(self, cells: np.ndarray, free: np.ndarray, upward: bool) -> None:
        is_due = free[1] & self.broken(cells)
        cells[1, is_due] = self.steps.nearest_source(cells[1, is_due], cells[0, is_due])
        free[1, is_due] = False

    @classmethod
    def _fit(cls, sample: Sample, target: int, source: int) -> Self | None:
        outcomes = sample.cells[:, target]
        if target in sample.numbers:  # They will be stored.
            outcomes = np.where(sample.has_common(target) | np.isnan(outcomes), outcomes, np.inf)
        rules = (cls([target, source], own) for own in Steps.candidates(sample, source, outcomes))
        return next((r for r in rules if sample.holds(r) and not r._loses_a_value(sample)), None)

    def _loses_a_value(self, sample: Sample) -> bool:
        """Whether most rows with some common value break the rule, which typos cannot explain."""
        cells = sample.cells[:, self.columns].T
        shares = pd.Series(self.broken(cells)).groupby(cells[0]).transform("mean")
        return bool((shares[sample.has_common(self.columns[0])] > 0.5).any())
