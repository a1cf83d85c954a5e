"""A mixture of Gaussian RBMs, whose likelihood is exact whichever visible units are missing.

A categorical hidden unit picks one of several RBMs (Nair and Hinton's implicit mixture). Each has
Gaussian hidden units h and Gaussian visible units v with learnt variances, and the energy
|h|^2 / 2 + sum((v - mean - hW)^2 / variance) / 2, so h and any part of v can be integrated out.
"""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from lightning_rbm.nn.sparse import is_complete

# Log-variances have further to go than the other parameters, so their steps count for more.
_VARIANCE_RATE = 3.0
# Gradients scaled by less than exp(-30) become subnormal floats, on which a CPU is very slow.
_NEGLIGIBLE = 30.0
# With so few hidden units, a product for each component is slower than one for all.
_FEW_HIDDEN = 3


class Posterior(NamedTuple):
    """What the observed values of some rows say about the hidden units of every component.

    Each tensor ends in the dimensions (rows, members, components). Those that depend only on which
    values are observed have one row if all are.

    Attributes:
        distance: The squared Mahalanobis distance of the observed values from the component.
        log_normaliser: The log-determinant of 2 pi times their covariance.
        mean: The Gaussian hidden units' means, with a first dimension for the units.
        covariance: Their covariance, with two first dimensions for the units.
    """

    distance: Tensor
    log_normaliser: Tensor
    mean: Tensor
    covariance: Tensor

    @property
    def log_density(self) -> Tensor:
        """The log-density of the observed values under each component."""
        return -(self.distance + self.log_normaliser) / 2


class MixtureRBM(nn.Module):
    """An ensemble of mixtures of Gaussian RBMs. Its members share nothing but the arithmetic.

    A component's weights and variances are its member's shared ones plus its own, which a prior
    keeps small. Every parameter ends in the dimensions (members, components).

    Args:
        visible: The number of visible units.
        hidden: The number of Gaussian hidden units in each component.
        members: The number of mixtures.
        components: The number of RBMs in each mixture.
    """

    least_variance: Tensor

    def __init__(self, visible: int, hidden: int, members: int, components: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(members, components))
        self.mean = nn.Parameter(torch.zeros(visible, members, components))
        self.shared_weight = nn.Parameter(torch.zeros(hidden, visible, members, 1))
        self.own_weight = nn.Parameter(torch.zeros(hidden, visible, members, components))
        self.shared_log_variance = nn.Parameter(torch.zeros(visible, members, 1))
        self.own_log_variance = nn.Parameter(torch.zeros(visible, members, components))
        self.register_buffer("least_variance", torch.ones(visible, 1, 1))

    @torch.no_grad()
    def initialise(self, rows: Tensor, least_variance: Tensor, generator: Generator) -> None:
        """Start each component near one of the standardised `rows`, as wide as half the data.

        Args:
            rows: A sample of the visible values, with 0 for a missing one.
            least_variance: For each visible unit, the floor of its variance.
            generator: The source of randomness.
        """
        picks = torch.randint(len(rows), self.logits.shape, generator=generator)
        self.mean.copy_(0.7 * rows.T[:, picks])
        self.shared_weight.normal_(std=0.1, generator=generator)
        variance = (rows.square().mean(0) + 0.01) / 2
        self.shared_log_variance.copy_(variance.log()[:, None, None] / _VARIANCE_RATE)
        self.least_variance.copy_(least_variance[:, None, None])

    @property
    def weight(self) -> Tensor:
        """Each component's weights, as (hidden, visible, members, components)."""
        return self.shared_weight + self.own_weight

    @property
    def variance(self) -> Tensor:
        """Each component's variance of v given h, as (visible, members, components)."""
        log_variance = _VARIANCE_RATE * (self.shared_log_variance + self.own_log_variance)
        return self.least_variance + log_variance.exp()

    def forward(self, values: Tensor, observed: Tensor) -> Posterior:
        """Infer the hidden units from the `values` that are `observed`, in the values' dtype."""
        if complete := is_complete(observed):
            mask = torch.ones(1, values.shape[1], dtype=values.dtype)
        else:
            values, mask = values.where(observed, 0), observed.to(values.dtype)
        weight, mean, variance = (
            tensor.to(values.dtype).flatten(-2)
            for tensor in (self.weight, self.mean, self.variance)
        )
        # The squares are expanded, so that every sum over the visible units is a matrix product.
        scaled_mean, scaled_weight = mean / variance, weight / variance
        distance = (
            values.square() @ variance.reciprocal()
            - values @ (2 * scaled_mean)
            + mask @ (mean * scaled_mean)
        )
        drive = values @ scaled_weight - mask @ (scaled_weight * mean)
        if complete and len(weight) > _FEW_HIDDEN:
            gram = torch.einsum("gvc,hvc->ghc", scaled_weight, weight)[:, :, None]
        else:
            gram = torch.einsum("nv,ghvc->ghnc", mask, scaled_weight[:, None] * weight)
        identity = torch.eye(len(weight), dtype=values.dtype, device=values.device)
        hidden, covariance, log_determinant = _solve(gram + identity[:, :, None, None], drive)
        parts = (
            distance - (hidden * drive).sum(0),
            log_determinant + mask @ (2 * math.pi * variance).log(),
            hidden,
            covariance,
        )
        return Posterior(*(part.unflatten(-1, self.logits.shape) for part in parts))

    def mix(self, log_density: Tensor) -> Tensor:
        """Each member's log-likelihood (rows, members), from its components' `log_density`."""
        return drop_negligible(log_density + self.logits.log_softmax(1)).logsumexp(2)

    def responsibilities(self, posterior: Posterior) -> Tensor:
        """The probability of each component given the `posterior`'s rows. A member's sum to 1."""
        return (posterior.log_density + self.logits).softmax(2)

    def penalty(self) -> Tensor:
        """Each member's negative log-prior, which draws its components to their shared values."""
        weights = (self.own_weight.square().sum(0) / self.variance.detach()).sum((0, 2))
        return weights + (_VARIANCE_RATE * self.own_log_variance).square().sum((0, 2))

    def visible_mean(self, posterior: Posterior) -> Tensor:
        """A missing unit's mean, given the `posterior`, as (rows, visible, members, components)."""
        weight = self.weight.to(posterior.mean)
        return self.mean + torch.einsum("hnmk,hvmk->nvmk", posterior.mean, weight)

    def visible_variance(self, posterior: Posterior) -> Tensor:
        """A missing unit's variance around `visible_mean`, given the `posterior`."""
        weight = self.weight.to(posterior.mean)
        pairs = weight[:, None] * weight
        return self.variance + torch.einsum("ghnmk,ghvmk->nvmk", posterior.covariance, pairs)

    def draw(self, posterior: Posterior, generator: Generator) -> Tensor:
        """Draw the visible units of each of the `posterior`'s rows with `generator`, exactly.

        The variance's floor is left out: it stands for noise that was never in the data.
        """
        chances = self.responsibilities(posterior).flatten(1)
        picks = torch.multinomial(chances, 1, generator=generator)[:, 0]
        rows = torch.arange(len(picks), device=picks.device)
        hidden = posterior.mean.flatten(-2)[:, rows, picks].T
        covariance = posterior.covariance.flatten(-2).expand(-1, -1, len(rows), -1)
        root = torch.linalg.cholesky(covariance[:, :, rows, picks].permute(2, 0, 1))
        noise = torch.empty_like(hidden).normal_(generator=generator)
        hidden = hidden + torch.einsum("ngh,nh->ng", root, noise)
        weight, mean, variance = (
            tensor.flatten(-2)[..., picks].to(hidden)
            for tensor in (self.weight, self.mean, self.variance - self.least_variance)
        )
        noise = torch.empty_like(mean).normal_(generator=generator) * variance.clamp(min=0).sqrt()
        return (mean + torch.einsum("nh,hvn->vn", hidden, weight) + noise).T


def drop_negligible(logits: Tensor) -> Tensor:
    """Raise the `logits` that are far below the greatest in the last dimension, and stop theirs."""
    return logits.maximum(logits.detach().amax(-1, keepdim=True) - _NEGLIGIBLE)


def _solve(matrix: Tensor, vector: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The solution, inverse and log-determinant of many small systems, in the first dimensions."""
    inverse, log_determinant = _invert(matrix.detach())
    solution = _times(inverse, vector.detach())
    if matrix.requires_grad or vector.requires_grad:
        # Both corrections are zero. They carry the exact gradients, past the elimination.
        solution = solution + _times(inverse, vector - _times(matrix, solution))
        log_determinant = log_determinant + (inverse * (matrix - matrix.detach())).sum((0, 1))
    return solution, inverse, log_determinant


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    """Many small products. Rows that share their matrices need only one for each component."""
    if torch.compiler.is_exporting() or matrix.shape[2] > 1:
        return (matrix * vector).sum(1)
    shared, vectors = (part.permute(2, 0, 1).contiguous() for part in (matrix[:, :, 0], vector))
    return shared.bmm(vectors).permute(1, 2, 0)


def _invert(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The sweep operator. LAPACK is slower on thousands of tiny matrices, and ONNX lacks it."""
    identity = torch.eye(len(matrix), device=matrix.device)[:, :, None, None] > 0
    matrix, pivots = matrix.clone(), []
    for index, is_pivot in enumerate(identity):
        row = matrix[index].clone()
        # The matrix is the identity plus a Gram matrix, so only rounding gives a pivot below 1.
        pivots.append(pivot := row[index].clamp(min=1))
        matrix.addcmul_(row[:, None], row / pivot, value=-1)
        matrix[index] = matrix[:, index] = row.masked_fill(is_pivot, -1) / pivot
    return -matrix, torch.stack(pivots).log().sum(0)
