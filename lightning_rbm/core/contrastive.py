"""Contrastive divergence, written as a loss so that one backward pass serves every term."""

from dataclasses import dataclass, field

import torch
from torch import Generator, Tensor

from lightning_rbm.core.rbm import RBM, Sampling

_CHAINS = 100


@dataclass
class Contrast:
    """What one layer makes of one batch."""

    # The hidden means of the data. Gradients pass through them to the layers below.
    hidden: Tensor
    # The hidden means of the reconstruction, which is held constant.
    reconstructed_hidden: Tensor
    # Its value means nothing. Its gradient is that of the mean free energy of the data less
    # that of `negative`, and it reaches this layer's parameters only.
    surrogate: Tensor
    negative: Tensor
    # The mean squared difference between the data and its reconstruction.
    error: Tensor


@dataclass
class ContrastiveDivergence:
    """CD-k or, with `persistent`, chains that carry on from one batch to the next."""

    steps: int = 1
    persistent: bool = False
    sampling: Sampling = "all"
    chains: dict[str, Tensor] = field(default_factory=dict)

    def __call__(
        self, layer: RBM, visible: Tensor, present: Tensor, generator: Generator, key: str = ""
    ) -> Contrast:
        """Contrast the rows marked `present` with samples. `key` names the layer's chains."""
        share = (present / present.sum().clamp(min=1)).to(visible.dtype)
        data_input = layer.hidden_input(visible)
        hidden = layer.hidden.mean(data_input)
        if visible.requires_grad:
            visible = visible.detach()
            data_input = layer.hidden_input(visible)

        steps = 1 if self.persistent else self.steps
        reconstruction = layer.gibbs(hidden, steps, generator, self.sampling)
        model_input = layer.hidden_input(reconstruction)
        reconstructed_hidden = layer.hidden.mean(model_input)

        negative, model_hidden, model_share = reconstruction, reconstructed_hidden, share
        if self.persistent:
            negative = self._advance_chains(key, layer, hidden.device, generator)
            model_input = layer.hidden_input(negative)
            model_hidden = layer.hidden.mean(model_input)
            model_share = (share.sum() / len(negative)).expand(len(negative))

        surrogate = (
            _affinity(model_input, model_hidden, model_share)
            - _affinity(data_input, hidden, share)
            + (model_share @ negative - share @ visible) @ layer.visible_bias
        )
        error = share @ (visible - reconstruction).square().mean(1)
        return Contrast(hidden, reconstructed_hidden, surrogate, negative, error)

    @torch.no_grad()
    def _advance_chains(
        self, key: str, layer: RBM, device: torch.device, generator: Generator
    ) -> Tensor:
        if key in self.chains:
            hidden = layer(self.chains[key].to(device))
        else:
            hidden = layer.hidden.mean(layer.hidden_bias.expand(_CHAINS, -1))
        # Chains explore the model only if every unit is sampled.
        self.chains[key] = layer.gibbs(hidden, self.steps, generator, "all")
        return self.chains[key]


def _affinity(hidden_input: Tensor, hidden: Tensor, share: Tensor) -> Tensor:
    return (hidden_input * (hidden.detach() * share[:, None])).sum()
