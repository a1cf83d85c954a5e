"""The principal components of the weighted columns, in which the mixtures are fitted."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from lightning_rbm.data.prepared import MAX_SVD_ROWS, PreparedData
from lightning_rbm.neighbors.distance import Weights
from lightning_rbm.readouts.mixture import with_length

_DIMENSIONS, _LEAST_DIMENSIONS, _ROWS_PER_DIMENSION = 30, 5, 10
# As a share of the components' mean variance. Any more hides groups that lie side by side.
_RIDGE = 1e-3
# A mixture would undo a column's weight by learning its scale, so a low weight adds noise instead.
_BLUR_BY_RELEVANCE, _BLUR_BY_USER = 0.5, 0.1
# Components that hold less of the variance of term counts are only their commonest terms.
_LEAST_HELD = 0.1


class Subspace(NamedTuple):
    """A linear map from the visible units of all views, and some rows under it.

    Attributes:
        limits: (2, units), to which they are clipped first.
        centre: The units' means.
        projection: (units, dimensions).
        length: For term counts, the length that every point is given, and otherwise 0.
        points: The rows, as (rows, dimensions).
        noise: The covariance that rounding and low weights add to every point.
        suits_mixtures: Whether the points say enough about the rows for a mixture to sort them.
    """

    limits: Tensor
    centre: Tensor
    projection: Tensor
    length: Tensor
    points: Tensor
    noise: Tensor
    suits_mixtures: bool

    @classmethod
    def fit(cls, data: PreparedData, rows: np.ndarray, filled: Iterable[Tensor], seed: int) -> Self:
        """Find the leading components.

        Args:
            data: The table.
            rows: The rows to use.
            filled: Their visible values in chunks, with the missing ones inferred.
            seed: Seeds the SVD.
        """
        weights = data.distance_weights(clustering=True)
        scales = torch.cat(list(map(_balanced_scales, weights)))
        limits = torch.cat([view.limits for view in weights], 1)
        projection = scales[:, None] * _directions(data, rows, limits, scales, seed)
        sums = torch.zeros(len(scales), dtype=torch.float64)
        projected, start = torch.empty(len(rows), projection.shape[1], dtype=torch.float64), 0
        for values in (chunk.clamp(*limits) for chunk in filled):
            projected[start : (start := start + len(values))] = (
                values.double() @ projection.double()
            )
            sums += values.sum(0)
        centre = sums / len(rows)
        points = (projected - centre @ projection.double()).float()
        # As in latent semantic analysis. Texts of rare words would otherwise gather at the centre.
        are_counts = all(view.row_length is not None for view in data.schema.views)
        held = points.square().sum(1).mean()
        total = torch.cat([view.variance for view in weights]) @ scales**2
        length, suits = held.sqrt() * are_counts, not are_counts or held > _LEAST_HELD * total

        ridge = (_RIDGE * float(points.square().mean()) + 1e-12) * torch.eye(points.shape[1])
        noise = (projection.T * _unit_noise(weights)) @ projection + ridge
        points = with_length(points, length)
        return cls(limits, centre.float(), projection, length, points, noise, bool(suits))

    def project(self, values: Tensor) -> Tensor:
        """The points of visible `values`."""
        points = (values.clamp(*self.limits) - self.centre) @ self.projection
        return with_length(points, self.length)


def _balanced_scales(weights: Weights) -> Tensor:
    """The factors that weigh a view's units and balance it against the other views."""
    spread = (weights.variance * weights.units**2).sum().sqrt()
    return weights.units * weights.view / spread.where(spread > 0, 1)


def _directions(
    data: PreparedData, rows: np.ndarray, limits: Tensor, scales: Tensor, seed: int
) -> Tensor:
    if data.rows.is_sparse:  # Not centred, which costs a dimension but keeps it sparse.
        weighted = data.rows.as_sparse(data.sample_rows(MAX_SVD_ROWS)) * scales.numpy()
    else:
        values = torch.cat([torch.cat([*b.views.values()], 1) for b in data.rows.batches(rows)])
        weighted = values.clamp_(*limits).sub_(values.mean(0)).mul_(scales).numpy()
    size = max(_LEAST_DIMENSIONS, min(_DIMENSIONS, len(rows) // _ROWS_PER_DIMENSION))
    return torch.from_numpy(randomized_svd(weighted, size, random_state=seed)[2]).T


def _unit_noise(weights: list[Weights]) -> Tensor:
    relevance, given, variance, rounding, copies = (
        torch.cat([getattr(view, name) for view in weights])
        for name in ("relevance", "given", "variance", "rounding", "copies")
    )
    blur = _BLUR_BY_RELEVANCE * (1 - relevance) ** 2
    blur += _BLUR_BY_USER * ((given.max() / given) ** 2 - 1)
    return (rounding + blur * variance) * copies
