"""Learning a view's scaling, unit types and categories from the training rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import sparse

from lightning_rbm.errors import notices
from lightning_rbm.schema.cells import category_key
from lightning_rbm.schema.kinds import Kind
from lightning_rbm.schema.matrices import Matrix, chunks, fits_a_piece
from lightning_rbm.schema.numbers import checked_numbers
from lightning_rbm.schema.scaler import Scaler, cell_tensor
from lightning_rbm.schema.schema import CategoryColumn, NumberColumn, Schema, View
from lightning_rbm.schema.summary import Summary
from lightning_rbm.schema.table import Table

Scaling = Literal["auto", "range", "clipped", "minmax", "standard", "tfidf", "none"]

MAX_CATEGORIES = 256

_CLIPPED_DEVIATIONS = 3


def fit_view(
    table: Table,
    name: str,
    kinds: Mapping[str, Kind],
    scaling: Scaling,
    units: str,
    usual: Scaling = "range",
) -> View:
    """`units` is the numbers' unit type; `auto` is Bernoulli for two values, and else Gaussian.

    The scaling `auto` is the `usual` one, unless the units or the values call for another.
    """
    categories = tuple(_fit_categories(table, c) for c in kinds if kinds[c] is Kind.CATEGORY)
    names = [column for column in kinds if kinds[column] is Kind.NUMBER]
    if not names:
        return View(name, "none", (), categories)
    numbers = checked_numbers(table, names)
    summary = Summary.of(numbers)
    if scaling == "auto":
        scaling = _suitable_scaling(summary, units) or usual
    low, high = summary.low, summary.high
    if scaling in ("range", "clipped"):
        summary = summary.tamed(numbers)

    # A constant column takes whichever type the others have.
    flags = summary.two_valued & (summary.varies | summary.two_valued.all())
    flags &= (units == "auto") & (scaling not in ("tfidf", "none"))
    shift, gain = _affine(summary, scaling)
    shift = np.where(flags, summary.low, shift)
    gain = np.where(flags, summary.varies / summary.span, gain)
    # Where training had no wild value, a new row may lie outside the range.
    clipped = (
        flags | (summary.low > low) | (summary.high < high) | (scaling in ("minmax", "clipped"))
    )
    low, high = summary.low, summary.high
    if scaling == "clipped":
        reach = _CLIPPED_DEVIATIONS * np.sqrt(summary.unit_variance) * summary.span
        low, high = (
            np.where(flags, low, summary.mean - reach),
            np.where(flags, high, summary.mean + reach),
        )
    columns = [
        NumberColumn(
            name=column,
            unit="bernoulli" if flags[i] else "gaussian" if units == "auto" else units,
            fill=float(summary.mean[i]),
            shift=float(shift[i]),
            gain=float(gain[i]),
            low=float(low[i]) if clipped[i] else None,
            high=float(high[i]) if clipped[i] else None,
        )
        for i, column in enumerate(names)
    ]
    if scaling == "tfidf":
        view = View(name, scaling, tuple(columns), (), row_length=len(names) ** 0.5)
        return replace(_centred(view, numbers), categories=categories)
    return View(name, scaling, tuple(sorted(columns, key=lambda column: column.unit)), categories)


def open_ended(schema: Schema) -> Schema:
    """For rows that are only the first of many: a column that is constant so far still counts."""

    def opened(column: NumberColumn, view: View) -> NumberColumn:
        if column.gain != 0:
            return column
        low, high = min(column.fill, 0.0), max(column.fill, 1.0)
        shift = column.fill if column.unit == "gaussian" and view.scaling != "minmax" else low
        return replace(column, shift=shift, gain=1 / (high - low), low=low, high=high)

    views = (replace(v, numbers=tuple(opened(c, v) for c in v.numbers)) for v in schema.views)
    return replace(schema, views=tuple(views))


def _centred(view: View, numbers: Matrix) -> View:
    """Thousands of inputs of one sign would saturate the hidden units in a few steps."""
    if view.numbers[0].unit != "gaussian":
        return view
    scaler = Scaler(view)
    if sparse.issparse(numbers) and not fits_a_piece(*numbers.shape):
        sums = scaler.sparse(numbers).changes.astype(np.float64).sum(0)
    else:
        pieces = (scaler.compact(cell_tensor(numbers[rows])) for rows in chunks(*numbers.shape))
        sums = sum(piece.numpy().sum(0, dtype=np.float64) for piece in pieces)
    means = (sums / numbers.shape[0]).tolist()
    centred = (replace(c, centre=mean) for c, mean in zip(view.numbers, means, strict=True))
    return replace(view, numbers=tuple(centred))


def _suitable_scaling(summary: Summary, units: str) -> Scaling | None:
    if units in ("bernoulli", "softplus"):
        return "minmax"
    if units == "poisson":
        return "none"
    mostly_zero = summary.low.min() >= 0 and summary.share_nonzero.mean() < 0.2
    # In a large vocabulary most words come once in a row at most, and so look like flags.
    many_counts = (~summary.two_valued & (summary.share_nonzero < 0.2)).sum() >= 100
    are_counts = many_counts or summary.two_valued.mean() < 0.9
    like_terms = mostly_zero and len(summary.low) >= 200 and are_counts
    return "tfidf" if like_terms else None


def _affine(summary: Summary, scaling: Scaling) -> tuple[np.ndarray, np.ndarray]:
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
        case "standard" | "clipped":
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
    shares = [float(counts[key] / total) for key in keys]
    if "none" in keys:
        # MLflow's server reads None as a gap, so a gap must mean the same as None.
        shares = [float(key == "none") for key in keys]
    elif len(keys) == 1 and total < len(values):
        shares = [0.0]  # A tick box.
    if "NA" in set(table.as_given(name).dropna()):
        notices.info("In column %r, NA counts as a gap. If it is a category, respell it.", name)
    return CategoryColumn(name, tuple(spelling[key] for key in keys), tuple(shares))
