"""One restricted Boltzmann machine, and a stack of them."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from lightning_rbm.core.conditionals import Conditionals, Sampling
from lightning_rbm.core.units import Independent, Units


class RBM(nn.Module):
    """E[h | v] = f(vW + b) and E[v | h] = g(hW' + a), with f and g given by the unit types."""

    def __init__(self, visible: Units, hidden: Independent) -> None:
        super().__init__()
        self.visible = visible
        self.hidden = hidden
        self.weight = nn.Parameter(torch.zeros(visible.size, hidden.size))
        self.visible_bias = nn.Parameter(torch.zeros(visible.size))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden.size))

    @torch.no_grad()
    def initialise(self, pieces: Iterable[Tensor], generator: Generator) -> None:
        """Draw the weights, and set the biases so that the layer starts centred on these rows.

        Uncentred, the hidden units of a sparse table all saturate while they learn its mean.
        """
        count, total, squares = 0, torch.zeros_like(self.visible_bias), 0.0
        for rows in pieces:
            count, total = count + len(rows), total + rows.sum(0)
            squares += float((rows - rows.mean(0)).square().sum())
        mean = total[None] / count
        # Counts and unscaled values can be far larger than 1.
        spread = max(1.0, (squares / count / self.visible.size) ** 0.5)
        self.weight.normal_(std=self.visible.size**-0.5 / spread, generator=generator)
        self.hidden_bias.copy_(-(mean @ self.weight)[0])
        from_hidden = self(mean) @ self.weight.T
        self.visible_bias.copy_((self.visible.input_for(mean) - from_hidden)[0])

    def forward(self, visible: Tensor) -> Tensor:
        """The hidden means."""
        return self.hidden.mean(self.hidden_input(visible))

    def hidden_input(self, visible: Tensor) -> Tensor:
        # With mixed precision, only the product itself is in the short type.
        return torch.addmm(self.hidden_bias, visible, self.weight).to(self.weight.dtype)

    def visible_mean(self, hidden: Tensor) -> Tensor:
        return self.visible.mean(self.visible_input(hidden))

    def visible_input(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.weight, self.visible_bias).to(self.weight.dtype)

    def free_energy(self, visible: Tensor) -> Tensor:
        """-log p(v) for each row, up to the model's constant log Z."""
        from_hidden = self.hidden.log_partition(self.hidden_input(visible))
        return self.visible.base_energy(visible) - visible @ self.visible_bias - from_hidden

    def conditionals(self, short: torch.dtype | None = None) -> Conditionals:
        """For sampling and training, where autograd is off."""
        parameters = self.weight, self.visible_bias, self.hidden_bias
        return Conditionals(self.visible, self.hidden, parameters, short)

    @torch.no_grad()
    def gibbs(
        self, hidden_mean: Tensor, steps: int, generator: Generator, sampling: Sampling = "all"
    ) -> Tensor:
        return self.conditionals().gibbs(hidden_mean, steps, generator, sampling)


class Stack(nn.Sequential):
    """RBMs on top of each other: each models the hidden means of the one below."""

    @classmethod
    def build(cls, visible: Units, hidden: type[Independent], sizes: Sequence[int]) -> "Stack":
        above = [hidden(size) for size in sizes]
        return cls(*map(RBM, [visible, *above], above))

    @property
    def layers(self) -> list[RBM]:
        return list(self)  # type: ignore[arg-type]

    def input_to(self, depth: int, visible: Tensor) -> Tensor:
        """What the layer at `depth` sees; 0 is the first."""
        for layer in self.layers[:depth]:
            visible = layer(visible)
        return visible
