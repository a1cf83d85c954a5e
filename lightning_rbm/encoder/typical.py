"""Typical rows: a mixture that stands in for the joint density that stacks and views lack."""

import torch
from torch import Generator, Tensor, nn

COUNT = 128


class TypicalRows(nn.Module):
    """Each is the mean of the visible values of training rows that have like codes."""

    means: Tensor
    # The share of the training rows that each stands for.
    shares: Tensor
    # Each visible unit's variance about the means.
    scatter: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(COUNT, width))
        self.register_buffer("shares", torch.zeros(COUNT))
        self.register_buffer("scatter", torch.ones(width))

    def guess(self, visible: Tensor, gaps: Tensor) -> Tensor:
        """The means' average, each weighed by how well it fits a row's known units."""
        # Units are not independent, so many of them must not count as that much evidence.
        evidence = (~gaps).sum(1, keepdim=True).clamp(min=1) ** -0.5
        weights = (self.shares.log() - evidence * self._misfit(visible, gaps)).softmax(1)
        return weights.to(self.means) @ self.means

    def score(self, visible: Tensor, gaps: Tensor) -> Tensor:
        """The log-density up to a constant, with the known units standing in for the gaps."""
        stretch = gaps.shape[1] / (~gaps).sum(1, keepdim=True).clamp(min=1)
        return (self.shares.log() - stretch * self._misfit(visible, gaps) / 2).logsumexp(1).float()

    def draw(self, n: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """Means, each by its share, and noise as wide as the scatter."""
        means = self.means[torch.multinomial(self.shares, n, replacement=True, generator=generator)]
        return means, torch.empty_like(means).normal_(generator=generator) * self.scatter.sqrt()

    def _misfit(self, visible: Tensor, gaps: Tensor) -> Tensor:
        visible, means, precision = (
            visible.double(),
            self.means.double(),
            ~gaps / self.scatter.double(),
        )
        own = (visible.square() * precision).sum(1, keepdim=True)
        return own + precision @ means.square().T - 2 * (visible * precision) @ means.T
