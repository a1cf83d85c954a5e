"""Fitting the default scaling: for each column, the arcsinh under which it is nearest to Gaussian.

An arcsinh is linear near its origin and logarithmic past its width. So it shortens a long tail and
tames a value that lies far out, and yet it can be inverted.
"""

import numpy as np
import torch
from torch import Tensor

from lightning_rbm.io.matrices import Matrix, chunks, dense, random_rows
from lightning_rbm.schema.rarity import blurred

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


def fit_arcsinh(
    numbers: Matrix,
    columns: np.ndarray,
    low: np.ndarray,
    span: np.ndarray,
    people: np.ndarray | None,
) -> Tensor:
    """Return the origin, width, shift and gain that standardise some columns, as (4, columns).

    Args:
        numbers: The training rows, with NaN for a missing value.
        columns: The positions of the columns to fit.
        low: Every column's least value.
        span: The distance from there to its greatest.
        people: Each row's person, if some have several.
    """
    if not len(columns):
        return torch.empty(4, 0)
    affordable = max(_LEAST_SAMPLE_ROWS, _SAMPLE_VALUES // len(columns))
    chosen = random_rows(numbers.shape[0], min(_SAMPLE_ROWS, affordable))
    sample, people, fitted = numbers[chosen], None if people is None else people[chosen], []
    # A width may follow from the span, and must not give the extremes away.
    mantissa, exponent = np.frexp(span)
    span = np.ldexp(np.ceil(mantissa * _SPAN_STEPS) / _SPAN_STEPS, exponent)
    for part in (columns[chunk] for chunk in chunks(len(columns), sample.shape[0])):
        rows = blurred(np.asarray(dense(sample[:, part]), np.float64), people)
        # In units of the span, so that no square overflows.
        fitted.append(
            _likeliest(*(torch.from_numpy(own / span[part]) for own in (rows, low[part])))
        )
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
