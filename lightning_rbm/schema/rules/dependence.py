"""Finding the column that best predicts a binary fact, such as whether a cell is blank."""

import numpy as np
from scipy.special import xlogy

from lightning_rbm.schema.rules.sample import Sample


def buckets(cells: np.ndarray, edges: np.ndarray | list[float]) -> np.ndarray:
    """Each cell's bin, counted from 1. A blank cell gets 0."""
    return np.where(np.isnan(cells), 0, 1 + np.searchsorted(edges, cells, "right"))


def sample_buckets(sample: Sample, position: int) -> np.ndarray:
    """Bin one column of the searched rows."""
    cells, is_blank = (own[sample.searched, position] for own in (sample.cells, sample.is_blank))
    return buckets(np.where(is_blank, np.nan, np.nan_to_num(cells)), sample.edges(position))


def gains(codes: np.ndarray, fact: np.ndarray) -> np.ndarray:
    """Each binned column's information gain about a binary fact, as a share of its entropy.

    A BIC penalty removes the gain that chance would give.
    """
    width = codes.max(initial=0) + 1
    cells, size = codes + width * np.arange(len(codes))[:, None], len(codes) * width
    rows, hits = (np.bincount(own.ravel(), minlength=size) for own in (cells, cells[:, fact]))
    rows, hits = rows.reshape(-1, width), hits.reshape(-1, width)
    plain = _log_likelihood(hits.sum(1), rows.sum(1))
    penalty = ((rows > 0).sum(1) - 1) * np.log(max(1, len(fact))) / 2
    return (_log_likelihood(hits, rows).sum(1) - plain - penalty) / (1e-9 - plain)


def _log_likelihood(hits: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return xlogy(hits, hits) + xlogy(rows - hits, rows - hits) - xlogy(rows, rows)
