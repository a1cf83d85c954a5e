"""Learning a view's scaling, unit types and categories from the training rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lightning_rbm.errors import notices
from lightning_rbm.schema.cells import category_key
from lightning_rbm.schema.kinds import Kind
from lightning_rbm.schema.scaler import chunks
from lightning_rbm.schema.schema import (
    CategoryColumn,
    NumberColumn,
    View,
    checked_numbers,
    column_range,
)
from lightning_rbm.schema.table import Matrix, Table, dense

Scaling = Literal["auto", "range", "minmax", "standard", "tfidf", "none"]

MAX_CATEGORIES = 256


@dataclass(frozen=True)
class _Summary:
    """One number for each column. Moments are of the column mapped to [0, 1], so none overflows."""

    low: np.ndarray
    high: np.ndarray
    span: np.ndarray
    unit_mean: np.ndarray
    unit_variance: np.ndarray
    two_valued: np.ndarray
    share_nonzero: np.ndarray

    @classmethod
    def of(cls, numbers: Matrix, low: np.ndarray, high: np.ndarray) -> "_Summary":
        span = np.where(high > low, high - low, 1.0)
        sums = np.zeros((5, numbers.shape[1]))
        for rows in chunks(*numbers.shape):
            cells = dense(numbers[rows])
            unit = (cells.clip(low, high) - low) / span
            terms = (~np.isnan(unit), unit, unit**2, (unit > 0) & (unit < 1), abs(cells) > 0)
            sums += [np.nansum(term, axis=0) for term in terms]
        mean, square, between, nonzero = sums[1:] / sums[0].clip(min=1)
        return cls(low, high, span, mean, (square - mean**2).clip(min=0), between == 0, nonzero)

    @property
    def mean(self) -> np.ndarray:
        return self.low + self.unit_mean * self.span

    @property
    def varies(self) -> np.ndarray:
        return self.high > self.low


def fit_view(
    table: Table, name: str, kinds: Mapping[str, Kind], scaling: Scaling, units: str
) -> View:
    """`units` is the unit type for the numbers; `auto` is Bernoulli for two values, or Gaussian."""
    categories = tuple(_fit_categories(table, c) for c in kinds if kinds[c] is Kind.CATEGORY)
    names = [column for column in kinds if kinds[column] is Kind.NUMBER]
    if not names:
        return View(name, "none", (), categories)
    numbers = checked_numbers(table, names)
    summary = _Summary.of(numbers, *column_range(numbers))
    if scaling == "auto":
        scaling = _suitable_scaling(summary, units)

    # A constant column takes whichever type the others have.
    flags = summary.two_valued & (summary.varies | summary.two_valued.all())
    flags &= (units == "auto") & (scaling not in ("tfidf", "none"))
    shift, gain = _affine(summary, scaling)
    shift = np.where(flags, summary.low, shift)
    gain = np.where(flags, summary.varies / summary.span, gain)
    clipped = flags | (scaling == "minmax")
    columns = [
        NumberColumn(
            name=column,
            unit="bernoulli" if flags[i] else "gaussian" if units == "auto" else units,
            fill=float(summary.mean[i]),
            shift=float(shift[i]),
            gain=float(gain[i]),
            low=float(summary.low[i]) if clipped[i] else None,
            high=float(summary.high[i]) if clipped[i] else None,
        )
        for i, column in enumerate(names)
    ]
    row_length = len(names) ** 0.5 if scaling == "tfidf" else None
    by_unit = tuple(sorted(columns, key=lambda column: column.unit))
    return View(name, scaling, by_unit, categories, row_length)


def _suitable_scaling(summary: _Summary, units: str) -> Scaling:
    if units == "bernoulli":
        return "minmax"
    like_terms = (
        len(summary.low) >= 100 and summary.low.min() >= 0 and summary.share_nonzero.mean() < 0.1
    )
    return "tfidf" if like_terms and not summary.two_valued.all() else "range"


def _affine(summary: _Summary, scaling: Scaling) -> tuple[np.ndarray, np.ndarray]:
    """Each column's shift and gain. A constant column has the gain 0."""
    zeros = np.zeros_like(summary.low)
    to_unit = summary.varies / summary.span
    match scaling:
        case "none":
            return zeros, zeros + 1
        case "minmax":
            return summary.low, to_unit
        case "tfidf":
            used = summary.share_nonzero > 0
            return zeros, used * (1 - np.log(np.where(used, summary.share_nonzero, 1)))
        case "standard":
            variance = summary.unit_variance
        case _:
            variance = summary.unit_variance.sum() / max(summary.varies.sum(), 1)
    return summary.mean, to_unit / np.sqrt(np.where(variance > 0, variance, 1))


def _fit_categories(table: Table, name: str) -> CategoryColumn:
    values = table.column(name)
    counts: Counter[str] = Counter()
    spelling: dict[str, str] = {}
    for value, count in values.value_counts().sort_values(ascending=False, kind="stable").items():
        key = category_key(value)
        counts[key] += count
        spelling.setdefault(key, value if isinstance(value, str) else f"{value:.15g}")
    if len(counts) > MAX_CATEGORIES:
        notices.info(
            "Column %r has %d categories; all but the %d most frequent count as gaps.",
            *(name, len(counts), MAX_CATEGORIES),
        )
    keys = sorted(key for key, _ in counts.most_common(MAX_CATEGORIES))
    total = sum(counts[key] for key in keys)
    # One word and gaps make a tick box, in which a gap means "no".
    tick_box = len(keys) == 1 and total < len(values)
    shares = [0.0 if tick_box else float(counts[key] / total) for key in keys]
    return CategoryColumn(name, tuple(spelling[key] for key in keys), tuple(shares))
