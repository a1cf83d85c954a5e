"""How much each column and each view counts towards the distance between rows."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Generator, Tensor

from lightning_rbm.io.matrices import concatenated
from lightning_rbm.neighbors.relevance import column_relevance, rounding_noise
from lightning_rbm.nn.sparse import SparseRows
from lightning_rbm.schema.view import View

# A view that is sparse, or has more than _MAX_VALUES values, is searched in this many dimensions.
SEARCH_WIDTH = 256
_MAX_VALUES = 2**25
_POWER_STEPS = 2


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
        view: The view's weight once it is `balanced`.
        relevance: The model's part of `units`, from 0 to 1.
        given: The user's part, or 1.
        variance: Each unit's, before any weight.
        rounding: Each unit's `rounding_noise`, in a clustering.
        copies: In a clustering, how many columns recode each unit's own, itself included.
        limits: (2, units). A value past these counts as lying there.
    """

    units: Tensor
    view: float
    relevance: Tensor
    given: Tensor
    variance: Tensor
    rounding: Tensor
    copies: Tensor
    limits: Tensor


def distance_weights(
    views: Sequence[View],
    samples: Sequence[Tensor],
    sources: Mapping[str, str] | None = None,
    least: Sequence[Tensor] | None = None,
) -> list[Weights]:
    """Put binary and numeric columns on one scale, and apply the user's weights.

    Args:
        views: The schema's views.
        samples: For each, the visible values (rows, units) of some training rows.
        sources: For a clustering, the column that each recoded column follows from. These then
            share one column's weight, and all columns get their `column_relevance`.
        least: For each view, the relevance that its units have at least.
    """
    limits = list(map(_limits, views, samples))
    samples = [sample.clamp(*own) for sample, own in zip(samples, limits, strict=True)]
    relevance = [torch.ones(view.width) for view in views]
    noises = [torch.zeros(view.width) for view in views]
    if sources is not None:
        noises = list(map(rounding_noise, views, samples))
        relevance = column_relevance(views, samples, noises, sources)
    if least is not None:
        relevance = list(map(torch.maximum, relevance, least))
    sources = sources or {}
    recodes = Counter(sources.values())
    copies = [
        torch.tensor([1.0 + recodes[sources.get(name, name)] for name in view.unit_columns])
        for view in views
    ]
    return list(map(_weights, views, samples, relevance, noises, copies, limits))


def _limits(view: View, sample: Tensor) -> Tensor:
    """One range beyond each number's ordinary values, so that a mistyped one takes no cluster.

    A small distant group still lies apart there. A value is ordinary if it is no further from the
    central 98% than that is wide.
    """
    unlimited = torch.tensor([[-torch.inf], [torch.inf]]).expand(2, view.width)
    if view.scaling != "unskewed":
        return unlimited
    ordered, tail = sample.sort(0).values, max(1, len(sample) // 100) * (len(sample) >= 20)
    low, high = ordered[tail], ordered[-1 - tail]
    is_ordinary = (sample >= 2 * low - high) & (sample <= 2 * high - low) | (low == high)
    low, high = sample.where(is_ordinary, low).amin(0), sample.where(is_ordinary, high).amax(0)
    is_graded = (torch.tensor(view.flag_weights()) == 0) & (low < high)
    # Rounded, since they are stored, and would give the extremes away.
    limits = torch.stack([2 * low - high, 2 * high - low]).round(decimals=1)
    return limits.where(is_graded, unlimited)


def _weights(
    view: View, sample: Tensor, relevance: Tensor, rounding: Tensor, copies: Tensor, limits: Tensor
) -> Weights:
    binary, variance = torch.tensor(view.flag_weights()), sample.var(0, correction=0)
    # A change of flag or category counts as much as two random rows differ in a number.
    step = (2 * variance[(binary == 0) & (variance > 0)].mean()).sqrt().nan_to_num(1)
    given = torch.tensor([view.column_weights.get(name, torch.nan) for name in view.unit_columns])
    # The user's weight replaces that of the column's most relevant feature.
    columns = torch.from_numpy(np.unique(view.unit_columns, return_inverse=True)[1])
    greatest = torch.zeros(view.width).scatter_reduce(0, columns, relevance, "amax")[columns]
    relevance, given = relevance.where(given.isnan(), relevance / greatest), given.nan_to_num(1)

    units = relevance * torch.where(binary == 0, 1, binary * step) / copies.sqrt()
    weighted = variance * units**2 + 1e-30
    # Balancing would undo a weight that all of the view's columns share.
    of_view = float(relevance.max() * ((weighted * given**2).sum() / weighted.sum()).sqrt())
    return Weights(units * given, of_view, relevance, given, variance, rounding, copies, limits)


def dense_points(chunks: Iterable[Tensor], n_rows: int, width: int, generator: Generator) -> Tensor:
    """Join chunks of rows into one matrix, with a random projection if it would be large."""
    if width <= SEARCH_WIDTH or n_rows * width <= _MAX_VALUES:
        return torch.cat(list(chunks))
    projection = torch.randn(width, SEARCH_WIDTH, generator=generator)
    return concatenated((chunk @ projection for chunk in chunks), torch.cat)


def sparse_directions(values: sparse.sparray, seed: int) -> Tensor:
    """Orthonormal columns that about span the leading right singular vectors of sparse `values`.

    Sparse rows are nearly orthogonal, so the noise of a random projection would hide their overlap.
    This is the range finder of a randomised SVD, from `seed`. Distances need no more than that.
    """
    by_column = values.T.tocsr()
    used = np.flatnonzero(np.diff(by_column.indptr))
    # As tensors, whose products use every thread. SciPy's use only one.
    rows, columns = SparseRows.of(by_column[used].T), SparseRows.of(by_column[used])
    basis = columns @ torch.randn(len(rows), SEARCH_WIDTH, generator=Generator().manual_seed(seed))
    for _ in range(_POWER_STEPS):
        basis = columns @ (rows @ F.normalize(basis, dim=0))
    basis = torch.linalg.qr(basis).Q
    directions = torch.zeros(values.shape[1], SEARCH_WIDTH)
    directions[used, : basis.shape[1]] = basis
    return directions


def sparse_points(values: sparse.sparray, directions: Tensor) -> Tensor:
    """Project sparse rows on the directions from `sparse_directions`."""
    points = SparseRows.of(values) @ directions
    # Restore each row's norm, or the rows that shrank most would be everyone's neighbours.
    return F.normalize(points) * torch.from_numpy(values.power(2).sum(1)).sqrt()[:, None]
