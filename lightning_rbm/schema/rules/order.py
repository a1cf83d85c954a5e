"""`Order`: a number that is never greater than another, or a date that is never later."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from lightning_rbm.schema.rarity import LEAST_ROWS
from lightning_rbm.schema.rules.base import Rule
from lightning_rbm.schema.rules.sample import EXCEPTIONS_OF_CHANCE, LEAST_BY_CHANCE, Sample
from lightning_rbm.schema.rules.wording import Wording

# Take the 50 rows closest to the bound. At most 2 may lie equally close on its wrong side.
_NEAREST, _NEAR_MISSES = 50, 2
_LEAST_LOOSE, _ROWS_FOR_A_LOOSE = 5, 200


@dataclass(frozen=True)
class Order(Rule):
    """The first column is at most the second.

    Attributes:
        gap: By how much it is less, if the two are never equal. Otherwise 0.
        decimals: Each column's number of decimals, or None if it is not rounded.
    """

    kind = "order"
    gap: float
    decimals: list[int | None]

    @classmethod
    def find(cls, sample: Sample) -> Iterator[Self]:
        """Yield the orders in a `sample`, but none that follows from two others."""
        cells = sample.cells[sample.searched][:, sample.numbers].T.copy()
        exceptions, by_chance = (
            np.array([(own > cells).sum(1) for own in first]).reshape(len(cells), len(cells))
            for first in (cells, np.roll(cells, 1, 1))
        )
        is_order = (by_chance >= LEAST_BY_CHANCE) & (exceptions <= EXCEPTIONS_OF_CHANCE * by_chance)
        is_order &= ~is_order.T  # Columns that are equal are a sum.
        is_order &= is_order.astype(float) @ is_order == 0
        pairs = np.argwhere(is_order)[np.argsort(-by_chance[is_order], kind="stable")]
        # Where rows only thin out towards the bound, about one more in as many will cross it.
        n_loose = max(_LEAST_LOOSE, cells.shape[1] // _ROWS_FOR_A_LOOSE)
        for pair in np.take(sample.numbers, pairs).tolist():
            rows, step = sample.cells[sample.searched, pair], min(map(sample.step, pair))
            margins = np.diff(rows[rows.any(1)])[:, 0]  # Two zeros say nothing.
            nearest = np.sort(margins[margins >= 0])[:_NEAREST]
            misses = (margins < 0) & (margins >= -nearest.max(initial=step) - step / 2)
            if not len(nearest) or misses.sum() > _NEAR_MISSES:
                continue  # Typing errors would lie anywhere.
            is_loose = nearest[len(nearest) // 5] > nearest[-1] / 3
            if n_loose >= is_loose and sample.holds(cls._of(sample, pair, is_strict=False)):
                n_loose -= is_loose
                # Ties are ruled out only if they would have been seen.
                is_near = np.isclose(margins, step).sum() >= LEAST_ROWS
                yield cls._of(sample, pair, bool(is_near and (rows[:, 0] != rows[:, 1]).all()))

    @classmethod
    def parse(cls, text: str, sample: Sample) -> Self | None:
        if not (found := sample.wording.match("NAME ?(<=?|>=?) ?NAME", text)):
            return None
        pair = [sample.number(name) for name in found[::2]]
        return cls._of(sample, pair if "<" in found[1] else pair[::-1], "=" not in found[1])

    def describe(self, wording: Wording) -> str:
        return (" < " if self.gap else " <= ").join(map(wording.name, self.columns))

    def broken(self, cells: np.ndarray) -> np.ndarray:
        is_above = cells[0] >= cells[1] if self.gap else cells[0] > cells[1]
        return is_above & np.isfinite(cells).all(0)

    def force(self, cells: np.ndarray, free: np.ndarray, upward: bool) -> None:
        moved, sign = (1, 1) if upward else (0, -1)
        is_due = free[moved] & self.broken(cells)
        bounds = cells[1 - moved, is_due] + sign * self.gap
        if (decimals := self.decimals[moved]) is not None:
            steps = np.ceil((sign * bounds * 10.0**decimals).round(4))
            bounds = (sign * steps / 10.0**decimals).round(decimals)
        cells[moved, is_due] = bounds

    @classmethod
    def _of(cls, sample: Sample, pair: list[int], is_strict: bool) -> Self:
        return cls(pair, is_strict * min(map(sample.step, pair)), list(map(sample.decimals, pair)))
