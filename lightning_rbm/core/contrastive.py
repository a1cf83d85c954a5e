"""Contrastive divergence, and the gradient that it shares with the penalties.

Gradients are set by hand: the likelihood and every penalty then need one product for each layer.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from lightning_rbm.core.conditionals import Conditionals, Sampling
from lightning_rbm.core.products import summed_outer_products
from lightning_rbm.core.rbm import RBM

Gradients = dict[Tensor, Tensor]

_CHAINS = 100


@dataclass
class Phase:
    """Visible values, which count as constants, and their hidden means."""

    visible: Tensor
    hidden: Tensor
    # The layer's own type. The values may be in a shorter one.
    dtype: torch.dtype
    # The penalties' gradient in the hidden means.
    slope: Tensor | None = None

    @property
    def codes(self) -> Tensor:
        """The hidden means for a penalty, whose distances bfloat16 would ruin."""
        return self.hidden.to(self.dtype)

    def add_slope(self, slope: Tensor, weight: float = 1.0) -> None:
        if self.slope is not None:
            self.slope = self.slope.add(slope, alpha=weight)
        else:
            self.slope = slope if weight == 1 else slope * weight


class Contrast(NamedTuple):
    """What one layer makes of one batch."""

    layer: RBM
    data: Phase
    reconstruction: Phase
    # The model's samples: the reconstruction itself, or persistent chains.
    negative: Phase
    # (rows, 1): each row's share in a mean over the batch; 0 if it lacks the view.
    share: Tensor
    # The reconstruction's visible values less the data's.
    gaps: Tensor

    def error(self) -> Tensor:
        """The mean squared difference between the data and its reconstruction."""
        return (self.share.T @ (self.gaps * self.gaps)).mean()

    def gradients(self, likelihood_weight: float, below: Phase | None = None) -> Gradients:
        """Of the penalties, and of the mean free energy of the data less that of the samples.

        Only the penalties pass on to the phase `below`, whose hidden means are this layer's data.
        """
        layer, share = self.layer, self.share * likelihood_weight
        phases, gaps = [(self.data, -share), (self.reconstruction, share)], self.gaps
        if self.negative is not self.reconstruction:
            n_chains = len(self.negative.hidden)
            phases[1:] = [(self.negative, (share.sum() / n_chains).expand(n_chains, 1))]
            gaps = self.negative.visible.mean(0, dtype=share.dtype) - self.data.visible
            if self.reconstruction.slope is not None:
                phases.append((self.reconstruction, torch.zeros_like(share)))

        visible = torch.cat([phase.visible for phase, _ in phases])
        # The gradient in each row's input to the hidden units.
        slopes = visible.new_empty(visible.shape[0], self.data.hidden.shape[1])
        by_phase = slopes.split_with_sizes([share.shape[0] for _, share in phases])
        for (phase, signed_share), part in zip(phases, by_phase, strict=True):
            torch.mul(phase.hidden, signed_share.to(phase.hidden.dtype), out=part)
            if phase.slope is None:
                continue
            variance = layer.hidden.variance(phase.codes)
            part.addcmul_(variance, phase.slope)
            if below is not None and phase is self.data:
                below.add_slope(variance.mul_(phase.slope) @ layer.weight.T)
        return {
            layer.weight: summed_outer_products(visible, slopes).to(share.dtype),
            layer.visible_bias: (share.T @ gaps)[0],
            layer.hidden_bias: slopes.sum(0).to(share.dtype),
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
        self,
        layer: RBM,
        visible: Tensor,
        present: Tensor,
        generator: Generator,
        key: str = "",
        short: torch.dtype | None = None,
    ) -> Contrast:
        """Contrast the rows marked `present` with samples. `key` names the layer's chains."""
        given = layer.conditionals(short)
        data = _phase(given, visible)
        steps = 1 if self.persistent else self.steps
        sample = given.gibbs(data.hidden, steps, generator, self.sampling)
        negative = reconstruction = _phase(given, sample)
        if self.persistent:
            negative = _phase(given, self._advance_chains(key, layer, given, generator))
        share = present.to(given.dtype).unsqueeze(1)
        share /= share.sum().clamp_(min=1)
        gaps = (reconstruction.visible - data.visible).to(given.dtype)
        return Contrast(layer, data, reconstruction, negative, share, gaps)

    def _advance_chains(
        self, key: str, layer: RBM, given: Conditionals, generator: Generator
    ) -> Tensor:
        # Chains explore the model only if every unit is sampled.
        if key not in self.chains:
            hidden = layer.hidden.mean(layer.hidden_bias.expand(_CHAINS, -1))
            self.chains[key] = given.gibbs(hidden, self.steps, generator, "all").to(given.dtype)
            return self.chains[key]
        chains = self.chains[key] = self.chains[key].to(layer.weight)
        # In place, so that a recorded step carries them on too.
        return chains.copy_(given.gibbs(given.hidden_mean(chains), self.steps, generator, "all"))


def _phase(given: Conditionals, visible: Tensor) -> Phase:
    visible = given.as_operand(visible)
    return Phase(visible, given.hidden_mean(visible), given.dtype)
