"""The label as one more visible unit of a `MixtureRBM`: a class, or a number."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from lightning_rbm.nn.devices import as_float64
from lightning_rbm.nn.mixture import Posterior, drop_negligible

_RATE = 3.0
_PRIOR = 3.0


class LabelUnit(nn.Module, ABC):
    """Reads the hidden units that the other columns imply. Parameters end as the mixture's do.

    Args:
        size: The number of classes, or 1 for a number.
        hidden: The number of Gaussian hidden units in each component.
        members: The number of mixtures.
        components: The number of RBMs in each mixture.
    """

    def __init__(self, size: int, hidden: int, members: int, components: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(hidden, size, members, components))
        self.bias = nn.Parameter(torch.zeros(size, members, components))
        self.logits = nn.Parameter(torch.zeros(members, components))
        # Many columns that are not quite Gaussian make the components far too sure of a row.
        self.log_temperature = nn.Parameter(torch.zeros(members, 1))

    @torch.no_grad()
    def initialise(self, labels: Tensor, n_columns: int) -> None:
        """Start from the distribution of the known `labels`, for a table of `n_columns`."""
        self.log_temperature.fill_(math.log(n_columns) / 2)

    @abstractmethod
    def forward(self, posterior: Posterior) -> Tensor:
        """Each member's prediction for the `posterior`'s rows, as (rows, members, outputs)."""

    @abstractmethod
    def log_likelihood(self, posterior: Posterior, labels: Tensor) -> Tensor:
        """Each member's log p(label | other columns), as (rows, members). Every row needs one."""

    def penalty(self) -> Tensor:
        """Each member's negative log-prior of the weights."""
        return _PRIOR * (_RATE * self.weight).square().sum((0, 1, 3))

    def _gates(self, posterior: Posterior) -> Tensor:
        """The components' log-probabilities, as (rows, members, components)."""
        logits = posterior.log_density / self.log_temperature.exp() + self.logits
        return drop_negligible(logits).log_softmax(2)

    def _inputs(self, posterior: Posterior) -> Tensor:
        """The unit's input in each component, as (rows, size, members, components)."""
        return _RATE * (self.bias + (posterior.mean[:, :, None] * self.weight[:, None]).sum(0))


class ClassUnit(LabelUnit):
    """A categorical unit. Its outputs are the classes' probabilities."""

    @torch.no_grad()
    def initialise(self, labels: Tensor, n_columns: int) -> None:
        super().initialise(labels, n_columns)
        counts = labels.bincount(minlength=len(self.bias)) + 1
        self.bias.copy_((counts / counts.sum()).log()[:, None, None] / _RATE)

    def forward(self, posterior: Posterior) -> Tensor:
        return self._joint(posterior).exp().sum(3).mT

    def log_likelihood(self, posterior: Posterior, labels: Tensor) -> Tensor:
        rows = torch.arange(len(labels), device=labels.device)
        return self._joint(posterior)[rows, labels].logsumexp(2)

    def _joint(self, posterior: Posterior) -> Tensor:
        return self._gates(posterior)[:, None] + self._inputs(posterior).log_softmax(1)


class NumberUnit(LabelUnit):
    """A Gaussian unit. Its outputs are the number's mean, and the typical size of its error."""

    moments: Tensor

    def __init__(self, size: int, hidden: int, members: int, components: int) -> None:
        super().__init__(size, hidden, members, components)
        self.log_variance = nn.Parameter(torch.full((members, 1), -1.0))
        self.log_spread = nn.Parameter(torch.full((members, components), -1.0))
        # The label's mean and deviation, each as a sum of two, so that float32 loses no digit.
        self.register_buffer("moments", torch.zeros(2, 2))

    @torch.no_grad()
    def initialise(self, labels: Tensor, n_columns: int) -> None:
        super().initialise(labels, n_columns)
        moments = torch.stack([labels.mean(), labels.std()])
        self.moments.copy_(torch.stack([moments.float(), (moments - moments.float()).float()]))

    def forward(self, posterior: Posterior) -> Tensor:
        centre, deviation = self.moments.double().sum(0)
        mean, spread = self._standardised(posterior)
        return torch.stack([centre + deviation * mean, deviation * spread], 2)

    def log_likelihood(self, posterior: Posterior, labels: Tensor) -> Tensor:
        centre, deviation = as_float64(self.moments).sum(0)
        mean, spread = self._standardised(posterior)
        error = mean - ((labels - centre) / deviation).to(mean.dtype).to(mean.device)[:, None]
        # The spread learns from the errors. It adds no value, or it would steer early stopping.
        of_spread = error.detach().abs() / spread + spread.log()
        log_variance = self.log_variance.T
        of_mean = error.square() / log_variance.exp() + log_variance + math.log(2 * math.pi)
        return -of_mean / 2 - (of_spread - of_spread.detach())

    def _standardised(self, posterior: Posterior) -> tuple[Tensor, Tensor]:
        gates = self._gates(posterior).exp()
        mean = (gates * self._inputs(posterior)[:, 0]).sum(2)
        return mean, (gates.detach() * self.log_spread).sum(2).exp()
