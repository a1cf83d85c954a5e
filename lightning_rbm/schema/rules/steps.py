"""`Steps`: a function from one column's values, or bands of its numbers, to another column."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from itertools import count, pairwise
from typing import Self

import numpy as np
import pandas as pd

from lightning_rbm.schema.column import FEW
from lightning_rbm.schema.rules.sample import Sample

_MAX_BANDS = 50
# A look-up table has only the common numbers, which must be in this share of the rows.
_COVERED = 0.9


@dataclass(frozen=True)
class Steps:
    """A look-up table or, if it has `edges`, a step function.

    Attributes:
        outcomes: The output for each level or band.
        levels: A table's values, the commonest first.
        edges: Where each band but the first begins.
        step: How far below the next edge a band ends.
    """

    outcomes: list[float]
    levels: list[float]
    edges: list[float] | None = None
    step: float = 0.0

    def __call__(self, source: np.ndarray) -> np.ndarray:
        """The outcome for each cell of the `source`, or NaN if there is none."""
        if self.edges is None:
            steps = pd.Index(self.levels).get_indexer(source)
        else:
            steps = np.where(np.isfinite(source), np.searchsorted(self.edges, source, "right"), -1)
        return np.append(self.outcomes, np.nan)[steps]

    def nearest_source(self, source: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """Invert the function: find the commonest level or nearest number with each outcome."""
        firsts = {outcome: n for n, outcome in reversed([*enumerate(self.outcomes)])}
        steps = np.array([firsts.get(outcome, -1) for outcome in outcomes.tolist()], int)
        if self.edges is None:
            return np.where(steps < 0, source, np.append(self.levels, 0)[steps])
        ends = np.array([-np.inf, *self.edges, np.inf])
        inside = source.clip(ends[steps], (ends[steps + 1] - self.step).round(10))
        return np.where(steps < 0, source, inside)

    @classmethod
    def candidates(cls, sample: Sample, source: int, outcomes: np.ndarray) -> Iterator[Self]:
        """Yield the step function and the look-up table that might map a column to outcomes."""
        is_known = ~np.isnan(cells := sample.cells[:, source])
        if source in sample.numbers and sample.n_levels(source) > FEW:
            is_used = sample.is_common(outcomes) & is_known
            bands = pd.Series(cells[is_used]).groupby(outcomes[is_used])
            if 1 < bands.ngroups <= _MAX_BANDS:
                order = bands.median().sort_values().index.tolist()
                members = (bands.get_group(outcome).to_numpy() for outcome in order)
                edges = [_best_edge(*neighbours) for neighbours in pairwise(members)]
                if (np.diff(edges) > 0).all():
                    yield cls(order, [], edges, sample.step(source))
        if source in sample.choices or sample.is_common(cells).sum() >= _COVERED * is_known.sum():
            yield cls.of_levels(sample, source, outcomes)

    @classmethod
    def of_levels(cls, sample: Sample, source: int, outcomes: np.ndarray) -> Self:
        """Build a look-up table that maps each level of a column to its commonest outcome."""
        cells = sample.cells[:, source]
        is_used = sample.is_common(cells) | (source in sample.choices)
        pairs = pd.DataFrame({"level": cells, "outcome": outcomes})[is_used].value_counts()
        best = pairs.reset_index().drop_duplicates("level")
        return cls(best["outcome"].tolist(), best["level"].tolist())


def _best_edge(lower: np.ndarray, upper: np.ndarray) -> float:
    """The round number that best separates a lower set of values from an upper one."""
    values = np.union1d(lower, upper)
    errors = np.sort(upper).searchsorted(values) - np.sort(lower).searchsorted(values)
    first = int(errors.argmin())
    return roundest(values[first - 1] if first else values[0] - abs(values[0]) - 1, values[first])


def roundest(above: float, most: float) -> float:
    """The number with the fewest digits in the interval (above, most]."""
    exact = Decimal(repr(float(most)))
    powers = count(exact.adjusted() + 1, -1)
    floors = (exact.scaleb(-power).to_integral(ROUND_FLOOR).scaleb(power) for power in powers)
    return next(float(floor) for floor in floors if float(floor) > above or floor == exact)
