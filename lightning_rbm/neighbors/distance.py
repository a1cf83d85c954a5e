"""How much each column and each view counts towards the distance between rows."""

import math
from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from torch import Generator, Tensor

from lightning_rbm.schema.view import View

# A view that is sparse, or has more than _MAX_VALUES values, is searched in this many dimensions.
SEARCH_WIDTH = 256
_MAX_VALUES = 2**25
# Relevance is skipped in wider views, where no single binary column can dominate the distance.
_MAX_RELEVANCE_WIDTH = 200
_MIN_CORRELATION = 0.15


def balanced(views: list[Tensor], present: Tensor) -> list[Tensor]:
    """Centre `views` and scale each to a total variance of 1. Rows not `present` become zeros."""
    centred = [(v - v[has].mean(0)) * has[:, None] for v, has in zip(views, present, strict=True)]
    return [
        view / (view.square().sum() / has.sum()).sqrt().clamp(min=1e-12)
        for view, has in zip(centred, present, strict=True)
    ]


def distance_weights(view: View, sample: Tensor, *, softened: bool, clustering: bool) -> Tensor:
    """Return a weight for each visible unit that puts binary and numeric columns on one scale.

    Args:
        view: The view's schema.
        sample: (rows, units), visible values of some training rows.
        softened: Count a change of category or binary value as half the median range of the
            numeric columns. Otherwise each binary unit spans that whole range.
        clustering: Also multiply by `column_relevance`.
    """
    binary = torch.tensor(view.flag_weights())
    ranges = (sample.amax(0) - sample.amin(0))[binary == 0]
    median = float(ranges[ranges > 0].median()) if ranges.any() else 1.0
    weights = torch.where(binary == 0, 1.0, binary * median / 2 if softened else median)
    return weights * column_relevance(view, sample) if clustering else weights


def column_relevance(view: View, sample: Tensor) -> Tensor:
    """Weigh each unit of a `view` from 0.2 to 1, by a `sample` of rows. Numbers always get 1.

    A binary or categorical column gets a low weight if it correlates with no other column beyond
    chance. At full weight it would split the rows more cleanly than the real clusters do.
    """
    is_binary = torch.tensor(view.flag_weights()) > 0
    if view.width > _MAX_RELEVANCE_WIDTH or is_binary.all() or not is_binary.any():
        return torch.ones(view.width)
    sizes = [1] * len(view.numbers) + [len(column.categories) for column in view.categories]
    column = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    same_column = column[:, None] == column
    strongest = (sample.T.corrcoef().nan_to_num().abs() * ~same_column).amax(1)
    chance = max(_MIN_CORRELATION, math.sqrt(2 * math.log(2 * view.width) / len(sample)))
    weights = ((same_column * strongest).amax(1) / chance - 1).clamp(0.2, 1)
    return weights.where(is_binary, 1.0)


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
