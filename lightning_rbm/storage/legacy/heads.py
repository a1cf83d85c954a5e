"""The classifier of releases 0.1 and 0.5."""

import torch
from torch import Tensor

from lightning_rbm.nn.activations import Activations
from lightning_rbm.readouts import Readout


class MixedHeads(Readout):
    """A weighted mean of softmax heads that each read all the views.

    The head "linear" reads the visible values. "kernel" has RBF features of those and the first
    hidden layers, and "code" has RBF features of the embedding.
    """

    kind = "mixed_heads"
    needs_all_values = True

    def forward(self, activations: Activations) -> Tensor:
        """Return the weighted mean of the heads' probabilities for `activations`."""
        heads = [name for name in ("linear", "kernel", "code") if hasattr(self, f"{name}_share")]
        total = torch.stack([self._head(name, activations) for name in heads]).sum(0)
        return total / total.sum(1, keepdim=True)

    def _head(self, name: str, activations: Activations) -> Tensor:
        parts = ("mean", "scale", "centres", "weight", "bias", "share")
        mean, scale, centres, weight, bias, share = (getattr(self, f"{name}_{p}") for p in parts)
        depths = (0,) if name == "linear" else (0, 1)
        layers = [view[depth] for depth in depths for view in activations.layers]
        x = ((activations.codes if name == "code" else torch.cat(layers, 1)) - mean) * scale
        if len(centres):
            norms = x.square().sum(1, keepdim=True) + centres.square().sum(1)
            x = (x @ centres.T - norms / 2).clamp(max=0).exp()
        return share * (x @ weight + bias).double().softmax(1)
