"""Choosing and fitting the scaling and the unit types of a view's numbers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from scipy import sparse

from lightning_rbm.io.matrices import CACHED_VALUES, Matrix, chunks, column_range
from lightning_rbm.nn.sparse import SparseRows
from lightning_rbm.schema.rarity import blurred
from lightning_rbm.schema.scaler import Scaler, input_tensor
from lightning_rbm.schema.unskewing import fit_arcsinh
from lightning_rbm.schema.view import NumericFeature, View

Scaling = Literal["auto", "unskewed", "range", "minmax", "standard", "tfidf", "none"]

# The reciprocal of a narrower range would overflow.
_LEAST_SPAN = 1e-305
# So many columns with so small a share of nonzero values are term counts. Pixels have more.
_LEAST_TERMS, _MAX_TERM_SHARE = 200, 0.1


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
        view: The view's name.
        names: A name for each column of `numbers`.
        numbers: The training rows, with NaN for a missing value.
        scaling: The scaling. "auto" is "unskewed", unless the units or the values call for another.
        units: The unit type. "auto" is Bernoulli for a column of two values, and else Gaussian. So
            is None, but sparse flags then count as terms: a clustering must even out their rows.
        people: Each row's person, if some have several.
    """
    stats = _Statistics.of(numbers)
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
        fitted = fit_arcsinh(numbers, bent, stats.low, stats.span, people).numpy()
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
    def of(cls, numbers: Matrix) -> "_Statistics":
        low, high = column_range(numbers)
        span = np.where(high - low > _LEAST_SPAN, high - low, 1.0)

        def terms(cells: np.ndarray, columns: np.ndarray | slice) -> list[np.ndarray]:
            # `fmax` takes a missing value to the low end, where it adds nothing.
            unit = np.fmax(cells, low[columns])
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
