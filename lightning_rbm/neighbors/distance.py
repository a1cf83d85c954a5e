"""How much each column and each view counts towards the distance between rows."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from torch import Generator, Tensor

from lightning_rbm.neighbors.relevance import column_relevance
from lightning_rbm.schema.view import View

# A view that is sparse, or has more than _MAX_VALUES values, is searched in this many dimensions.
SEARCH_WIDTH = 256
_MAX_VALUES = 2**25
# A change of flag or category, as a share of the median range of the numeric columns. At the full
# range, a few flags would split the rows more cleanly than the real groups do.
_FLAG_SHARE, _CLUSTERING_FLAG_SHARE = 0.5, 0.25


def balanced(views: list[Tensor], present: Tensor) -> list[Tensor]:
    """Centre `views` and scale each to a total variance of 1. Rows not `present` become zeros."""
    centred = [(v - v[has].mean(0)) * has[:, None] for v, has in zip(views, present, strict=True)]
    return [
        view / (view.square().sum() / has.sum()).sqrt().clamp(min=1e-12)
        for view, has in zip(centred, present, strict=True)
    ]


class Weights(NamedTuple):
    """How much a view and its visible units count.

    Attributes:
        units: Each unit's weight within the view.
        given: The user's weight for each unit, or 1.
        view: The view's weight once it is `balanced`, which is 1 unless the user gave weights.
    """

    units: Tensor
    given: Tensor
    view: float


def distance_weights(view: View, sample: Tensor, *, clustering: bool) -> Weights:
    """Put binary and numeric columns on one scale, and apply the user's weights.

    Args:
        view: The view's schema.
        sample: (rows, units), visible values of some training rows.
        clustering: Whether columns without a weight from the user get their `column_relevance`.
    """
    binary = torch.tensor(view.flag_weights())
    ranges = (sample.amax(0) - sample.amin(0))[binary == 0]
    median = float(ranges[ranges > 0].median()) if ranges.any() else 1.0
    share = _CLUSTERING_FLAG_SHARE if clustering else _FLAG_SHARE
    scales = torch.where(binary == 0, 1.0, binary * median * share)
    relevance = torch.ones(view.width)
    # Each term of a text is too rare to be predicted, and tf-idf has weighed it already.
    if clustering and view.row_length is None:
        columns = torch.from_numpy(np.unique(view.unit_columns, return_inverse=True)[1])
        relevance = column_relevance(sample, columns, rounding_noise(view, sample))
    given = torch.tensor([view.column_weights.get(name, torch.nan) for name in view.unit_columns])
    relevance, given = relevance.where(given.isnan(), 1), given.nan_to_num(1)
    variances = (sample - sample.mean(0)).square().mean(0) * (scales * relevance) ** 2 + 1e-30
    of_view = math.sqrt(float((variances * given**2).sum() / variances.sum()))
    return Weights(scales * relevance * given, given, of_view)


def rounding_noise(view: View, sample: Tensor) -> Tensor:
    """Return the variance with which each unit of a `view` is blurred so that it has no steps.

    It is a sixth of the squared median step between the values in the `sample`: what two uniform
    errors of one step add. With that, a split by a flag or a rating is no likelier than none.
    """
    if view.row_length is not None:
        return torch.zeros(view.width)
    steps = sample.sort(0).values.diff(dim=0, append=sample.amax(0, keepdim=True))
    step = steps.where(steps > 0, torch.nan).nanmedian(0).values.nan_to_num()
    # A gap in a flag is filled with the mean, which would halve the step.
    return step.where(torch.tensor(view.flag_weights()) == 0, 1.0).square() / 6


def dense_points(chunks: Iterable[Tensor], n_rows: int, width: int, generator: Generator) -> Tensor:
    """Join `chunks` of `n_rows` by `width`; if large, project them at random by `generator`."""
    if width <= SEARCH_WIDTH or n_rows * width <= _MAX_VALUES:
        return torch.cat(list(chunks))
    projection = torch.randn(width, SEARCH_WIDTH, generator=generator)
    return torch.cat([chunk @ projection for chunk in chunks])


def sparse_points(values: sparse.sparray, seed: int) -> Tensor:
    """Reduce sparse `values` to `SEARCH_WIDTH` dense columns by a truncated SVD from `seed`.

    Sparse rows are nearly orthogonal, so the noise of a random projection would hide their overlap.
    """
    values = values.tocsr()
    used = values[:, np.union1d(values.indices, [0])]
    left, singular_values, _ = randomized_svd(used, SEARCH_WIDTH, n_iter=2, random_state=seed)
    points = torch.from_numpy(np.ascontiguousarray(left * singular_values))
    # Restore each row's norm, or the rows that shrank most would be everyone's neighbours.
    return F.normalize(points) * torch.from_numpy(used.power(2).sum(1)).sqrt()[:, None]
