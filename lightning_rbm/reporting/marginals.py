"""Each column's distribution in real rows, beside that in synthetic ones."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from lightning_rbm.schema.formatting import readable

_COLUMNS, _LEVELS = 16, 12
# A stored model names no value that fewer rows have.
_LEAST_ROWS = 5


def marginals(real: pd.DataFrame, samples: pd.DataFrame) -> list[dict[str, Any]]:
    """For each of the first columns, its `levels` and their shares of the `real` and `samples`."""
    found = []
    for name in real.columns[:_COLUMNS]:
        both = real[name].dropna(), samples[name].dropna()
        counts = both[0].value_counts()
        is_number = pd.api.types.is_numeric_dtype(both[0])
        if is_number and len(counts) > _LEVELS:
            levels, hits = _ranges(*both)
        else:
            values = counts.index[counts >= _LEAST_ROWS][:_LEVELS]
            values = values.sort_values() if is_number else values
            levels = [f"{value:,.10g}" if is_number else str(value) for value in values]
            hits = [cells.value_counts().reindex(values, fill_value=0).to_numpy() for cells in both]
        shares = [
            (own / max(1, len(cells))).tolist() for own, cells in zip(hits, both, strict=True)
        ]
        if levels:
            found.append(
                {"column": name, "levels": levels, "real": shares[0], "samples": shares[1]}
            )
    return found


def _ranges(real: pd.Series, samples: pd.Series) -> tuple[list[str], list[np.ndarray]]:
    """Ranges between round numbers. The first and the last are open, so they show no extreme."""
    low, high = real.quantile([0.02, 0.98])
    least = (high - low or abs(high) or 1) / (_LEVELS - 2)
    step = next(s for s in 10 ** np.floor(np.log10(least)) * np.array([1, 2, 5, 10]) if s >= least)
    edges = step * np.arange(np.floor(low / step) + 1, high / step + 2)
    edges = edges[: max(1, int((edges <= high).sum()))]
    words = [readable(edge, step / 10) for edge in edges]
    between = [f"{start} to {end}" for start, end in pairwise(words)]
    hits = [np.bincount(np.digitize(c, edges), minlength=len(edges) + 1) for c in (real, samples)]
    return [f"under {words[0]}", *between, f"{words[-1]} or more"], hits
