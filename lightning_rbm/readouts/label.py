"""The classifier of the default recipe, which is the machine's own label unit."""

from torch import Tensor

from lightning_rbm.nn.activations import Activations
from lightning_rbm.readouts.base import Readout


class LabelReadout(Readout):
    """The members' mean of the label's probabilities. It has no weights of its own."""

    kind = "label"

    def forward(self, activations: Activations) -> Tensor:
        """Return the probabilities that came down to the label in `activations`."""
        assert activations.label is not None
        return activations.label.categories.double().softmax(1).mean(0).T
