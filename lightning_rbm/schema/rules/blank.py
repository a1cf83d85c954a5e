"""`Blank`: a cell that is blank or zero when another has certain values, as a renter's loan is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import gammaln

from lightning_rbm.schema.rules.base import BLANK, Rule
from lightning_rbm.schema.rules.dependence import Dependence
from lightning_rbm.schema.rules.sample import EXCEPTIONS, LEAST_BY_CHANCE, Sample
from lightning_rbm.schema.rules.steps import Steps, roundest
from lightning_rbm.schema.rules.wording import Wording

# How many of the columns that best predict a blank are tried as its source.
_SOURCES = 3
# A rule about zeros is exact, so its source must have at least this information gain.
_TOLD_OF_ZEROS = 0.3
# The significance level for deciding that a level's rows are not all blank by chance.
_LEVEL_BY_CHANCE = 1e-8


@dataclass(frozen=True)
class Blank(Rule):
    """The first column is blank, or zero, where the `steps` of the second give 1.

    Attributes:
        is_exact: Whether the column is blank only there, and has no ordinary missing values.
        nonzero: For a rule about zeros, a usual value of the other rows. Otherwise None.
    """

    kind = "blank"
    steps: Steps
    is_exact: bool
    nonzero: float | None

    @classmethod
    def find(cls, dependence: Dependence, may_be_blank: list[int]) -> Iterator[Self]:
        """Yield the rules that explain a sample's zeros, and the blanks in the given columns."""
        sample = dependence.sample
        sources = sorted(sample.numbers + sample.choices)
        counts = [(position, True) for position in sample.numbers if sample.n_levels(position) > 2]
        counts.sort(key=lambda own: -sample.n_levels(own[0]))  # An amount follows from its count.
        for target, is_zero in [*((position, False) for position in may_be_blank), *counts]:
            facts = _facts(sample, target, is_zero)
            own = facts[sample.searched]
            if 2 * min((own == 0).sum(), (own == 1).sum()) < LEAST_BY_CHANCE:
                continue
            told = dependence.gains(sources, own == 1, ~np.isnan(own))
            told[np.equal(sources, target)] = 0
            best = np.argsort(-told, kind="stable")[:_SOURCES]
            for source in np.take(sources, best[told[best] > _TOLD_OF_ZEROS * is_zero]).tolist():
                if rule := cls._fit(sample, [target, source], is_zero, facts):
                    yield rule
                    # A further rule must explain other blanks.
                    facts = np.where(rule.steps(sample.cells[:, source]) == 1, np.nan, facts)

    @classmethod
    def parse(cls, text: str, sample: Sample) -> Self | None:
        wording = sample.wording
        found = wording.match(r"NAME is (blank|0) (exactly )?when NAME ?(is |<=?|>=?) ?(.+)", text)
        if not found:
            return None
        name, empty, exactly, other, verb, words = found
        target = sample.number(name) if empty == "0" else wording.position(name)
        if verb.lower() == "is ":
            source, levels = sample.value(other), re.findall(r'("[^"]*"|.+?)(?: or |$)', words)
            is_listed = np.isin(
                sample.cells[:, source], [wording.feature(source, w) for w in levels]
            )
            steps = Steps.of_levels(sample, source, is_listed.astype(float))
        else:
            edge = wording.feature(source := sample.number(other), words)
            edge += (step := sample.step(source)) * (verb in ("<=", ">"))
            steps = Steps([float("<" in verb), float(">" in verb)], [], [edge], step)
        return cls([target, source], steps, bool(exactly), _nonzero(sample, target, empty == "0"))

    def describe(self, wording: Wording) -> str:
        (target, source), steps = map(wording.name, self.columns), self.steps
        if steps.edges is None:
            levels = sorted(v for v, says in zip(steps.levels, steps.outcomes, strict=True) if says)
            condition = "is " + " or ".join(wording.value(self.columns[1], v) for v in levels)
        else:
            verb = "<" if steps.outcomes[0] else ">="
            condition = f"{verb} {wording.value(self.columns[1], steps.edges[0])}"
        empty = "blank" if self.nonzero is None else "0"
        return f"{target} is {empty} {'exactly ' * self.is_exact}when {source} {condition}"

    @property
    def empty(self) -> float:
        """What the first column holds when the rule applies."""
        return BLANK if self.nonzero is None else 0.0

    def broken(self, cells: np.ndarray) -> np.ndarray:
        says, is_empty = self.steps(cells[1]), cells[0] == self.empty
        return np.where(is_empty, (says == 0) & self.is_exact, (says == 1) & np.isfinite(cells[0]))

    def derive(self, cells: np.ndarray, free: np.ndarray) -> None:
        is_due = free[0] & (self.steps(cells[1]) == 1)
        cells[0, is_due], free[0, is_due] = self.empty, False

    def force(self, cells: np.ndarray, free: np.ndarray, upward: bool) -> None:
        if self.nonzero is not None:
            cells[0, free[0] & self.broken(cells)] = self.nonzero
        is_due = free[1] & self.broken(cells)
        target, source = cells[:, is_due]
        cells[1, is_due] = self.steps.nearest_source(source, target == self.empty)
        free[1, is_due] = False

    @classmethod
    def _fit(
        cls, sample: Sample, columns: list[int], is_zero: bool, facts: np.ndarray
    ) -> Self | None:
        """`facts` says whether each row's cell is empty, with NaN for a row that does not count."""
        cells = np.where(facts == 1, 0 if is_zero else BLANK, facts + 1)
        is_whole = np.array_equal(facts, _facts(sample, columns[0], is_zero), equal_nan=True)
        for steps in Steps.candidates(sample, columns[1], facts):
            rule = cls(columns, steps, True, _nonzero(sample, columns[0], is_zero))
            if is_whole and any(steps.outcomes) and sample.holds(rule, cells):
                return rule
            if not is_zero:  # Many numbers are often 0 in some rows, and by no rule.
                steps = _surely_empty(steps, sample.cells[:, columns[1]], facts)
                if sample.holds(rule := replace(rule, steps=steps, is_exact=False), cells):
                    return rule
        return None


def _facts(sample: Sample, target: int, is_zero: bool) -> np.ndarray:
    cells = sample.cells[:, target]
    return 1 - np.sign(abs(cells)) if is_zero else sample.is_blank[:, target].astype(float)


def _nonzero(sample: Sample, target: int, is_zero: bool) -> float | None:
    """A round, typical non-zero value of the column, for a rule about zeros."""
    if not is_zero:
        return None
    cells = sample.cells[:, target]
    if not len(cells := cells[abs(cells) > 0]):
        return 1.0
    low, high = np.quantile(cells, [0.25, 0.75], method="nearest")
    return roundest(np.nextafter(low, -np.inf), high) or float(np.sign(high))


def _surely_empty(steps: Steps, source: np.ndarray, facts: np.ndarray) -> Steps:
    """Keep the 1s only for the levels whose rows are nearly all blank, and not by chance."""
    numbers = replace(steps, outcomes=list(range(len(steps.outcomes))))(source)
    is_used = ~np.isnan(numbers + facts)
    rows, hits = (
        np.bincount(numbers[is_used].astype(int), weights, len(steps.outcomes))
        for weights in (None, facts[is_used])
    )
    is_sure = hits >= (1 - EXCEPTIONS) * rows
    # The hypergeometric chance of so many blanks among a level's rows.
    ways = _log_ways(rows, hits) + _log_ways(rows.sum() - rows, hits.sum() - hits)
    is_sure &= ways - _log_ways(rows.sum(), hits.sum()) < np.log(_LEVEL_BY_CHANCE)
    return replace(steps, outcomes=is_sure.astype(float).tolist())


def _log_ways(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
