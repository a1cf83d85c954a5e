"""The classifier of the PCRBM paper, which has a head for each view."""

from torch import Tensor

from lightning_rbm.nn.activations import Activations, mean_over_views
from lightning_rbm.readouts.base import Readout


class ViewHeads(Readout):
    """A softmax head for each view, and their weighted mean. The PCRBM's `second_stage` fits it.

    Attributes:
        weight: As (views, units, classes).
        bias: As (views, 1, classes).
        shares: Each view's weight in the mean, the paper's a_k.
    """

    kind = "view_heads"
    weight: Tensor
    bias: Tensor
    shares: Tensor

    def forward(self, activations: Activations) -> Tensor:
        """Return the heads' weighted mean, over the views that each row of `activations` has."""
        by_view = (activations.view_codes @ self.weight + self.bias).double().softmax(2)
        return self.mean(by_view, activations.present)

    def mean(self, by_view: Tensor, present: Tensor) -> Tensor:
        """Return the weighted mean of the views' probabilities, skipping missing views."""
        # A view with a share of 0 still answers for a row that has no other.
        return mean_over_views(by_view, present * self.shares.clamp(min=1e-9)[:, None])
