"""Clusters as the components of a mixture over the visible values."""

import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.nn.activations import Activations
from lightning_rbm.nn.gaussians import Gaussians
from lightning_rbm.nn.sparse import side_by_side
from lightning_rbm.readouts.base import Clustering


def with_length(points: Tensor, length: Tensor) -> Tensor:
    """Scale each point to the given norm. A norm of 0 leaves the points unchanged."""
    return (length * F.normalize(points)).where(length > 0, points)


class Mixture(Clustering):
    """Gives a row the posterior probability of each component.

    Attributes:
        limits: (2, units), to which the visible units of all views are clipped.
        centre: Their mean.
        projection: (units, dimensions), from those units to the space of the mixture.
        length: The norm that each projected point is scaled to, or 0 for no scaling.
        whiteners: With `means` and `offsets`, the parameters of the `Gaussians`.
        temperature: Divides the log-probabilities, which are overconfident as they are.
    """

    kind = "mixture"
    needs_all_values = True
    limits: Tensor
    centre: Tensor
    projection: Tensor
    length: Tensor
    whiteners: Tensor
    means: Tensor
    offsets: Tensor
    temperature: Tensor

    def forward(self, activations: Activations) -> Tensor:
        """Return each cluster's probability for the visible layers in `activations`."""
        return self.posterior(side_by_side([view[0] for view in activations.layers]))

    def posterior(self, values: Tensor) -> Tensor:
        """Return the same for the visible `values` of all views, side by side."""
        # In double precision, or rounding would let a row's cluster depend on its batch.
        visible = values.clamp(*self.limits).double()
        points = with_length((visible - self.centre) @ self.projection.double(), self.length)
        mixture = Gaussians(self.whiteners.double(), self.means.double(), self.offsets.double())
        return (mixture.log_joint(points) / self.temperature).softmax(1)

    def _reorder(self, order: Tensor) -> None:
        for name in Gaussians._fields:
            setattr(self, name, getattr(self, name)[order])
