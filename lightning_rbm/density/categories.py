"""From a model's continuous draws to categories, each as frequent as in the training rows."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

_TEMPERATURE = 0.1
_ROUNDS = 20
_LEAST_SHARE = 1e-9


class CategoryChoice(nn.Module):
    """Chooses a category by a softmax of its units' draws, with a bias for each unit.

    A rare category's unit almost never draws the greatest value, so it would vanish without one.

    Args:
        width: The number of visible units.
    """

    bias: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("bias", torch.zeros(width))

    def fit(self, draws: Tensor, values: Tensor, groups: Iterable[slice]) -> None:
        """Set the biases by iterative proportional fitting.

        Args:
            draws: Visible values that the model has drawn.
            values: The visible values of real rows, with NaN where missing.
            groups: The units of each categorical column.
        """
        for units in groups:
            logits, shares = draws[:, units], values[:, units].nanmean(0).to(draws)
            if (size := len(shares)) == 1:  # A tick box is ticked if its unit is above a half.
                logits, shares = F.pad(logits, (0, 1), value=0.5), torch.cat([shares, 1 - shares])
            chances = (logits / _TEMPERATURE).softmax(1) + _LEAST_SHARE
            factors = torch.ones_like(shares)
            for _ in range(_ROUNDS):
                factors = (shares + _LEAST_SHARE) / ((chances @ factors).reciprocal() @ chances)
            self.bias[units] = (factors / factors[-1]).log()[:size].nan_to_num()

    def forward(self, draws: Tensor, generator: Generator) -> Tensor:
        """Shift the `draws` with `generator`, so that each group's greatest unit is its choice."""
        gumbel = -torch.empty_like(draws).exponential_(generator=generator).log()
        return draws + _TEMPERATURE * (self.bias + gumbel)
