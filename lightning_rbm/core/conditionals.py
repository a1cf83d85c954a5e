"""A layer's conditional means and its Gibbs chain, by the fastest products that the device has."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from lightning_rbm.core.products import onednn_linear, suits_onednn
from lightning_rbm.core.units import LEAST_CHANCE, Bernoulli, Independent, Units

# Which visible units a Gibbs step samples; the others take their mean.
Sampling = Literal["all", "discrete", "none"]


class Conditionals:
    """Good until the weights change.

    With a `short` type the products are in it, and the means of Bernoulli units may be.
    """

    def __init__(
        self,
        visible: Units,
        hidden: Independent,
        parameters: tuple[Tensor, Tensor, Tensor],
        short: torch.dtype | None = None,
    ) -> None:
        self._visible, self._hidden, self.dtype = visible, hidden, parameters[0].dtype
        self._weight, self._visible_bias, self._hidden_bias = (
            parameters if short is None else (parameter.to(short) for parameter in parameters)
        )
        self._transposed = self._weight.T

    def as_operand(self, rows: Tensor) -> Tensor:
        """For rows that enter several products. float16 is too narrow to keep them in."""
        return rows.to(torch.bfloat16) if self._weight.dtype is torch.bfloat16 else rows

    def hidden_mean(self, visible: Tensor) -> Tensor:
        return self._mean(self._hidden, visible, self._transposed, self._hidden_bias)

    def visible_mean(self, hidden: Tensor) -> Tensor:
        return self._mean(self._visible, hidden, self._weight, self._visible_bias)

    def gibbs(
        self, hidden_mean: Tensor, steps: int, generator: Generator, sampling: Sampling = "all"
    ) -> Tensor:
        """The visible values after `steps` Gibbs steps from rows with these hidden means."""
        for step in range(1, steps + 1):
            visible = self.visible_mean(self._hidden.draw(hidden_mean, generator))
            if sampling == "all":
                visible = self._visible.draw(visible, generator)
            elif sampling == "discrete":
                visible = self._visible.draw_discrete(visible, generator)
            if step < steps:
                hidden_mean = self.hidden_mean(visible)
        return visible

    def _mean(self, units: Units, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        rows = rows.to(weight.dtype)
        if not suits_onednn(rows, weight.shape[0]):
            return units.mean(F.linear(rows, weight, bias).to(self.dtype))
        if type(units) is Bernoulli:
            means = onednn_linear(rows, weight, bias, "sigmoid")
            # Products in bfloat16 take subnormal numbers for 0, at no cost.
            return means if means.dtype is torch.bfloat16 else means.clamp_(min=LEAST_CHANCE)
        return units.mean(onednn_linear(rows, weight, bias).to(self.dtype))
