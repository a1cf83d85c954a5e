"""The density of release 0.5: an ensemble of mixtures of factor analysers, with a label unit."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from lightning_rbm.nn.constants import Constants, with_prefix
from lightning_rbm.nn.factor_analysis import inverse
from lightning_rbm.nn.gaussians import drop_negligible
from lightning_rbm.schema.scaler import arcsinh

# Log-variances and the label's weights were stored divided by this.
_RATE = 3.0
# Values are clipped to this many standard deviations for prediction.
_REACH = 30.0
# The mixtures' weight in an outlier score, and the robust model's largest weight in imputation.
_MIXTURE_SHARE, _MAX_CORE_SHARE, _USUAL_CORE = 0.25, 0.6, 8
_TEMPERATURE = 0.1
_MAX_DECIMALS = 10


class Posterior(NamedTuple):
    """A row's posterior in each component. Each shape starts with (rows, members, components).

    Attributes:
        distance: The squared Mahalanobis distance from it.
        log_density: The log-density under it.
        mean: Its factors' means.
        covariance: Their covariance.
    """

    distance: Tensor
    log_density: Tensor
    mean: Tensor
    covariance: Tensor


class Mixtures(Constants):
    """Mixtures of factor analysers. What is stored ends in the dimensions (members, components)."""

    logits: Tensor
    mean: Tensor
    shared_weight: Tensor
    own_weight: Tensor
    shared_log_variance: Tensor
    own_log_variance: Tensor
    least_variance: Tensor

    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        """The loadings (members, components, factors, units), means and variances, in float64."""
        log_variance = _RATE * (self.shared_log_variance + self.own_log_variance)
        variance = self.least_variance + log_variance.exp()
        stored = self.shared_weight + self.own_weight, self.mean, variance
        weight, mean, variance = (part.double().movedim((-2, -1), (0, 1)) for part in stored)
        return weight, mean, variance

    def forward(self, values: Tensor, known: Tensor) -> Posterior:
        """Infer the factors from the `values` (rows, units) that are `known`."""
        weight, mean, variance = self.parts()
        values, mask = values.where(known, 0), known.double()

        def summed(rows: Tensor, terms: Tensor) -> Tensor:
            return (rows @ terms.flatten(0, -2).T).unflatten(1, terms.shape[:-1])

        scaled = weight / variance[:, :, None]
        drive = summed(values, scaled) - summed(mask, scaled * mean[:, :, None])
        identity = torch.eye(weight.shape[2]).to(mask)
        precision = summed(mask, scaled[:, :, :, None] * weight[:, :, None]) + identity
        covariance, log_determinant = inverse(precision)
        factors = (covariance * drive[..., None, :]).sum(4)
        distance = summed(values.square(), 1 / variance) - summed(values, 2 * mean / variance)
        distance = distance + summed(mask, mean.square() / variance) - (factors * drive).sum(3)
        normaliser = log_determinant + summed(mask, (2 * math.pi * variance).log())
        return Posterior(distance, -(distance + normaliser) / 2, factors, covariance)

    def mix(self, log_density: Tensor) -> Tensor:
        """Each member's log-likelihood (rows, members), from its components' `log_density`."""
        return drop_negligible(log_density + self.logits.log_softmax(1)).logsumexp(2)

    def moments(self, posterior: Posterior) -> tuple[Tensor, Tensor]:
        """A missing unit's mean and variance in each component, given the `posterior`."""
        weight, mean, variance = self.parts()
        products = weight[:, :, :, None] * weight[:, :, None]
        spread = torch.einsum("nmkgh,mkghv->nmkv", posterior.covariance, products)
        return mean + torch.einsum("nmkh,mkhv->nmkv", posterior.mean, weight), variance + spread

    def draw(self, posterior: Posterior, generator: Generator) -> Tensor:
        """Draw each row's visible units with `generator`, without the floor of their variance."""
        chances = (posterior.log_density + self.logits).softmax(2).flatten(1)
        picks = torch.multinomial(chances, 1, generator=generator)[:, 0]
        factors, covariance = (p.flatten(1, 2)[range(len(picks)), picks] for p in posterior[2:])
        weight, mean, variance = (part.flatten(0, 1)[picks] for part in self.parts())
        # The noise is drawn transposed, so that a seed gives the samples that it did.
        noise = torch.empty_like(factors.T.contiguous()).T.normal_(generator=generator)
        factors = factors + (torch.linalg.cholesky(covariance) @ noise[..., None])[..., 0]
        deviation = (variance - self.least_variance[:, 0, 0]).clamp(min=0).sqrt()
        noise = torch.empty_like(mean.T.contiguous()).normal_(generator=generator).T
        return mean + (factors[:, None] @ weight)[:, 0] + noise * deviation


class Density(Constants):
    """The stored density. Its methods take scaled values, and a mask of the observed ones.

    Attributes:
        mixture: The ensemble, on values after a log-like (arcsinh) transform.
        core: A robust factor analyser on standardised values. It gives the embeddings.
    """

    label_share: Tensor
    limits: Tensor
    modelled: Tensor
    usual_scores: Tensor

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__(**{name: tensor for name, tensor in tensors.items() if "." not in name})
        self.mixture = Mixtures(**with_prefix(tensors, "mixture."))
        self.core = Mixtures(**with_prefix(tensors, "core."))
        for part in ("unskew", "standardise", "label", "marginals", "choice"):
            self.add_module(part, Constants(**with_prefix(tensors, f"{part}.")))
        self.has_label = "label.weight" in tensors

    def mapped(self, values: Tensor, by: str = "unskew") -> Tensor:
        """Transform values for the mixtures or, with by="standardise", for the robust model."""
        centre, width, mean, deviation = self.get_buffer(f"{by}.constants")
        return (arcsinh((values.double() - centre) / width) - mean) / deviation

    def codes(self, values: Tensor, known: Tensor) -> Tensor:
        """The embeddings: the posterior means of the robust model's factors."""
        return self._infer(values, known, "standardise").mean[:, 0, 0].float()

    def predict(self, values: Tensor, known: Tensor) -> Tensor:
        """The classes' probabilities, or a number's mean and typical error, as (rows, outputs)."""
        posterior = self._infer(values, known)
        stored = with_prefix(dict(self.named_buffers()), "label.")
        gates = posterior.log_density / stored["log_temperature"].exp() + stored["logits"]
        gates = drop_negligible(gates).softmax(2)[..., None]
        weight, bias = (stored[name].movedim((-2, -1), (0, 1)) for name in ("weight", "bias"))
        inputs = _RATE * (bias + (posterior.mean[..., None] * weight).sum(3))
        if "moments" not in stored:
            return (gates * inputs.softmax(3)).sum(2).mean(1)
        centre, deviation = stored["moments"].double().sum(0)
        spread = (gates * stored["log_spread"][..., None]).sum(2).exp()
        mean = centre + deviation * (gates * inputs).sum(2)
        return torch.cat([mean, deviation * spread], 2).mean(1)

    def expected(self, values: Tensor, known: Tensor) -> Tensor:
        """Each visible unit's conditional mean, by Gauss-Hermite quadrature."""
        posterior = self._infer(values, known)
        mean, variance = self.mixture.moments(posterior)
        nodes, weights = np.polynomial.hermite_e.hermegauss(5)
        by_component = sum(
            weight * self._unmapped(mean + node * variance.sqrt()).clamp(*self.limits)
            for node, weight in zip(nodes.tolist(), (weights / weights.sum()).tolist(), strict=True)
        )
        chances = (posterior.log_density + self.mixture.logits).softmax(2)[..., None]
        linear = self.core.moments(self._infer(values, known, "standardise"))[0][:, 0, 0]
        share = _MAX_CORE_SHARE * max(0, 1 - _USUAL_CORE / len(self.core.own_weight))
        linear = self._unmapped(linear, "standardise").clamp(*self.limits)
        return (by_component * chances).sum(2).mean(1).lerp(linear, share)

    def draw(self, values: Tensor, known: Tensor, generator: Generator) -> Tensor:
        """Draw every visible unit afresh with `generator`."""
        return self._unmapped(self.mixture.draw(self._infer(values, known), generator))

    def with_category_noise(self, draws: Tensor, generator: Generator) -> Tensor:
        """Add Gumbel noise, so that taking each category's largest unit samples it."""
        gumbel = -torch.empty_like(draws).exponential_(generator=generator).log()
        return draws + _TEMPERATURE * (self.get_buffer("choice.bias") + gumbel)

    def quantiles(self) -> Tensor:
        """The quantiles of each numeric column's raw values."""
        return self.get_buffer("marginals.bits").view(torch.float64)

    def raw_numbers(self, draws: Tensor) -> Tensor:
        """The raw values (rows, numbers) at the same quantiles as the `draws`."""
        points, values = draws.T.contiguous(), self.quantiles()
        cuts, repeated, decimals = (
            self.get_buffer(f"marginals.{n}") for n in ("draws", "repeated", "decimals")
        )
        above = torch.searchsorted(cuts := cuts.to(points), points).clamp(1, cuts.shape[1] - 1)
        low, high = cuts.gather(1, above - 1), cuts.gather(1, above)
        position = ((points - low) / (high - low)).nan_to_num().clamp(0, 1)
        position = position.round().where(
            repeated.gather(1, above - 1) | repeated.gather(1, above), position
        )
        raw = values.gather(1, above - 1).lerp(values.gather(1, above), position)
        scale = 10.0 ** decimals[:, None].double()
        return ((raw * scale).round() / scale).where(decimals[:, None] <= _MAX_DECIMALS, raw).T

    def log_likelihood(self, values: Tensor, known: Tensor) -> Tensor:
        """The ensemble's log-density of the known values."""
        known = known & self.modelled
        centre, width, _, deviation = self.get_buffer("unskew.constants").double()
        by_member = self.mixture.mix(self.mixture(self.mapped(values), known).log_density)
        jacobian = -((values - centre).hypot(width) * deviation).log().where(known, 0).sum(1)
        return by_member.logsumexp(1) - math.log(by_member.shape[1]) + jacobian

    def distance(self, values: Tensor, known: Tensor) -> Tensor:
        """A blend of the robust model's and the mixtures' squared Mahalanobis distances."""
        known = known & self.modelled
        of_core = self.core(self.mapped(values, "standardise"), known).distance[:, 0, 0]
        nearness = -self.mixture(self.mapped(values), known).distance / 2
        return of_core.lerp(-2 * self.mixture.mix(nearness).mean(1), _MIXTURE_SHARE)

    def _infer(self, values: Tensor, known: Tensor, by: str = "unskew") -> Posterior:
        mixtures = self.mixture if by == "unskew" else self.core
        return mixtures(self.mapped(values, by).clamp(-_REACH, _REACH), known & self.modelled)

    def _unmapped(self, z: Tensor, by: str = "unskew") -> Tensor:
        centre, width, mean, deviation = self.get_buffer(f"{by}.constants")
        return centre + width * (z * deviation + mean).sinh()
