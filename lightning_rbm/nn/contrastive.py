"""Contrastive divergence (CD), as a loss that autograd can differentiate."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from lightning_rbm.nn.rbm import RBM, Sampling
from lightning_rbm.nn.sparse import where_observed

_PERSISTENT_CHAINS = 100


class Phases(NamedTuple):
    """The result of running CD on one layer and one batch.

    Attributes:
        layer: The RBM.
        hidden: The hidden means of the data, with gradients.
        reconstruction: The visible values after the Gibbs steps from the data.
        negative: The model's samples: the reconstruction itself, or the persistent chains.
        loss: Its value is the mean squared reconstruction error. Its gradient is CD's: that of the
            mean free energy of the data less that of the samples. It does not pass down a stack.
    """

    layer: RBM
    hidden: Tensor
    reconstruction: Tensor
    negative: Tensor
    loss: Tensor


@dataclass
class ContrastiveDivergence:
    """CD-k, or persistent CD.

    Attributes:
        steps: The number k of Gibbs steps.
        persistent: Whether the samples come from chains that carry on from batch to batch.
        sampling: Which visible units a reconstruction samples; the others take their mean.
        chains: The persistent chains of each layer.
    """

    steps: int = 1
    persistent: bool = False
    sampling: Sampling = "all"
    chains: dict[str, Tensor] = field(default_factory=dict)

    def __call__(
        self,
        layer: RBM,
        visible: Tensor,
        present: Tensor,
        generator: Generator,
        observed: Tensor | None = None,
        key: str = "",
    ) -> Phases:
        """Run both phases.

        Args:
            layer: The RBM.
            visible: Its input, as (rows, units).
            present: Which rows count.
            generator: The source of randomness.
            observed: A mask of the input. The reconstruction leaves unobserved values as they are.
            key: The name of the layer's persistent chains.
        """
        hidden = layer(visible)
        with torch.no_grad():
            reconstruction, start = visible, hidden
            for _ in range(1 if self.persistent else self.steps):
                reconstruction = layer.gibbs(start, 1, generator, self.sampling)
                if observed is not None:
                    reconstruction = where_observed(observed, reconstruction, visible)
                start = layer(reconstruction)
            weights = _row_weights(present, hidden.dtype)
            error = weights.dot(F.mse_loss(reconstruction, visible, reduction="none").mean(1))

            negative, negative_hidden, negative_weights = reconstruction, start, weights
            if self.persistent:
                negative = self._advance_chains(key, layer, generator)
                negative_hidden = layer(negative)
                negative_weights = (weights.sum() / len(negative)).expand(len(negative))
            both_phases = (
                torch.cat([visible, negative]),
                torch.cat([hidden, negative_hidden]),
                torch.cat([-weights, negative_weights]),
            )
        parameters = layer.weight, layer.visible_bias, layer.hidden_bias
        loss = _FreeEnergyGap.apply(*parameters, *both_phases, error)
        return Phases(layer, hidden, reconstruction, negative, loss)

    def _advance_chains(self, key: str, layer: RBM, generator: Generator) -> Tensor:
        if key in self.chains:
            start = layer(self.chains[key].to(layer.weight))
        else:
            start = layer.hidden.mean(layer.hidden_bias.expand(_PERSISTENT_CHAINS, -1))
        # Chains explore the model only if every unit is sampled.
        self.chains[key] = layer.gibbs(start, self.steps, generator, "all")
        return self.chains[key]


def _row_weights(present: Tensor, dtype: torch.dtype) -> Tensor:
    weights = present.to(dtype)
    return weights / weights.sum().clamp(min=1)


class _FreeEnergyGap(torch.autograd.Function):
    """The gradient of the free-energy difference, from hidden means that CD already has.

    dF/dW = -v'h, so each row adds its outer product, with a weight whose sign tells its phase.
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        *_, visible, hidden, row_weights, value = inputs
        device = visible.device.type
        is_mixed = torch.is_autocast_enabled(device)
        ctx.product_dtype = torch.get_autocast_dtype(device) if is_mixed else visible.dtype
        ctx.save_for_backward(visible, hidden, row_weights)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        visible, hidden, row_weights = ctx.saved_tensors
        row_weights = gradient * row_weights
        weighted = hidden * row_weights[:, None]
        of_weight = visible.T.to(ctx.product_dtype) @ weighted.to(ctx.product_dtype)
        return of_weight, visible.T.mv(row_weights), weighted.sum(0), None, None, None, None
