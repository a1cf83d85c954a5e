"""`Steps`: a function from one column's values, or bands of its numbers, to another column."""

from collections.abc import Iterator, Sequence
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
        outcomes: The output for each level or band, or None where it is too rare to store.
        levels: A table's values, the commonest first.
        edges: Where each band but the first begins.
        step: How far below the next edge a band ends.
    """

    outcomes: Sequence[float | None]
    levels: list[float]
    edges: list[float] | None = None
    step: float = 0.0

    def __call__(self, source: np.ndarray) -> np.ndarray:
        """The outcome for each cell of the `source`, or NaN if there is none."""
        if self.edges is None:
            steps = pd.Index(self.levels).get_indexer(source)
        else:
            steps = np.where(np.isfinite(source), np.searchsorted(self.edges, source, "right"), -1)
        return np.array([*self.outcomes, None], float)[steps]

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
        """Yield the step function and the look-up table that might map a column to outcomes.

        Infinity marks an outcome that is too rare to store.
        """
        is_known = ~np.isnan(cells := sample.cells[:, source])
        rare = cells[np.isinf(outcomes) & is_known]
        outcomes = np.nan_to_num(outcomes, nan=np.nan, posinf=np.nan)
        if source in sample.numbers and sample.n_levels(source) > FEW:
            is_used = sample.is_common(outcomes) & is_known
            common = pd.Series(cells[is_used]).groupby(outcomes[is_used])
            if 1 < common.ngroups <= _MAX_BANDS:
                bands = [*common, *_between(rare, common.min(), common.max())]
                order, members = zip(*sorted(bands, key=lambda band: band[1].median()), strict=True)
                edges = [_best_edge(*neighbours) for neighbours in pairwise(members)]
                if (np.diff(edges) > 0).all():
                    yield cls(list(order), [], edges, sample.step(source))
        if source in sample.choices or sample.has_common(source).sum() >= _COVERED * is_known.sum():
            yield cls.of_levels(sample, source, outcomes)

    @classmethod
    def of_levels(cls, sample: Sample, source: int, outcomes: np.ndarray) -> Self:
        """Build a look-up table that maps each level of a column to its commonest outcome."""
        cells = sample.cells[:, source]
        is_used = sample.has_common(source) | (source in sample.choices)
        pairs = pd.DataFrame({"level": cells, "outcome": outcomes})[is_used].value_counts()
        best = pairs.reset_index().drop_duplicates("level")
        return cls(best["outcome"].tolist(), best["level"].tolist())


def _between(rare: np.ndarray, lows: pd.Series, highs: pd.Series) -> list[tuple[None, pd.Series]]:
    """Bands without an outcome, for the `rare` rows that lie between or beyond the other bands.

    Such rows are no exceptions, so the neighbouring bands must not reach them.
    """
    started, ended = np.sort(lows).searchsorted(rare, "right"), np.sort(highs).searchsorted(rare)
    is_apart = started == ended
    return [(None, own) for _, own in pd.Series(rare[is_apart]).groupby(ended[is_apart])]


def _best_edge(lower: pd.Series, upper: pd.Series) -> float:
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
