"""What an encoder remembers of its training rows, to explain new rows and to notice drift."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

if TYPE_CHECKING:
    from lightning_rbm.encoder.network import Network


class Reference(NamedTuple):
    """Summaries of a sample of the training rows. They are no buffers, which a cast would round.

    Attributes:
        deciles: (deciles, numeric features), in the original units.
        counts: (2, events): how many rows had each of `drift.Events`, and how many could have.
        centres: The visible values of the `typical_rows`. Earlier releases stored means.
        prediction_edges: For a regression, the edges between its ranges of predictions.
        prediction_counts: How many rows were predicted in each range, cluster or class. It is
            empty if that is not known.
    """

    deciles: Tensor
    counts: Tensor
    centres: Tensor
    prediction_edges: Tensor
    prediction_counts: Tensor


def typical_rows(network: "Network", inputs: Tensor) -> Tensor:
    """The typical row of the `inputs` that a `network` puts in each class, or else of all."""
    if network.readout is None:
        return network.scalers.typical(inputs)[None]
    chosen = torch.from_numpy(network.readout.decision_rule.choose(network.outputs(inputs).numpy()))
    parts = (inputs[chosen == own] for own in range(len(network.readout.classes)))
    return torch.stack([network.scalers.typical(own if len(own) else inputs) for own in parts])
