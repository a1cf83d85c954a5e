"""One restricted Boltzmann machine, and a stack of them."""

from collections.abc import Iterable, Sequence
from typing import Literal

import torch
from torch import Generator, Tensor, nn

from lightning_rbm.nn.sparse import matmul
from lightning_rbm.nn.units import Independent, Units

# Which visible units a Gibbs step samples; the others take their mean.
Sampling = Literal["all", "discrete", "none"]


class RBM(nn.Module):
    """One layer: E[h | v] = f(vW + b) and E[v | h] = g(hW' + a).

    Args:
        visible: The visible units, whose mean function is g.
        hidden: The hidden units, whose mean function is f.
    """

    def __init__(self, visible: Units, hidden: Independent) -> None:
        super().__init__()
        self.visible = visible
        self.hidden = hidden
        self.weight = nn.Parameter(torch.zeros(visible.size, hidden.size))
        self.visible_bias = nn.Parameter(torch.zeros(visible.size))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden.size))

    @torch.no_grad()
    def initialise(
        self, chunks: Iterable[Tensor], generator: Generator, small: bool = False
    ) -> None:
        """Draw the weights, and set the biases so that the layer is centred on `chunks` of rows.

        Uncentred, the hidden units of a sparse table all saturate while they learn its mean.

        Args:
            chunks: The layer's input.
            generator: The source of randomness.
            small: Whether to scale the weights by the hidden units, if those outnumber the inputs.
        """
        count, total, squares = 0, torch.zeros_like(self.visible_bias), 0.0
        for rows in chunks:
            count, total = count + len(rows), total + (sums := rows.sum(0))
            squares += float((rows - sums / len(rows)).square().sum(0).sum())
        mean = total[None] / count
        # Counts and unscaled values can be far larger than 1.
        spread = max(1.0, (squares / count / self.visible.size) ** 0.5)
        # Were only the inputs counted, many hidden units on a few columns would add up to a
        # density that rises away from the data, and a short fit would score outliers highest.
        fan = max(self.weight.shape) if small else self.visible.size
        self.weight.normal_(std=fan**-0.5 / spread, generator=generator)
        self.hidden_bias.copy_(-(mean @ self.weight)[0])
        from_hidden = self(mean) @ self.weight.T
        self.visible_bias.copy_((self.visible.input_for(mean) - from_hidden)[0])

    def forward(self, visible: Tensor) -> Tensor:
        """The hidden means E[h | v] of `visible` values."""
        return self.hidden.mean(self.hidden_input(visible))

    def hidden_input(self, visible: Tensor) -> Tensor:
        """The pre-activation vW + b. Under autocast, only the product is in low precision."""
        return matmul(visible, self.weight, self.hidden_bias).to(self.weight.dtype)

    def visible_mean(self, hidden: Tensor) -> Tensor:
        """The visible means E[v | h] of `hidden` values."""
        return self.visible.mean(self.visible_input(hidden))

    def visible_input(self, hidden: Tensor) -> Tensor:
        """The pre-activation hW' + a."""
        return matmul(hidden, self.weight.T, self.visible_bias).to(self.weight.dtype)

    def free_energy(self, visible: Tensor) -> Tensor:
        """-log p(v) for each row of `visible`, up to the model's constant log Z."""
        from_hidden = self.hidden.log_partition(self.hidden_input(visible))
        return self.visible.base_energy(visible) - visible @ self.visible_bias - from_hidden

    @torch.no_grad()
    def gibbs(
        self, hidden_mean: Tensor, steps: int, generator: Generator, sampling: Sampling = "all"
    ) -> Tensor:
        """Run Gibbs chains, and return their last visible values.

        Args:
            hidden_mean: The hidden means of the rows at which the chains start.
            steps: The number of Gibbs steps.
            generator: The source of randomness.
            sampling: Which visible units are sampled; the others take their mean.
        """
        for step in range(1, steps + 1):
            means = self.visible_mean(self.hidden.draw(hidden_mean, generator))
            visible = self.sample_visible(means, generator, sampling)
            if step < steps:
                hidden_mean = self(visible)
        return visible

    def sample_visible(self, means: Tensor, generator: Generator, sampling: Sampling) -> Tensor:
        """Draw the visible units that `sampling` names from their `means`, with `generator`."""
        if sampling == "none":
            return means
        draw = self.visible.draw if sampling == "all" else self.visible.draw_discrete
        return draw(means, generator)


class Stack(nn.Sequential):
    """RBMs on top of each other: each models the hidden means of the one below."""

    @classmethod
    def build(cls, visible: Units, hidden: type[Independent], sizes: Sequence[int]) -> "Stack":
        """A stack over the `visible` units, with layers of `hidden` units of the given `sizes`."""
        above = [hidden(size) for size in sizes]
        return cls(*map(RBM, [visible, *above], above))

    @property
    def layers(self) -> list[RBM]:
        """The RBMs, from the bottom up."""
        return list(self)  # type: ignore[arg-type]

    def input_to(self, depth: int, visible: Tensor) -> Tensor:
        """Pass `visible` values up to the layer at `depth`, where 0 is the first."""
        for layer in self.layers[:depth]:
            visible = layer(visible)
        return visible
