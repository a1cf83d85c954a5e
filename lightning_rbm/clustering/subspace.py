"""The principal components of the weighted columns, in which the mixtures are fitted."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from lightning_rbm.neighbors.distance import Weights, rounding_noise
from lightning_rbm.schema.view import View

_DIMENSIONS, _LEAST_DIMENSIONS, _ROWS_PER_DIMENSION = 30, 5, 10
# As a share of the components' mean variance. Any more hides groups that lie side by side.
_RIDGE = 1e-3
# A mixture would undo a column's weight by learning its scale. So a column with half the greatest
# weight gets noise of three times this share of its variance, and one with less gets more.
_BLUR = 0.1


class Subspace(NamedTuple):
    """A linear map from the visible units of all views, and some rows under it.

    Attributes:
        centre: The units' means.
        projection: (units, dimensions).
        points: The rows, as (rows, dimensions).
        noise: The covariance that rounding, gaps and low weights add to every point.
        lost: The share of the weighted variance that lies outside the subspace.
    """

    centre: Tensor
    projection: Tensor
    points: Tensor
    noise: Tensor
    lost: float

    @classmethod
    def fit(
        cls,
        views: Sequence[View],
        values: Sequence[Tensor],
        observed: Tensor,
        weights: Sequence[Weights],
        seed: int,
    ) -> Self:
        """Find the leading components.

        Args:
            views: The schema's views.
            values: Each one's visible values, with the gaps filled.
            observed: (rows, units), which values of all views were not gaps.
            weights: Each view's weights in the distance between rows.
            seed: Seeds the SVD.
        """
        scales = torch.cat(list(map(_unit_scales, values, weights)))
        joined = torch.cat(list(values), 1)
        centre, variance = joined.mean(0), joined.var(0, correction=0)
        size = max(_LEAST_DIMENSIONS, min(_DIMENSIONS, len(joined) // _ROWS_PER_DIMENSION))
        weighted = joined.sub_(centre).mul_(scales)
        directions = randomized_svd(weighted.numpy(), size, random_state=seed)[2]
        projection = scales[:, None] * torch.from_numpy(directions).T
        points = weighted @ torch.from_numpy(directions).T
        lost = 1 - float(points.norm() / weighted.norm().clamp(min=1e-12)) ** 2

        given = torch.cat([view.given for view in weights])
        # Filled gaps lie closer together than the values that they stand for.
        shares = 1 - observed.float().mean(0) + _BLUR * ((given.max() / given) ** 2 - 1)
        by_unit = torch.cat(list(map(rounding_noise, views, values))) + shares * variance
        ridge = _RIDGE * float(points.square().mean()) + 1e-12
        noise = (projection.T * by_unit) @ projection + ridge * torch.eye(points.shape[1])
        return cls(centre, projection, points, noise, max(0, lost))


def _unit_scales(values: Tensor, weights: Weights) -> Tensor:
    """The factors that weigh a view's units and balance it against the other views."""
    spread = (values.var(0, correction=0) * weights.units**2).sum().sqrt()
    return weights.units * weights.view / spread.clamp(min=1e-6)
