"""What a view's scaling is worked out from: a few numbers for each column."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lightning_rbm.schema.matrices import CACHED_VALUES, Matrix, chunks, dense
from lightning_rbm.schema.numbers import column_range

_QUANTILE_ROWS = 10_000
# The reciprocal of a narrower range would overflow.
_LEAST_SPAN = 1e-305


@dataclass(frozen=True)
class Summary:
    """One number for each column. Moments are of the column mapped to [0, 1], so none overflows."""

    low: np.ndarray
    high: np.ndarray
    span: np.ndarray
    unit_mean: np.ndarray
    unit_variance: np.ndarray
    two_valued: np.ndarray
    share_nonzero: np.ndarray

    @classmethod
    def of(cls, numbers: Matrix, limits: tuple[np.ndarray, np.ndarray] | None = None) -> "Summary":
        """Of the numbers as they are, or clipped to `limits`."""
        low, high = limits or column_range(numbers)
        span = np.where(high - low > _LEAST_SPAN, high - low, 1.0)

        def terms(cells: np.ndarray, columns: np.ndarray | slice) -> list[np.ndarray]:
            # `fmax` takes a gap to the low end, where it adds nothing.
            unit = np.minimum(np.fmax(cells, low[columns]), high[columns])
            unit -= low[columns]
            unit /= span[columns]
            square = unit * unit
            return [cells == cells, unit, square, unit - square, abs(cells) > 0]

        known, *sums = _column_sums(numbers, terms)
        mean, square, between, nonzero = sums / known.clip(min=1)
        return cls(low, high, span, mean, (square - mean**2).clip(min=0), between == 0, nonzero)

    @property
    def mean(self) -> np.ndarray:
        return self.low + self.unit_mean * self.span

    @property
    def varies(self) -> np.ndarray:
        return self.high - self.low > _LEAST_SPAN

    def tamed(self, numbers: Matrix) -> "Summary":
        """Without the values further from a column's central 98% than that is wide."""
        low, high = self.low.copy(), self.high.copy()
        # In any other column, the central 98% is one value or the whole range.
        suspects = np.flatnonzero(~self.two_valued & (self.share_nonzero > 0.005))
        sample = numbers[:: 1 + numbers.shape[0] // _QUANTILE_ROWS]
        for piece in chunks(len(suspects), sample.shape[0]):
            columns = suspects[piece]
            cells = np.array(dense(sample[:, columns]), np.float64, order="F")
            low[columns], high[columns] = _tame_range(cells, low[columns], high[columns])
        unchanged = np.array_equal([low, high], [self.low, self.high])
        return self if unchanged else Summary.of(numbers, (low, high))


def _column_sums(
    numbers: Matrix, terms: Callable[[np.ndarray, np.ndarray | slice], list[np.ndarray]]
) -> np.ndarray:
    """For each of the terms of a cell, its sum down each column."""
    n_rows, width = numbers.shape
    if sparse.issparse(numbers):
        zeros = n_rows - np.bincount(numbers.indices, minlength=width)
        stored = [
            np.bincount(numbers.indices, t, width) for t in terms(numbers.data, numbers.indices)
        ]
        return stored + zeros * np.array(terms(np.zeros(width), slice(None)))
    pieces = (numbers[rows] for rows in chunks(n_rows, width, CACHED_VALUES // 2))
    sums = (np.array([term.sum(0) for term in terms(piece, slice(None))]) for piece in pieces)
    return sum(sums, start=np.zeros(width))


def _tame_range(
    sample: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    sample.sort(axis=0)
    known, columns = (~np.isnan(sample)).sum(0), np.arange(sample.shape[1])
    tail = np.where(known >= 20, np.maximum(1, known // 100), 0)
    inner_low, inner_high = sample[tail, columns], sample[known - 1 - tail, columns]
    reach = np.where(inner_high > inner_low, inner_high - inner_low, np.inf)
    floor, ceiling = inner_low - reach, inner_high + reach
    tame = np.where((sample >= floor) & (sample <= ceiling), sample, np.nan)
    return (
        np.where(low < floor, np.fmin.reduce(tame), low),
        np.where(high > ceiling, np.fmax.reduce(tame), high),
    )
