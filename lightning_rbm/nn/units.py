"""Unit types: the distribution of a layer's values, given its input."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from lightning_rbm.nn.noise import bernoulli

# Keeps the starting bias of a unit that is never, or always, on within reach of training.
_MIN_RATE = 1e-3
_MAX_LOG_RATE = 14.0
# Below this a sigmoid's gradients become subnormal floats, on which a CPU is 20 times slower.
_MIN_INPUT = -40.0


class Units(nn.Module, ABC):
    """An exponential family: p(v | x) = exp(v.x - base_energy(v) - log_partition(x)).

    Inputs `x` and values `v` have the shape (rows, size).

    Args:
        size: The number of units.
    """

    discrete = True

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    @abstractmethod
    def mean(self, x: Tensor) -> Tensor:
        """E[v | x] at the input `x`, which is the gradient of `log_partition`."""

    @abstractmethod
    def draw(self, mean: Tensor, generator: Generator) -> Tensor:
        """Draw from the distribution that has this mean, using the random `generator`."""

    @abstractmethod
    def log_partition(self, x: Tensor) -> Tensor:
        """The log of the normalising constant, for each row of the input `x`."""

    @abstractmethod
    def input_for(self, mean: Tensor) -> Tensor:
        """An input at which the units have this `mean`."""

    def base_energy(self, v: Tensor) -> Tensor:
        """The part of the energy of each row of values `v` that no parameter touches."""
        return v.new_zeros(len(v))

    def real_valued(self) -> Tensor:
        """Which units take real values rather than discrete ones."""
        return torch.full((self.size,), not self.discrete)

    def draw_discrete(self, mean: Tensor, generator: Generator) -> Tensor:
        """Sample the discrete units with the `generator`, and leave the others at their mean."""
        return self.draw(mean, generator) if self.discrete else mean


class Independent(Units):
    """Units that each depend on their own input alone, as a hidden layer's must.

    Args:
        size: The number of units.
    """


class Bernoulli(Independent):
    """Binary units, whose mean is the sigmoid of their input."""

    def mean(self, x: Tensor) -> Tensor:
        # Like `clamp`, with a faster backward pass.
        return F.hardtanh(x, _MIN_INPUT, math.inf).sigmoid_()

    def draw(self, mean: Tensor, generator: Generator) -> Tensor:
        return bernoulli(mean, generator)

    def log_partition(self, x: Tensor) -> Tensor:
        return F.softplus(x).sum(1)

    def input_for(self, mean: Tensor) -> Tensor:
        return torch.logit(mean, eps=_MIN_RATE)


class Gaussian(Independent):
    """Normal values of variance 1. The variance is not learnt: scaling takes its place."""

    discrete = False

    def mean(self, x: Tensor) -> Tensor:
        return x

    def draw(self, mean: Tensor, generator: Generator) -> Tensor:
        return mean + torch.empty_like(mean).normal_(generator=generator)

    def log_partition(self, x: Tensor) -> Tensor:
        return x.square().sum(1) / 2

    def input_for(self, mean: Tensor) -> Tensor:
        return mean

    def base_energy(self, v: Tensor) -> Tensor:
        return (v.square().sum(1) + self.size * math.log(2 * math.pi)) / 2


class Rectified(Independent):
    """Noisy rectified linear units (Nair and Hinton, 2010).

    Their mean is the SiLU, a smooth max(0, x) that gives better samples. The other methods, which
    only contrastive divergence uses, are those of max(0, x) itself.
    """

    discrete = False

    def mean(self, x: Tensor) -> Tensor:
        return F.silu(x)

    def draw(self, mean: Tensor, generator: Generator) -> Tensor:
        noise = torch.empty_like(mean).normal_(generator=generator)
        return (mean + noise * (mean > 0)).relu()

    def log_partition(self, x: Tensor) -> Tensor:
        return x.relu().square().sum(1) / 2

    def input_for(self, mean: Tensor) -> Tensor:
        return mean

    def base_energy(self, v: Tensor) -> Tensor:
        return v.square().sum(1) / 2


class Poisson(Independent):
    """Counts, at the rate exp(x). Past a very high rate the mean rises only linearly."""

    def mean(self, x: Tensor) -> Tensor:
        capped = x.clamp(max=_MAX_LOG_RATE)
        return capped.exp() * (1 + (x - capped))

    def draw(self, mean: Tensor, generator: Generator) -> Tensor:
        # torch raises on a NaN rate; a diverged fit is reported, with advice, at the epoch's end.
        rate = mean.float().nan_to_num().clamp(min=0)
        if rate.device.type == "mps":  # It has no Poisson kernel.
            seed = torch.randint(2**31 - 1, (), generator=generator, device=rate.device)
            rate, generator = rate.cpu(), Generator().manual_seed(int(seed))
        return torch.poisson(rate, generator).to(mean)

    def log_partition(self, x: Tensor) -> Tensor:
        capped = x.clamp(max=_MAX_LOG_RATE)
        return (capped.exp() * (1 + (x - capped) + (x - capped).square() / 2)).sum(1)

    def input_for(self, mean: Tensor) -> Tensor:
        return mean.clamp(min=_MIN_RATE).log()

    def base_energy(self, v: Tensor) -> Tensor:
        return (v + 1).lgamma().sum(1)


class Categorical(Units):
    """One-hot groups side by side, with `sizes[i]` units in group i."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__(sum(sizes))
        # Padding the groups to one width lets a single softmax serve them all.
        used = torch.arange(max(sizes)) < torch.tensor(sizes)[:, None]
        self._padded_shape = used.shape
        # Not a buffer, since weight averaging would average these indices too.
        self._slots = used.flatten().nonzero()[:, 0]

    def mean(self, x: Tensor) -> Tensor:
        return self._flat(self._grouped(x).softmax(2))

    def draw(self, mean: Tensor, generator: Generator) -> Tensor:
        # The Gumbel-max trick, in its exponential form.
        noise = torch.empty_like(mean).exponential_(generator=generator)
        winners = self._grouped(mean / noise).argmax(2)
        return self._flat(F.one_hot(winners, self._padded_shape[1])).to(mean.dtype)

    def log_partition(self, x: Tensor) -> Tensor:
        return self._grouped(x).logsumexp(2).sum(1)

    def input_for(self, mean: Tensor) -> Tensor:
        return mean.clamp(min=_MIN_RATE).log()

    def _grouped(self, values: Tensor) -> Tensor:
        padded = values.new_full((len(values), self._padded_shape.numel()), -torch.inf)
        slots = self._slots.to(values.device, non_blocking=True)
        return padded.index_copy(1, slots, values).unflatten(1, self._padded_shape)

    def _flat(self, grouped: Tensor) -> Tensor:
        return grouped.flatten(1)[:, self._slots.to(grouped.device, non_blocking=True)]


class Mixed(Units):
    """Units of several types side by side, as a real table needs."""

    def __init__(self, parts: Sequence[Units]) -> None:
        super().__init__(sum(part.size for part in parts))
        self.parts = nn.ModuleList(parts)
        self._sizes = [part.size for part in parts]

    def mean(self, x: Tensor) -> Tensor:
        return torch.cat([part.mean(own) for part, own in self._split(x)], 1)

    def draw(self, mean: Tensor, generator: Generator) -> Tensor:
        return torch.cat([part.draw(own, generator) for part, own in self._split(mean)], 1)

    def draw_discrete(self, mean: Tensor, generator: Generator) -> Tensor:
        drawn = [part.draw_discrete(own, generator) for part, own in self._split(mean)]
        return torch.cat(drawn, 1)

    def log_partition(self, x: Tensor) -> Tensor:
        return torch.stack([part.log_partition(own) for part, own in self._split(x)]).sum(0)

    def input_for(self, mean: Tensor) -> Tensor:
        return torch.cat([part.input_for(own) for part, own in self._split(mean)], 1)

    def base_energy(self, v: Tensor) -> Tensor:
        return torch.stack([part.base_energy(own) for part, own in self._split(v)]).sum(0)

    def real_valued(self) -> Tensor:
        return torch.cat([part.real_valued() for part in self.parts if isinstance(part, Units)])

    def _split(self, values: Tensor) -> list[tuple[Units, Tensor]]:
        parts = [part for part in self.parts if isinstance(part, Units)]
        return list(zip(parts, values.split(self._sizes, 1), strict=True))
