"""Choosing and fitting the scaling and the unit types of a view's numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from lightning_rbm.io.matrices import (
    CACHED_VALUES,
    Matrix,
    chunks,
    column_range,
    dense,
    fits_in_chunk,
)
from lightning_rbm.io.values import MAX_MAGNITUDE
from lightning_rbm.schema.scaler import Scaler, input_tensor
from lightning_rbm.schema.unskewing import choose_arcsinh, unskewed
from lightning_rbm.schema.view import NumericFeature, View

Scaling = Literal[
    "auto", "unskewed", "range", "clipped", "robust", "minmax", "standard", "tfidf", "none"
]

_CLIPPED_DEVIATIONS = 3
_QUANTILE_ROWS = 10_000
# The reciprocal of a narrower range would overflow.
_LEAST_SPAN = 1e-305


def fit_scaling(
    view: str, names: list[str], numbers: Matrix, scaling: Scaling, units: str, usual: Scaling
) -> View:
    """Fit the scaling of some numbers, and return them as a view without other columns.

    Args:
        view: The view's name.
        names: A name for each column of `numbers`.
        numbers: The training rows, with NaN for a missing value.
        scaling: The scaling. "auto" is `usual`, unless the units or the values call for another.
        units: The unit type. "auto" is Bernoulli for a column of two values, and else Gaussian.
        usual: The scaling that "auto" falls back on.
    """
    stats = unclipped = _Statistics.of(numbers)
    if scaling == "auto":
        scaling = _required_scaling(stats, units, usual) or usual
    origins, widths = np.zeros((2, len(names)))
    if scaling == "unskewed":
        origins, widths = choose_arcsinh(numbers, stats.graded, stats.low, stats.span)
        numbers = unskewed(numbers, origins, widths)
        stats = unclipped = _Statistics.of(numbers) if widths.any() else stats
    if scaling in ("unskewed", "range", "clipped", "robust"):
        stats = stats.without_outliers(numbers)

    # A constant column takes whichever type the others have.
    binary = stats.two_valued & (stats.varies | stats.two_valued.all())
    binary &= (units == "auto") & (scaling not in ("tfidf", "none"))
    shift, gain = _affine(stats, scaling)
    shift = np.where(binary, stats.low, shift)
    gain = np.where(binary, stats.varies / stats.span, gain)
    # Where training had no outlier, a new row may lie outside the range.
    had_outliers = (stats.low > unclipped.low) | (stats.high < unclipped.high)
    clipped = binary | (had_outliers & (scaling != "robust")) | (scaling in ("minmax", "clipped"))
    low, high = stats.low, stats.high
    if scaling == "clipped":
        reach = _CLIPPED_DEVIATIONS * np.sqrt(stats.unit_variance) * stats.span
        low = np.where(binary, low, stats.mean - reach)
        high = np.where(binary, high, stats.mean + reach)
    if scaling == "unskewed":  # Clipped further out, so that a small distant group stays apart.
        low, high = low - stats.span * ~binary, high + stats.span * ~binary
    means = stats.mean
    features = [
        NumericFeature(
            name=name,
            unit="bernoulli" if binary[i] else "gaussian" if units == "auto" else units,
            fill=float(means[i]),
            shift=float(shift[i]),
            gain=float(gain[i]),
            low=float(low[i]) if clipped[i] else None,
            high=float(high[i]) if clipped[i] else None,
        )
        for i, name in enumerate(names)
    ]
    features = list(map(_bent, features, origins.tolist(), widths.tolist()))
    if scaling == "tfidf":
        return _centred(View(view, scaling, tuple(features), (), len(names) ** 0.5), numbers)
    return View(view, scaling, tuple(sorted(features, key=lambda feature: feature.unit)), ())


def _bent(feature: NumericFeature, origin: float, width: float) -> NumericFeature:
    """Restate for raw values a `feature` that was fitted to `unskewed` ones."""
    if not width:
        return feature
    zero = math.asinh(-origin / width)

    def raw(value: float) -> float:
        with np.errstate(over="ignore"):
            unbent = origin + width * np.sinh(value + zero)
        return float(unbent.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE))

    low, high = (None if limit is None else raw(limit) for limit in (feature.low, feature.high))
    fill, shift = raw(feature.fill), feature.shift + zero
    return replace(feature, fill=fill, shift=shift, low=low, high=high, origin=origin, width=width)


@dataclass(frozen=True)
class _Statistics:
    """One number for each column. Moments are of the column mapped to [0, 1], so none overflows."""

    low: np.ndarray
    high: np.ndarray
    span: np.ndarray
    unit_mean: np.ndarray
    unit_variance: np.ndarray
    two_valued: np.ndarray
    share_nonzero: np.ndarray

    @classmethod
    def of(
        cls, numbers: Matrix, limits: tuple[np.ndarray, np.ndarray] | None = None
    ) -> "_Statistics":
        """Of the numbers as they are, or clipped to `limits`."""
        low, high = limits or column_range(numbers)
        span = np.where(high - low > _LEAST_SPAN, high - low, 1.0)

        def terms(cells: np.ndarray, columns: np.ndarray | slice) -> list[np.ndarray]:
            # `fmax` takes a missing value to the low end, where it adds nothing.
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

    @property
    def graded(self) -> np.ndarray:
        """The columns whose central 98% may be more than one value and less than their range."""
        return np.flatnonzero(~self.two_valued & (self.share_nonzero > 0.005))

    def without_outliers(self, numbers: Matrix) -> "_Statistics":
        """With the values clipped that lie further outside the central 98% than its width."""
        low, high = self.low.copy(), self.high.copy()
        suspects = self.graded
        sample = numbers[:: 1 + numbers.shape[0] // _QUANTILE_ROWS]
        for part in chunks(len(suspects), sample.shape[0]):
            columns = suspects[part]
            cells = np.array(dense(sample[:, columns]), np.float64, order="F")
            low[columns], high[columns] = _inlier_range(cells, low[columns], high[columns])
        unchanged = np.array_equal([low, high], [self.low, self.high])
        return self if unchanged else _Statistics.of(numbers, (low, high))


def _required_scaling(stats: _Statistics, units: str, usual: Scaling) -> Scaling | None:
    if units in ("bernoulli", "softplus"):
        return "minmax"
    if units == "poisson":
        return "none"
    if stats.low.min() < 0 or len(stats.low) < 200:
        return None
    if usual == "unskewed":
        # Without labels, rows of flags need their length evened out too. Pixels, of which more
        # are nonzero, lose by a weight for rarity.
        return "tfidf" if stats.share_nonzero.mean() < 0.1 else None
    # In a large vocabulary most words come once in a row at most, and so look binary.
    many_counts = (~stats.two_valued & (stats.share_nonzero < 0.2)).sum() >= 100
    are_counts = many_counts or stats.two_valued.mean() < 0.9
    return "tfidf" if are_counts and stats.share_nonzero.mean() < 0.2 else None


def _affine(stats: _Statistics, scaling: Scaling) -> tuple[np.ndarray, np.ndarray]:
    """Each column's shift and gain. A constant column has the gain 0."""
    zeros = np.zeros_like(stats.low)
    to_unit = stats.varies / stats.span
    match scaling:
        case "none":
            return zeros, zeros + 1
        case "minmax":
            return stats.low, to_unit
        case "tfidf":
            used = stats.share_nonzero > 0
            return zeros, used * (1 - np.log(np.where(used, stats.share_nonzero, 1)))
        case "standard" | "clipped" | "robust":
            variance = stats.unit_variance
        case _:
            variance = stats.unit_variance.sum() / max(stats.varies.sum(), 1)
    return stats.mean, to_unit / np.sqrt(np.where(variance > 0, variance, 1))


def _centred(view: View, numbers: Matrix) -> View:
    """Thousands of inputs of one sign would saturate the hidden units in a few steps."""
    if view.numbers[0].unit != "gaussian":
        return view
    scaler = Scaler(view)
    if sparse.issparse(numbers) and not fits_in_chunk(*numbers.shape):
        sums = scaler.sparse(numbers).deltas.astype(np.float64).sum(0)
    else:
        parts = (scaler.compact(input_tensor(numbers[rows])) for rows in chunks(*numbers.shape))
        sums = sum(part.numpy().sum(0, dtype=np.float64) for part in parts)
    means = (sums / numbers.shape[0]).tolist()
    # Not by `replace`, which is slow for a large vocabulary. No feature of this scaling is bent.
    centred = (
        NumericFeature(f.name, f.unit, f.fill, f.shift, f.gain, f.low, f.high, centre=mean)
        for f, mean in zip(view.numbers, means, strict=True)
    )
    return replace(view, numbers=tuple(centred))


def _column_sums(
    numbers: Matrix, terms: Callable[[np.ndarray, np.ndarray | slice], list[np.ndarray]]
) -> np.ndarray:
    """The column sums of each array that `terms` computes from the cells."""
    n_rows, width = numbers.shape
    if sparse.issparse(numbers):
        zeros = n_rows - np.bincount(numbers.indices, minlength=width)
        stored = [
            np.bincount(numbers.indices, t, width) for t in terms(numbers.data, numbers.indices)
        ]
        return stored + zeros * np.array(terms(np.zeros(width), slice(None)))
    parts = (numbers[rows] for rows in chunks(n_rows, width, CACHED_VALUES // 2))
    sums = (np.array([term.sum(0) for term in terms(part, slice(None))]) for part in parts)
    return sum(sums, start=np.zeros(width))


def _inlier_range(
    sample: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    sample.sort(axis=0)
    known, columns = (~np.isnan(sample)).sum(0), np.arange(sample.shape[1])
    tail = np.where(known >= 20, np.maximum(1, known // 100), 0)
    inner_low, inner_high = sample[tail, columns], sample[known - 1 - tail, columns]
    reach = np.where(inner_high > inner_low, inner_high - inner_low, np.inf)
    floor, ceiling = inner_low - reach, inner_high + reach
    inliers = np.where((sample >= floor) & (sample <= ceiling), sample, np.nan)
    return (
        np.where(low < floor, np.fmin.reduce(inliers), low),
        np.where(high > ceiling, np.fmax.reduce(inliers), high),
    )
