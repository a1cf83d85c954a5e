"""Each column's distribution in real rows, beside that in synthetic ones."""

from itertools import islice, pairwise
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from lightning_rbm.io.matrices import are_whole
from lightning_rbm.reporting.features import Show, readable_features
from lightning_rbm.schema.rarity import LEAST_ROWS
from lightning_rbm.schema.schema import Schema

_COLUMNS, _LEVELS = 16, 12


def marginals(schema: Schema, real: Tensor, samples: Tensor) -> list[dict[str, Any]]:
    """For a `schema`'s first features, their levels and the shares of the `real` and `samples`."""
    found = []
    for name, position, show, is_choice in islice(readable_features(schema), _COLUMNS):
        both = [pd.Series(rows[:, position].numpy()) for rows in (real, samples)]
        if not getattr(schema.types.get(name), "is_tick_box", False):
            both = [cells.dropna() for cells in both]
        counts = both[0].value_counts(dropna=False)
        if not is_choice and len(counts) > _LEVELS:
            levels, hits = _ranges(show, *both)
        else:
            values = counts.index[counts >= LEAST_ROWS][:_LEVELS].sort_values()
            levels = [show(value, 0) for value in values]
            hits = [c.value_counts(dropna=False).reindex(values, fill_value=0) for c in both]
        if levels and len(both[1]):
            own, drawn = ((n / len(c)).tolist() for n, c in zip(hits, both, strict=True))
            found.append({"column": name, "levels": levels, "real": own, "samples": drawn})
    return found


def _ranges(show: Show, real: pd.Series, samples: pd.Series) -> tuple[list[str], list[Any]]:
    """Ranges between round numbers. The first and the last are open, so they show no extreme."""
    low, high = real.quantile([0.02, 0.98])
    least = (high - low or abs(high) or 1) / (_LEVELS - 2)
    if are_whole(samples.to_numpy()):  # The real numbers are blurred, so they do not tell.
        least = max(least, 1)
    step = next(s for s in 10 ** np.floor(np.log10(least)) * np.array([1, 2, 5, 10]) if s >= least)
    edges = step * (np.floor(low / step) + np.arange(1, _LEVELS))
    edges = edges[: max(1, int((edges <= high).sum()))]
    words = [show(edge, step / 10) for edge in edges]
    between = [f"{start} to {end}" for start, end in pairwise(words)]
    hits = [np.bincount(np.digitize(c, edges), minlength=len(edges) + 1) for c in (real, samples)]
    return [f"under {words[0]}", *between, f"{words[-1]} or more"], hits
