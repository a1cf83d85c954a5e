"""A mixture of Gaussians with full covariances, fitted by expectation-maximisation (EM)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# Terms below exp(-30) of the greatest would become subnormal floats, on which a CPU is very slow.
_NEGLIGIBLE = 30.0
# For each dimension, so many rows with the pooled covariance are added to every component.
_PRIOR_ROWS = 2
_MAX_STEPS = 30
# In nats a row.
_TOLERANCE = 2e-3


class Gaussians(NamedTuple):
    """The components of a mixture.

    Attributes:
        whiteners: (components, dimensions, dimensions), the inverse Cholesky factors of the
            covariances. There is only one if the components share it.
        means: (components, dimensions), each multiplied by its whitener.
        offsets: (components,), the log of each one's weight and normalising constant.
    """

    whiteners: Tensor
    means: Tensor
    offsets: Tensor

    @classmethod
    def estimate(
        cls, points: Tensor, noise: Tensor, memberships: Tensor, tied: bool = False
    ) -> "Gaussians":
        """The M step.

        Args:
            points: (rows, dimensions), centred.
            noise: The covariance of noise that every point is taken to have on top of its value.
                With it, a component gains nothing by shrinking onto a category or a whole number.
            memberships: (rows, components), how much each row belongs to each, times its weight.
            tied: Whether the components share one covariance.
        """
        sizes, weighted = memberships.sum(0) + 1e-9, points.T * memberships.sum(1)
        means = memberships.T @ points / sizes[:, None]
        covariances = pooled = (weighted @ points - (means.T * sizes) @ means)[None] / sizes.sum()
        if not tied:
            scatter = _scatter(points, memberships, sizes, means)
            covariances = _shrunk(scatter, sizes, pooled)
        return cls._of(sizes / sizes.sum(), means, covariances, noise)

    @classmethod
    def of_few(cls, points: Tensor, noise: Tensor, pooled: Tensor, n_rows: int) -> "Gaussians":
        """Fit one component to a small group of points, shrunk towards the pooled covariance."""
        size, mean = points.new_tensor([len(points)]), points.mean(0, keepdim=True)
        scatter = (points - mean).T @ (points - mean)
        return cls._of(size / n_rows, mean, _shrunk(scatter[None], size, pooled), noise)

    @classmethod
    def cat(cls, mixtures: Sequence["Gaussians"]) -> "Gaussians":
        """The components of all the `mixtures`, with the weights that they have there."""
        return cls(*map(torch.cat, zip(*mixtures, strict=True)))

    @classmethod
    def _of(cls, shares: Tensor, means: Tensor, covariances: Tensor, noise: Tensor) -> "Gaussians":
        roots = torch.linalg.cholesky(covariances + noise)
        identity = torch.eye(len(noise)).to(roots)
        whiteners = torch.linalg.solve_triangular(roots, identity, upper=False)
        # The last term is what the noise adds to a point's expected squared distance.
        offsets = (
            shares.log()
            - (math.sqrt(2 * math.pi) * roots.diagonal(dim1=1, dim2=2)).log().sum(1)
            - (whiteners @ noise * whiteners).sum((1, 2)) / 2
        )
        return cls(whiteners, (whiteners @ means[:, :, None])[:, :, 0], offsets)

    def refined(self, points: Tensor, noise: Tensor, weights: Tensor, prior: Tensor) -> "Gaussians":
        """Run EM from these components.

        Args:
            points: As in `estimate`.
            noise: Likewise.
            weights: How much each row counts.
            prior: (rows, components), added to the log-probabilities.
        """
        mixture, previous, tied = self, -math.inf, len(self.whiteners) < len(self.means)
        for _ in range(_MAX_STEPS):
            joint = drop_negligible(mixture.log_joint(points) + prior)
            by_row = joint.logsumexp(1, keepdim=True)
            likelihood = float(weights @ by_row / weights.sum())
            if abs(likelihood - previous) < _TOLERANCE:
                break
            mixture = self.estimate(points, noise, (joint - by_row).exp() * weights[:, None], tied)
            previous = likelihood
        return mixture

    def centres(self) -> Tensor:
        """The components' means, as points."""
        centres = torch.linalg.solve_triangular(self.whiteners, self.means[..., None], upper=False)
        return centres[..., 0]

    def pooled_covariance(self) -> Tensor:
        """The mean of the components' covariances."""
        roots = self.whiteners.inverse()
        return (roots @ roots.mT).mean(0)

    def distances(self, points: Tensor) -> Tensor:
        """The Mahalanobis distances of the `points` from the components, as (rows, components)."""
        return (2 * (self.offsets - self.log_joint(points))).clamp(min=0).sqrt()

    def log_joint(self, points: Tensor) -> Tensor:
        """log p(point, component) for each of the `points`, as (rows, components)."""
        whiteners = self.whiteners.flatten(0, 1).T
        if len(self.whiteners) == 1:
            whitened = points @ whiteners
            norms = whitened.square().sum(1, keepdim=True) + self.means.square().sum(1)
            return self.offsets - norms / 2 + whitened @ self.means.T
        differences = torch.addmm(-self.means.flatten(), points, whiteners)
        distances = torch.linalg.vector_norm(differences.unflatten(1, self.means.shape), dim=2)
        return self.offsets - distances.square() / 2

    def log_density(self, points: Tensor) -> Tensor:
        """log p(point) for each of the `points`."""
        return drop_negligible(self.log_joint(points)).logsumexp(1)


def drop_negligible(logits: Tensor) -> Tensor:
    """Raise the `logits` that are far below the greatest in the last dimension."""
    return logits.maximum(logits.detach().amax(-1, keepdim=True) - _NEGLIGIBLE)


def _scatter(points: Tensor, memberships: Tensor, sizes: Tensor, means: Tensor) -> Tensor:
    """Each component's sum of the outer products of its points' deviations."""
    moments = (memberships[:, :, None] * points[:, None]).flatten(1).T @ points
    outer = sizes[:, None, None] * means[:, :, None] * means[:, None]
    return moments.view_as(outer) - outer


def _shrunk(scatter: Tensor, sizes: Tensor, pooled: Tensor) -> Tensor:
    prior = _PRIOR_ROWS * scatter.shape[-1]
    return (scatter + prior * pooled) / (sizes + prior)[:, None, None]
