"""Choosing and fitting the scaling and the unit types of a view's numbers."""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_rbm.io.matrices import (
    CACHED_VALUES,
    Matrix,
    chunks,
    column_range,
    dense,
    random_rows,
)
from lightning_rbm.nn.sparse import SparseRows
from lightning_rbm.schema.rarity import blurred
from lightning_rbm.schema.scaler import Scaler, input_tensor
from lightning_rbm.schema.view import NumericFeature, View

Scaling = Literal["auto", "unskewed", "range", "minmax", "standard", "tfidf", "none"]

# The reciprocal of a narrower range would overflow.
_LEAST_SPAN = 1e-305
# So many columns with so small a share of nonzero values are term counts. Pixels have more.
_LEAST_TERMS, _MAX_TERM_SHARE = 200, 0.1
_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS, _SAMPLE_VALUES = 2000, 200, 2**20
# Without a long tail, the width is so many deviations, which leaves the bulk of the values linear.
_LINEAR_WIDTH = 6.0
# In nats a row. A mild skew is left alone, as it may come from unequal groups or from ties.
_LEAST_GAIN = 0.2
# With a long tail, the width is one of these quantiles of the distances from the origin.
_QUANTILES = (0.1, 0.5, 0.9)
# Keeps every value's distance from the origin, in widths, far from overflowing.
_LEAST_WIDTH = 1e-100
# A column of nearly one value counts as if it had this share of its range as its deviation.
_LEAST_DEVIATION = 1 / 8
_SPAN_STEPS = 32


def fit_scaling(
    view: str,
    names: list[str],
    numbers: Matrix,
    scaling: Scaling,
    units: str | None,
    people: np.ndarray | None = None,
) -> View:
    """Fit the scaling of some numbers, and return them as a view without other columns.

    Args:
        scaling: "auto" is "unskewed", unless the units or the values call for another.
        units: The unit type. "auto" is Bernoulli for a column of two values, and else Gaussian. So
            is None, but sparse flags then count as terms: a clustering must even out their rows.
    """
    stats = _Statistics(numbers)
    if scaling == "auto":
        scaling = _usual_scaling(stats, units)
    # A constant column takes whichever type the others have.
    is_flag = stats.two_valued & (stats.varies | stats.two_valued.all())
    is_flag &= (units in (None, "auto")) & (scaling not in ("tfidf", "none"))
    if not sparse.issparse(numbers):  # A flag stores both its values, so neither may be rare.
        unusual = np.flatnonzero(is_flag & ((stats.low != 0) | (stats.high != 1)))
        is_flag[unusual] = (blurred(numbers[:, unusual], people) == numbers[:, unusual]).all(
            0, where=~np.isnan(numbers[:, unusual])
        )
    shift, gain = _affine(stats, scaling)
    shift, gain = np.where(is_flag, [stats.low, stats.varies / stats.span], [shift, gain])
    fill, (origin, width) = stats.mean, np.zeros((2, len(names)))
    if scaling == "unskewed":
        bent = np.flatnonzero(stats.varies & ~is_flag)
        fitted = _fit_arcsinh(numbers, bent, stats, people).numpy()
        origin[bent], width[bent], shift[bent], gain[bent] = fitted
        fill[bent] = origin[bent] + width[bent] * np.sinh(shift[bent])
    features = [
        NumericFeature(
            name=name,
            unit="bernoulli" if is_flag[i] else "gaussian" if units in (None, "auto") else units,
            fill=float(fill[i]),
            shift=float(shift[i]),
            gain=float(gain[i]),
            low=float(stats.low[i]) if scaling == "minmax" else None,
            high=float(stats.high[i]) if scaling == "minmax" else None,
            origin=float(origin[i]),
            width=float(width[i]),
            is_flag=bool(is_flag[i]),
        )
        for i, name in enumerate(names)
    ]
    if scaling == "tfidf":
        return _centred(View(view, scaling, tuple(features), (), len(names) ** 0.5), numbers)
    return View(view, scaling, tuple(sorted(features, key=lambda feature: feature.unit)), ())


class _Statistics:
    """One number for each column. Moments are of the column mapped to [0, 1], so none overflows."""

    def __init__(self, numbers: Matrix) -> None:
        self.low, self.high = column_range(numbers)
        self.varies = self.high - self.low > _LEAST_SPAN
        self.span = np.where(self.varies, self.high - self.low, 1.0)
        known, *sums = self._sums_of_terms(numbers)
        mean, square, between, self.share_nonzero = sums / known.clip(min=1)
        self.mean = self.low + mean * self.span
        self.unit_variance = (square - mean**2).clip(min=0)
        self.two_valued = between == 0

    def _sums_of_terms(self, numbers: Matrix) -> np.ndarray:
        n_rows, width = numbers.shape
        if sparse.issparse(numbers):
            columns = numbers.indices
            stored = [np.bincount(columns, t, width) for t in self._terms(numbers.data, columns)]
            n_zeros = n_rows - np.bincount(columns, minlength=width)
            return stored + n_zeros * np.array(self._terms(np.zeros(width), slice(None)))
        parts = (numbers[rows] for rows in chunks(n_rows, width, CACHED_VALUES // 2))
        sums = (np.array([t.sum(0) for t in self._terms(part, slice(None))]) for part in parts)
        return sum(sums, start=np.zeros(width))

    def _terms(self, cells: np.ndarray, columns: np.ndarray | slice) -> list[np.ndarray]:
        # `fmax` takes a missing value to the low end, where it adds nothing.
        unit = np.fmax(cells, self.low[columns])
        unit -= self.low[columns]
        unit /= self.span[columns]
        square = unit * unit
        return [cells == cells, unit, square, unit - square, abs(cells) > 0]


def _usual_scaling(stats: _Statistics, units: str | None) -> Scaling:
    if units in ("bernoulli", "softplus"):
        return "minmax"
    if units == "poisson":
        return "none"
    is_sparse = len(stats.low) >= _LEAST_TERMS and stats.share_nonzero.mean() < _MAX_TERM_SHARE
    # In a large vocabulary most words come once in a row at most, and so look like flags.
    are_flags = units is not None and (~stats.two_valued).sum() < min(100, len(stats.low) / 10)
    return "tfidf" if is_sparse and stats.low.min() >= 0 and not are_flags else "unskewed"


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
        case "standard":
            variance = stats.unit_variance
        case _:
            variance = stats.unit_variance.sum() / max(stats.varies.sum(), 1)
    return stats.mean, to_unit / np.sqrt(np.where(variance > 0, variance, 1))


def _centred(view: View, numbers: Matrix) -> View:
    """Thousands of inputs of one sign would saturate the hidden units in a few steps."""
    if view.numbers[0].unit != "gaussian":
        return view
    as_tensor = SparseRows.of if sparse.issparse(numbers) else input_tensor
    scaler = Scaler(view)
    parts = [numbers] if sparse.issparse(numbers) else (numbers[c] for c in chunks(*numbers.shape))
    sums = sum(scaler(as_tensor(part).double())[0].double().sum(0) for part in parts)
    means = torch.div(sums, numbers.shape[0]).tolist()
    # Not by `replace`, which is slow for a large vocabulary. No feature of this scaling is bent.
    centred = (
        NumericFeature(f.name, f.unit, f.fill, f.shift, f.gain, f.low, f.high, centre=mean)
        for f, mean in zip(view.numbers, means, strict=True)
    )
    return replace(view, numbers=tuple(centred))


def _fit_arcsinh(
    numbers: Matrix, columns: np.ndarray, stats: _Statistics, people: np.ndarray | None
) -> Tensor:
    """Return the origin, width, shift and gain that make some `columns` nearest to Gaussian.

    An arcsinh is linear near its origin and logarithmic past its width. So it shortens a long tail
    and tames a value that lies far out, and yet it can be inverted.
    """
    if not len(columns):
        return torch.empty(4, 0)
    affordable = max(_LEAST_SAMPLE_ROWS, _SAMPLE_VALUES // len(columns))
    chosen = random_rows(numbers.shape[0], min(_SAMPLE_ROWS, affordable))
    sample, people, fitted = numbers[chosen], None if people is None else people[chosen], []
    # A width may follow from the span, and must not give the extremes away.
    mantissa, exponent = np.frexp(stats.span)
    span = np.ldexp(np.ceil(mantissa * _SPAN_STEPS) / _SPAN_STEPS, exponent)
    for part in (columns[chunk] for chunk in chunks(len(columns), sample.shape[0])):
        rows = blurred(np.asarray(dense(sample[:, part]), np.float64), people)
        # In units of the span, so that no square overflows.
        cells, least = (torch.from_numpy(own / span[part]) for own in (rows, stats.low[part]))
        fitted.append(_likeliest(cells, least))
        fitted[-1][:2] *= torch.from_numpy(span[part])
    return torch.cat(fitted, 1)


def _likeliest(rows: Tensor, least: Tensor) -> Tensor:
    """The best arcsinh for each column of `rows`, whose range starts at `least` and is up to 1."""
    # Without the extreme 1% at each end, or one mistyped value would flatten its column.
    floor = rows.nanquantile(0.01, 0, interpolation="higher")
    ceiling = rows.nanquantile(0.99, 0, interpolation="lower")
    varies = floor < ceiling
    is_signed = least < 0
    # The least value may be rare, and so is known only to this grain.
    grain = (rows.nanquantile(_QUANTILES[0], 0, interpolation="higher") - floor) / 4
    least = (floor - ((floor - least) / grain).ceil() * grain).where(grain > 0, floor.fmax(least))
    rows = rows.clamp(floor, ceiling).where(varies, rows)
    mean, deviation = _moments(rows)
    mean = mean.where(varies, least)
    deviation = deviation.where(varies, _LEAST_DEVIATION)

    candidates = [(mean, _LINEAR_WIDTH * deviation)]
    for origin in (rows.nanmedian(0).values.where(is_signed, 0), least):
        distances = (rows - origin).abs().where(rows != origin, torch.nan)
        widths = distances.nanquantile(rows.new_tensor(_QUANTILES), 0).clamp(min=_LEAST_WIDTH)
        candidates += [(origin, width) for width in widths]
    best = torch.stack([*candidates[0], 0 * mean, 0 * mean + _LINEAR_WIDTH])
    lowest = torch.where(varies, torch.inf, -torch.inf)
    for index, (origin, width) in enumerate(candidates):
        bent = ((rows - origin) / width).asinh()
        shift, spread = _moments(bent)
        loss = spread.log() + (rows - origin).hypot(width).log().nanmean(0)
        loss += _LEAST_GAIN * (index > 0)
        extent = bent.nan_to_num(-torch.inf).amax(0) - bent.nan_to_num(torch.inf).amin(0)
        gain = 1 / spread.maximum(_LEAST_DEVIATION * extent)
        best = torch.stack([origin, width, shift, gain]).where(loss < lowest, best)
        lowest = lowest.fmin(loss)
    return best


def _moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    mean = rows.nanmean(0)
    return mean, (rows - mean).square().nanmean(0).sqrt().clamp(min=_LEAST_WIDTH)
