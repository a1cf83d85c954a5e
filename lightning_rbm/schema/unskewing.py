"""Choosing, for each column with a long tail, the arcsinh under which it is likeliest Gaussian."""

import numpy as np
import torch
from scipy import sparse

from lightning_rbm.io.matrices import Matrix, chunks, dense
from lightning_rbm.nn.unskew import likeliest_arcsinh

_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS, _SAMPLE_VALUES = 2000, 200, 2**20
# In nats a row. A mild skew is left alone, as it may come from unequal groups or from ties.
_LEAST_GAIN = 0.35
# The arcsinh turns from linear to logarithmic at one of these quantiles of the values.
_QUANTILES = (0.1, 0.5, 0.9)
# Keeps every value's distance from the origin, in widths, far from overflowing.
_LEAST_WIDTH = 1e-100


def choose_arcsinh(
    numbers: Matrix, columns: np.ndarray, low: np.ndarray, span: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's origin and width. The width is 0 for one that is best left as it is.

    Args:
        numbers: The training rows, with NaN for a missing value.
        columns: The positions of the columns to consider.
        low: Every column's least value.
        span: The distance from there to its greatest.
    """
    origins, widths = np.zeros((2, numbers.shape[1]))
    if not len(columns):
        return origins, widths
    affordable = max(_LEAST_SAMPLE_ROWS, _SAMPLE_VALUES // len(columns))
    sample = numbers[:: 1 + numbers.shape[0] // min(_SAMPLE_ROWS, affordable)]
    for part in (columns[chunk] for chunk in chunks(len(columns), sample.shape[0])):
        # In units of the span, so that no square overflows.
        rows = torch.from_numpy(np.asarray(dense(sample[:, part]), np.float64) / span[part])
        # Without the extreme 1% at each end, or a small distant group would count as a tail.
        floor = rows.nanquantile(0.01, 0, interpolation="higher")
        ceiling = rows.nanquantile(0.99, 0, interpolation="lower")
        rows = rows.clamp(floor, ceiling).where(floor < ceiling, rows)
        least = torch.from_numpy(low[part] / span[part])
        candidates = [
            (origin, width.clamp(min=_LEAST_WIDTH))
            for origin in (rows.nanmedian(0).values.where(least < 0, 0), least)
            for distances in [(rows - origin).abs().where(rows != origin, torch.nan)]
            for width in distances.nanquantile(rows.new_tensor(_QUANTILES), 0)
        ]
        best = likeliest_arcsinh(rows, candidates, _LEAST_GAIN).nan_to_num().numpy()
        origins[part], widths[part] = best[:2] * span[part]
    return origins, widths


def unskewed(numbers: Matrix, origins: np.ndarray, widths: np.ndarray) -> Matrix:
    """Apply to the `numbers` the maps with these `origins` and `widths`, which keep 0 at 0."""

    def mapped(cells: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
        origin, is_bent = origins[columns], widths[columns] > 0
        width = np.where(is_bent, widths[columns], 1)
        bent = np.arcsinh((cells - origin) / width) + np.arcsinh(origin / width)
        return np.where(is_bent, bent, cells)

    if not widths.any():
        return numbers
    if sparse.issparse(numbers):
        cells = mapped(numbers.data, numbers.indices)
        return sparse.csr_array((cells, numbers.indices, numbers.indptr), numbers.shape)
    result = np.empty(numbers.shape)
    for rows in chunks(*numbers.shape):
        result[rows] = mapped(numbers[rows], slice(None))
    return result
