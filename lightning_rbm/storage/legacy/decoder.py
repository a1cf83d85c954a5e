"""The decoder of releases 0.1 and 0.5, and the mixture that it had in a model without a density."""

from collections.abc import Mapping

import torch
from torch import Generator, Tensor

from lightning_rbm.nn.activations import Activations
from lightning_rbm.nn.constants import Constants, with_prefix

# It reads as many layers, from the top down, as stay within this many units.
_MAX_INPUTS = 2048


class Decoder(Constants):
    """Ridge regressions from each view's hidden means to the visible values of every view.

    Args:
        widths: For each view, the width of each layer from the visible one up.
        tensors: What was stored.
    """

    hidden_mean: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, widths: list[list[int]], tensors: Mapping[str, Tensor]) -> None:
        super().__init__(**{name: tensor for name, tensor in tensors.items() if "." not in name})
        self.typical = DiagonalMixture(**with_prefix(tensors, "typical."))
        depths = range(1, len(widths[0]))
        small_enough = (d for d in depths if sum(sum(view[d:]) for view in widths) <= _MAX_INPUTS)
        self._first_layer = next(small_enough, depths[-1])
        self._hidden_widths = [sum(view[self._first_layer :]) for view in widths]
        self._visible_widths = [view[0] for view in widths]

    def forward(self, activations: Activations) -> list[Tensor]:
        """Decode each view from its own `activations`, or from the others' where it is missing."""
        present, means = activations.present, self.hidden_mean.split(self._hidden_widths)
        inputs = [
            (torch.cat([h / h.shape[1] ** 0.5 for h in layers[self._first_layer :]], 1) - mean)
            * has[:, None]
            for layers, mean, has in zip(activations.layers, means, present.unbind(), strict=True)
        ]
        decoded, biases = [], self.bias.split(self._visible_widths)
        for view, weight in enumerate(self.weight.split(self._visible_widths, 1)):
            # As in dropout, the other views are scaled up where some of them are missing.
            n_others = present.sum(0) - present[view].long()
            rescale = (len(inputs) - 1) / n_others.clamp(min=1)[:, None].to(inputs[0])
            others = torch.cat([h * rescale * (index != view) for index, h in enumerate(inputs)], 1)
            own = inputs[view] @ weight.split(self._hidden_widths)[view]
            decoded.append(biases[view] + own.where(present[view, :, None], others @ weight))
        return decoded


class DiagonalMixture(Constants):
    """A Gaussian mixture over the visible values, with one diagonal covariance."""

    means: Tensor
    shares: Tensor
    scatter: Tensor

    def expected(self, visible: Tensor, missing: Tensor) -> Tensor:
        """Return each row's expected values, given its observed ones."""
        # Units are not independent, so the evidence of many is tempered.
        tempering = (~missing).sum(1, keepdim=True).clamp(min=1) ** -0.5
        weights = (self.shares.log() - tempering * self._distances(visible, missing)).softmax(1)
        return weights.to(self.means) @ self.means

    def log_density(self, visible: Tensor, missing: Tensor) -> Tensor:
        """Return the log-density up to a constant, rescaled for the missing values."""
        rescale = missing.shape[1] / (~missing).sum(1, keepdim=True).clamp(min=1)
        distances = rescale * self._distances(visible, missing)
        return (self.shares.log() - distances / 2).logsumexp(1).float()

    def sample(self, n: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """Draw component means, and the noise that would be added to each."""
        means = self.means[torch.multinomial(self.shares, n, replacement=True, generator=generator)]
        return means, torch.empty_like(means).normal_(generator=generator) * self.scatter.sqrt()

    def _distances(self, visible: Tensor, missing: Tensor) -> Tensor:
        """Squared Mahalanobis distances to the means, over the observed units."""
        visible, means = visible.double(), self.means.double()
        precision = ~missing / self.scatter.double()
        own = (visible.square() * precision).sum(1, keepdim=True)
        return own + precision @ means.square().T - 2 * (visible * precision) @ means.T
