"""Factor analysis, which is what an RBM becomes when both of its layers are Gaussian.

Its hidden units can be integrated out, so any missing value has an exact linear conditional.
"""

import math
from typing import Self

import torch
from torch import Generator, Tensor

from lightning_rbm.nn.constants import Constants
from lightning_rbm.nn.sparse import distinct_masks

# A row costs the square of the factors for each unit, so a wide table gets fewer.
_MAX_FACTORS, _MAX_WORK = 32, 2**20
# The prior counts as this many rows of independent columns.
_PRIOR_ROWS = 3
# EM needs more steps the more values a column lacks. A large table gets the fewest.
_LEAST_STEPS, _STEPS_PER_SHARE, _MAX_EM_WORK = 8, 128, 2**27
# Each step fills this many rows, by repeating those of a short table, so that its noise cancels.
_EM_ROWS = 2000


class FactorAnalysis(Constants):
    """values = mean + loadings @ factors + noise, where the factors are standard normal.

    Its methods take `values` (rows, units) that are 0 wherever they are not `known`. That mask may
    have a single row, which then stands for all.

    Attributes:
        mean: Each unit's mean.
        loadings: (units, factors).
        noise: Each unit's variance, given the factors.
    """

    mean: Tensor
    loadings: Tensor
    noise: Tensor

    @classmethod
    def fit(
        cls,
        values: Tensor,
        known: Tensor,
        generator: Generator,
        floor: Tensor | float = 0.0,
        n_factors: int = _MAX_FACTORS,
    ) -> Self:
        """Fit by principal components, and by stochastic EM if some values are missing.

        Args:
            values: Standardised rows.
            known: Their mask.
            generator: The source of randomness.
            floor: A variance to add to each unit's noise.
            n_factors: The most factors.
        """
        n_rows, width = values.shape
        affordable = max(1, math.isqrt(_MAX_WORK // width))
        n_factors = min(n_factors, _MAX_FACTORS, width, n_rows, affordable)
        prior = _PRIOR_ROWS / (n_rows + _PRIOR_ROWS)
        fitted = cls._of_complete(values, n_factors, prior, floor, generator)
        if known.all():
            return fitted
        copies = max(1, min(_EM_ROWS, _MAX_WORK // width) // n_rows)
        values, known = values.repeat(copies, 1), known.expand_as(values).repeat(copies, 1)
        needed = int(_STEPS_PER_SHARE * (~known).sum(0).max() / len(values))
        for _ in range(max(_LEAST_STEPS, min(needed, _MAX_EM_WORK // values.numel() // n_factors))):
            filled = fitted.draw(values, known, generator)
            fitted = cls._of_complete(filled, n_factors, prior, floor, generator)
        return fitted

    @classmethod
    def _of_complete(
        cls, rows: Tensor, n_factors: int, prior: float, floor: Tensor | float, generator: Generator
    ) -> Self:
        mean = rows.mean(0)
        centred = (rows - mean) * ((1 - prior) / len(rows)) ** 0.5
        variance, n_others = centred.square().sum(0), rows.shape[1] - n_factors
        values, directions = _leading_components(centred, n_factors, generator)
        rest = (variance.sum() - values.sum()).clamp(min=0) / n_others if n_others else 0
        loadings = directions * (values - rest).clamp(min=0).sqrt()
        noise = (variance - loadings.square().sum(1)).clamp(min=0) + prior / 2 + floor
        return cls(mean=mean, loadings=loadings, noise=noise)

    def rescaled(self, scales: Tensor) -> Self:
        """The same distribution, for values that are `scales` times as large."""
        loadings, noise = self.loadings * scales[:, None], self.noise * scales.square()
        return type(self)(mean=self.mean * scales, loadings=loadings, noise=noise)

    def conditional(
        self, values: Tensor, known: Tensor, units: Tensor | slice = slice(None)
    ) -> tuple[Tensor, Tensor]:
        """The mean and the variance that some `units` have if they are missing."""
        factors, covariance = self.posterior(values, known)
        loadings = self.loadings[units].to(factors)
        variance = covariance.flatten(1) @ _products(loadings, loadings).T
        return self.mean[units] + factors @ loadings.T, variance.clamp(min=0) + self.noise[units]

    def draw(self, values: Tensor, known: Tensor, generator: Generator) -> Tensor:
        """Fill each unknown value with a draw from its conditional distribution."""
        known = known.expand_as(values)
        rows = (~known).any(1).nonzero()[:, 0]
        partial, known = values[rows], known[rows]

        def noise(size: int) -> Tensor:
            return values.new_empty(len(rows), size).normal_(generator=generator)

        # A draw from the prior, moved by the regression on how far its known units are off.
        width, n_factors = self.loadings.shape
        prior = noise(n_factors) @ self.loadings.T + self.noise.sqrt() * noise(width)
        factors, _ = self.posterior((partial - prior) * known, known)
        drawn = prior + self.mean + factors @ self.loadings.T.to(factors)
        return values.index_copy(0, rows, partial.where(known, drawn))

    def distance(self, values: Tensor, known: Tensor) -> Tensor:
        """Each row's squared Mahalanobis distance from the mean, over its known units."""
        factors, _ = self.posterior(values, known)
        errors = (values - self.mean - factors @ self.loadings.T.to(factors)) * known
        return (errors.square() / self.noise).sum(1) + factors.square().sum(1)

    def given_others(self, values: Tensor, known: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Each known unit's mean and variance, given the units of all other `columns`."""
        mean, variance = self.conditional(values, known)
        # The leave-one-out identity of a linear model, for the columns that are a single unit.
        kept = (2 - variance / self.noise).clamp(min=1e-9)
        mean, variance = values - (values - mean) / kept, (self.noise / kept).expand_as(values)
        for column in (columns.bincount() > 1).nonzero()[:, 0]:
            is_own = columns == column
            others = self.conditional(values * ~is_own, known & ~is_own)
            mean, variance = others[0].where(is_own, mean), others[1].where(is_own, variance)
        return mean, variance

    def posterior(self, values: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """The factors' means (rows, factors) and covariances (masks, factors, factors)."""
        mask, loadings = distinct_masks(known).to(values.dtype), self.loadings.to(values.dtype)
        weighted = loadings / self.noise[:, None]
        identity = torch.eye(loadings.shape[1], dtype=mask.dtype, device=mask.device)
        precision = (mask @ _products(weighted, loadings)).unflatten(1, identity.shape) + identity
        covariance, _ = inverse(precision)
        drive = values @ weighted - (mask * self.mean) @ weighted
        return (drive[:, None] @ covariance)[:, 0], covariance


def inverse(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses and log-determinants of positive definite `matrices` (..., k, k)."""
    identity = torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)
    pivots = []
    if not torch.compiler.is_exporting():
        root = torch.linalg.cholesky_ex(matrices).L
        # From the right, since LAPACK then takes half the time.
        inverse_root = torch.linalg.solve_triangular(root.mT, identity, upper=True, left=False)
        return inverse_root @ inverse_root.mT, 2 * root.diagonal(0, -2, -1).log().sum(-1)
    for index, is_pivot in enumerate((identity > 0).unbind()):  # ONNX lacks it: the sweep operator.
        row = matrices[..., index : index + 1, :]
        pivots.append(pivot := row[..., index : index + 1])
        swept = row.masked_fill(is_pivot, -1) / pivot
        matrices = swept.where(is_pivot[:, None], matrices - row.mT * row / pivot)
        matrices = swept.mT.where(is_pivot, matrices)
    return -matrices, torch.cat(pivots, -1).log().sum((-2, -1))


def _products(left: Tensor, right: Tensor) -> Tensor:
    """Each row's outer product, flattened."""
    return (left[:, :, None] * right[:, None]).flatten(1)


def _leading_components(rows: Tensor, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """A randomised SVD's squared values and directions. torch's draws from the global generator."""
    width = rows.shape[1]
    basis = rows.new_empty(width, min(width, 2 * count)).normal_(generator=generator)
    for _ in range(3):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    projected = rows @ basis
    values, vectors = torch.linalg.eigh(projected.T @ projected)
    return values[-count:], basis @ vectors[:, -count:]
