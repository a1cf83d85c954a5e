"""Contrastive divergence, and the gradient that it shares with the penalties.

Gradients are set by hand: the likelihood and every penalty then need one product for each layer.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from lightning_rbm.core.rbm import RBM, Sampling

Gradients = dict[Tensor, Tensor]

_CHAINS = 100


@dataclass
class Phase:
    """Visible values, which count as constants, and their hidden means."""

    visible: Tensor
    hidden: Tensor
    # The penalties' gradient in the hidden means.
    slope: Tensor | None = None

    def add_slope(self, slope: Tensor, weight: float = 1.0) -> None:
        self.slope = slope * weight if self.slope is None else self.slope.add_(slope, alpha=weight)


class Contrast(NamedTuple):
    """What one layer makes of one batch."""

    layer: RBM
    data: Phase
    reconstruction: Phase
    # The model's samples: the reconstruction itself, or persistent chains.
    negative: Phase
    # (rows, 1): each row's share in a mean over the batch; 0 if it lacks the view.
    share: Tensor

    def error(self) -> Tensor:
        """The mean squared difference between the data and its reconstruction."""
        gaps = self.data.visible - self.reconstruction.visible
        return (gaps.square_().mean(1, keepdim=True) * self.share).sum()

    def gradients(self, likelihood_weight: float, below: Phase | None = None) -> Gradients:
        """Of the penalties, and of the mean free energy of the data less that of the samples.

        Only the penalties pass on to the phase `below`, whose hidden means are this layer's data.
        """
        layer, share = self.layer, self.share * likelihood_weight
        phases = [(self.data, -share), (self.reconstruction, share)]
        if self.negative is not self.reconstruction:
            n_chains = len(self.negative.hidden)
            phases[1:] = [(self.negative, (share.sum() / n_chains).expand(n_chains, 1))]
            if self.reconstruction.slope is not None:
                phases.append((self.reconstruction, torch.zeros_like(share)))

        visible = torch.cat([phase.visible for phase, _ in phases])
        signed_share = torch.cat([share for _, share in phases])
        # The gradient in each row's input to the hidden units.
        slopes = torch.cat([phase.hidden for phase, _ in phases]).mul_(signed_share)
        by_phase = slopes.split([len(share) for _, share in phases])
        for (phase, _), part in zip(phases, by_phase, strict=True):
            if phase.slope is not None:
                through_units = layer.hidden.variance(phase.hidden).mul_(phase.slope)
                part.add_(through_units)
                if below is not None and phase is self.data:
                    below.add_slope((through_units @ layer.weight.T).to(part.dtype))
        return {
            layer.weight: (visible.T @ slopes).to(slopes.dtype),
            layer.visible_bias: (signed_share.T @ visible)[0].to(slopes.dtype),
            layer.hidden_bias: slopes.sum(0),
        }


@dataclass
class ContrastiveDivergence:
    """CD-k or, with `persistent`, chains that carry on from one batch to the next."""

    steps: int = 1
    persistent: bool = False
    sampling: Sampling = "all"
    chains: dict[str, Tensor] = field(default_factory=dict)

    @torch.no_grad()
    def __call__(
        self, layer: RBM, visible: Tensor, present: Tensor, generator: Generator, key: str = ""
    ) -> Contrast:
        """Contrast the rows marked `present` with samples. `key` names the layer's chains."""
        share = present.to(visible.dtype)[:, None]
        data = Phase(visible, layer(visible))
        steps = 1 if self.persistent else self.steps
        sample = layer.gibbs(data.hidden, steps, generator, self.sampling)
        negative = reconstruction = Phase(sample, layer(sample))
        if self.persistent:
            chains = self._advance_chains(key, layer, generator)
            negative = Phase(chains, layer(chains))
        return Contrast(layer, data, reconstruction, negative, share / share.sum().clamp_(min=1))

    def _advance_chains(self, key: str, layer: RBM, generator: Generator) -> Tensor:
        # Chains explore the model only if every unit is sampled.
        if key not in self.chains:
            hidden = layer.hidden.mean(layer.hidden_bias.expand(_CHAINS, -1))
            self.chains[key] = layer.gibbs(hidden, self.steps, generator, "all")
            return self.chains[key]
        chains = self.chains[key] = self.chains[key].to(layer.weight)
        # In place, so that a recorded step carries them on too.
        return chains.copy_(layer.gibbs(layer(chains), self.steps, generator, "all"))
