"""The classifier of the default recipe, which reads the model's own label unit."""

from torch import Tensor

from lightning_rbm.nn.activations import Activations
from lightning_rbm.readouts.base import Readout


class LabelReadout(Readout):
    """Averages the label's probabilities over the ensemble. It has no weights of its own."""

    kind = "label"

    def forward(self, activations: Activations) -> Tensor:
        """Return the class probabilities for the rows of `activations`."""
        assert activations.label is not None
        return activations.label.categories.double().softmax(1).mean(0).T
