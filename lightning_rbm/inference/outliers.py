"""Outlier scores: the Mahalanobis distance from the typical rows, and values never seen before."""

from typing import Self

import torch
from torch import Generator, Tensor

from lightning_rbm.nn.constants import Constants, with_prefix
from lightning_rbm.nn.factor_analysis import FactorAnalysis
from lightning_rbm.schema.scaler import Scalers

# How often the Gaussian is refitted, and the share of most distant rows dropped each time.
_REFITS, _TRIMMED = 4, 0.15
# In standard deviations: a cell beyond the first limit is wrong whatever its row holds. The fit
# clips values at the second, to keep its precision.
_WILD, _REACH = 5.0, 30.0
# A category is scaled as if it were in half of the rows, however rare it is.
_CATEGORY_DEVIATION = 0.5
_SCORE_QUANTILES = 1001


class Outliers(Constants):
    """A robust covariance estimate (trimmed factor analysis), without the arcsinh transform.

    The main model would learn a group of outliers and find them likely, whereas trimming drops
    them. The methods take unscaled inputs, in which infinity marks an unseen category.

    Attributes:
        centre: Each visible unit's mean.
        gain: The reciprocal of its standard deviation, or 0 if it is not scored.
        usual_scores: The quantiles of the training rows' scores, in equal steps.
    """

    centre: Tensor
    gain: Tensor
    usual_scores: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__(**{name: tensor for name, tensor in tensors.items() if "." not in name})
        self.gaussian = FactorAnalysis(**with_prefix(tensors, "gaussian."))

    @classmethod
    def fit(cls, scalers: Scalers, inputs: Tensor, is_scored: Tensor, generator: Generator) -> Self:
        """Fit to a sample of training rows. `is_scored` masks the visible units that count."""
        values, known = _linear(scalers, inputs)
        values = values.where(known, torch.nan)
        # Without the extreme 1%, so that one wild value does not flatten its column.
        ends = values.new_tensor([0.005, 0.995])
        low, high = values.nanquantile(ends, 0, interpolation="nearest")
        inner = values.clamp(low, high).where(low < high, values)
        centre = inner.nanmean(0).nan_to_num()
        deviation = (inner - centre).square().nanmean(0).sqrt().nan_to_num()
        gain = torch.full_like(deviation, 1 / _CATEGORY_DEVIATION)
        numbers = scalers.number_positions[0]
        gain[numbers] = (1 / deviation).where(deviation > 1e-9 * centre.abs(), 0)[numbers]
        gain *= is_scored

        z = ((values - centre) * gain).clamp(-_REACH, _REACH).float()
        # Trimming a column of mostly one value would leave it no variance at all.
        floor = ((z == z.nanmedian(0).values).sum(0) / known.sum(0).clamp(min=1)).square()
        z = z.nan_to_num()
        gaussian = FactorAnalysis.fit(z, known, generator, floor)
        filled = gaussian.draw(z, known, generator)
        usual = _usual_distance(scalers, centre.float(), known)
        for _ in range(_REFITS):
            distances = gaussian.distance(z, known) / usual
            typical = filled[distances <= distances.quantile(1 - _TRIMMED, interpolation="higher")]
            gaussian = FactorAnalysis.fit(typical, known.new_ones(1, 1), generator, floor)
        tensors = {"centre": centre, "gain": gain, "usual_scores": torch.zeros(_SCORE_QUANTILES)}
        own = {name: tensor.float() for name, tensor in tensors.items()}
        self = cls(**own, **gaussian.state_dict(prefix="gaussian."))
        scores = self.scores(scalers, inputs, torch.zeros_like(inputs, dtype=torch.bool))
        self.usual_scores.copy_(scores.quantile(torch.linspace(0, 1, _SCORE_QUANTILES).to(scores)))
        return self

    def scores(self, scalers: Scalers, inputs: Tensor, is_wrong: Tensor) -> Tensor:
        """The squared distance per observed cell. A wrong cell adds the top training score."""
        z, known = self._standardised(scalers, inputs)
        scores = self.gaussian.distance(z, known) / _usual_distance(scalers, self.centre, known)
        return scores + self.usual_scores[-1] * is_wrong.any(1).to(scores)

    def cell_scores(self, scalers: Scalers, inputs: Tensor, is_wrong: Tensor) -> Tensor:
        """Each feature's absolute z-score. A wrong cell gets its row's highest, and at least 5."""
        z, known = self._standardised(scalers, inputs)
        features = scalers.unit_features.to(z.device)
        # Do not condition on extreme cells, or the cells correlated with them would look wrong.
        is_tame = known & (z.abs() < _WILD)
        mean, variance = self.gaussian.given_others(z * is_tame, is_tame, features)
        by_unit = z.abs().maximum(((z - mean).abs() / variance.sqrt()).where(is_tame, 0))
        sizes = z.new_zeros(inputs.shape)
        sizes = sizes.scatter_reduce_(1, features.expand_as(z), by_unit, "amax").cpu()
        of_wrong = sizes.amax(1, keepdim=True).clamp(min=_WILD)
        return of_wrong.where(is_wrong, sizes).where(~inputs.isnan(), torch.nan)

    def _standardised(self, scalers: Scalers, inputs: Tensor) -> tuple[Tensor, Tensor]:
        values, known = (part.to(self.gain.device) for part in _linear(scalers, inputs))
        known = known & (self.gain > 0)
        return ((values - self.centre) * self.gain).where(known, 0), known


def _usual_distance(scalers: Scalers, centre: Tensor, known: Tensor) -> Tensor:
    """The total variance of each row's `known` units, which is 1 for a number.

    A category's units add up to little more, so thousands of them do not dilute the score.
    """
    variance = centre * (1 - centre) / _CATEGORY_DEVIATION**2
    variance[scalers.number_positions[0]] = 1
    return (known * variance).sum(1).clamp(min=1)


def _linear(scalers: Scalers, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Each view's `Scaler.linear` of `inputs`, side by side, and which values are known."""
    parts = scalers.split(inputs.nan_to_num(torch.nan, posinf=torch.nan))
    views = list(zip(scalers.values(), parts, strict=True))
    values = torch.cat([scaler.linear(part) for scaler, part in views], 1)
    return values, ~torch.cat([scaler.missing_mask(part) for scaler, part in views], 1)
