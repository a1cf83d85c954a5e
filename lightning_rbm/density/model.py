"""The density of a table's visible values, which fills, samples, scores and predicts."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from lightning_rbm.density.categories import CategoryChoice
from lightning_rbm.density.intervals import Intervals
from lightning_rbm.density.marginals import Marginals
from lightning_rbm.io.matrices import chunks
from lightning_rbm.nn.label import ClassUnit, LabelUnit, NumberUnit
from lightning_rbm.nn.mixture import MixtureRBM, Posterior
from lightning_rbm.nn.sparse import some_rows
from lightning_rbm.nn.unskew import Unskew

# A default model's components have about this many weights in all, however wide the table.
_WEIGHTS = 200_000
# Between these numbers of rows, a default model's components double.
_COMPONENT_GROWTH = (100_000, 1_000_000), (1, 2)
# A wide table's core has a hidden unit for every 8 visible ones, as far as a step can afford them.
_CORE_HIDDEN, _MAX_CORE_HIDDEN, _MAX_CORE_WORK = 8, 64, 2**22
_MAX_CORE_SHARE = 0.6
# A variance's floor, as a share of its column's, of the squared gap between nearby values, and of
# the squared share of the commonest value: trimming a column of mostly zeros leaves only zeros.
_FLOOR, _CORE_FLOOR = (1e-3, 0.025, 0.0), (0.02, 0.1, 1.0)
# In deviations. Training and prediction take a value that lies further out as lying here.
_REACH = 30.0
_MIXTURE_SHARE = 0.25
_SCORE_QUANTILES = 1001
_CHUNK_VALUES = 2**21
# Gauss-Hermite nodes and weights, for the mean of a function of a Gaussian.
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_QUADRATURE = list(
    zip(_NODES.tolist(), (_NODE_WEIGHTS / _NODE_WEIGHTS.sum()).tolist(), strict=True)
)


@dataclass(frozen=True)
class Shape:
    """The size of a `Density`.

    Attributes:
        hidden: The Gaussian hidden units of each component.
        members: The mixtures in the ensemble.
        components: The RBMs in each mixture.
        label: The kind of its label unit, if it has one.
        label_size: The number of classes, or 1.
        core_hidden: The Gaussian hidden units of the core.
    """

    hidden: int
    members: int
    components: int
    label: Literal["class", "number"] | None = None
    label_size: int = 1
    core_hidden: int = _CORE_HIDDEN

    def grown(self, n_rows: int) -> Self:
        """For a table of very many rows, with more components in fewer members, but two at least.

        Spare components keep two groups from sharing one, and an ensemble has less noise to cancel.
        """
        growth = float(np.interp(n_rows, *_COMPONENT_GROWTH))
        members = max(min(2, self.members), round(self.members / growth))
        return replace(self, members=members, components=round(growth * self.components))

    def within_budget(self, width: int, n_modelled: int, n_rows: int) -> Self:
        """For a wide or short table, with fewer members and components. A wide one's core grows."""
        affordable = _WEIGHTS // (self.hidden * (width + 8 * self.label_size))
        components = max(1, min(self.components, affordable, n_rows // 10))
        members = max(1, min(self.members, affordable // components))
        core = min(
            n_modelled // 8, n_rows // 10, math.isqrt(_MAX_CORE_WORK // width), _MAX_CORE_HIDDEN
        )
        return replace(
            self, members=members, components=components, core_hidden=max(_CORE_HIDDEN, core)
        )


class Density(nn.Module):
    """An ensemble of mixtures of Gaussian RBMs over the visible units of all views.

    Its methods take the scaled `values` (rows, units) and a mask of those that are `observed`.

    Args:
        width: The number of visible units.
        n_numbers: How many of them stand for numbers, and not for categories.
        shape: Its size.

    Attributes:
        mixture: The ensemble, on the values as `unskew` maps them.
        core: One RBM of the likelier rows, on the values as `standardise` maps them. A mixture
            learns a group of outliers, and unskewing hides a long tail; this does neither.
        label: A supervised model's label unit.
        label_share: In a classifier, the label unit's weight beside the heads.
        marginals: Turns draws into numbers that a column can hold.
        choice: Turns them into categories.
        intervals: With a numeric label, its prediction intervals.
        modelled: Which visible units it reads. The others always count as missing.
        usual_scores: The quantiles of the training rows' outlier scores, in equal steps.
    """

    label: LabelUnit | None
    label_share: Tensor
    limits: Tensor
    modelled: Tensor
    usual_scores: Tensor

    def __init__(self, width: int, n_numbers: int, shape: Shape) -> None:
        super().__init__()
        self.shape, hidden = shape, min(shape.hidden, width)
        self.unskew, self.standardise = Unskew(width), Unskew(width)
        self.mixture = MixtureRBM(width, hidden, shape.members, shape.components)
        self.core = MixtureRBM(width, min(shape.core_hidden, width), 1, 1)
        self.label = None
        if shape.label is not None:
            unit = ClassUnit if shape.label == "class" else NumberUnit
            self.label = unit(shape.label_size, hidden, shape.members, shape.components)
        self.register_buffer("label_share", torch.ones(()))
        self.marginals, self.choice = Marginals(n_numbers), CategoryChoice(width)
        self.intervals = Intervals() if shape.label == "number" else None
        self.register_buffer("limits", torch.zeros(2, width))
        self.register_buffer("modelled", torch.ones(width, dtype=torch.bool))
        self.register_buffer("usual_scores", torch.zeros(_SCORE_QUANTILES))

    @torch.no_grad()
    def initialise(self, rows: Tensor, zero: Tensor, generator: Generator) -> None:
        """Fit the maps of the visible units, and draw the starting weights with `generator`.

        Args:
            rows: A sample of the visible values, with NaN for a missing one.
            zero: The visible values of a row of raw zeros.
            generator: The source of randomness.
        """
        low, high = rows.nan_to_num(torch.inf).amin(0), rows.nan_to_num(-torch.inf).amax(0)
        self.limits.copy_(torch.stack([low, high]).nan_to_num(posinf=0, neginf=0))
        for machine, mapping, (share, gap_share, mode_share) in (
            (self.mixture, self.unskew.fit(rows, zero), _FLOOR),
            (self.core, self.standardise.fit(rows, None), _CORE_FLOOR),
        ):
            z = mapping(rows).clamp(-_REACH, _REACH)
            # Without a floor, a component would shrink onto a category or a repeated value.
            floor = share + gap_share * _typical_gaps(z).clamp(max=2).square()
            floor = floor.maximum(mode_share * _modal_shares(z).square())
            machine.initialise(z.nan_to_num(), floor, generator)

    def freeze(self) -> None:
        """Turn the weights into buffers, as a read-out's are. Their names stay the same."""
        for module in self.modules():
            for name, weights in list(module.named_parameters(recurse=False)):
                delattr(module, name)
                module.register_buffer(name, weights.detach())

    def describe(self) -> dict[str, Any]:
        """Return the shape as values that JSON can store."""
        return asdict(self.shape)

    @property
    def n_codes(self) -> int:
        """The number of values in a row's code."""
        return len(self.core.shared_weight)

    def in_chunks(
        self, method: Callable[[Tensor, Tensor], Tensor], values: Tensor, observed: Tensor
    ) -> Tensor:
        """Apply a `method` to a few rows at a time, since each row meets every component."""
        if torch.compiler.is_exporting():
            return method(values, observed)
        hidden, width, members, components = self.mixture.own_weight.shape
        per_component = max(width, hidden**2, hidden * self.shape.label_size)
        per_row = max(members * components * per_component, self.n_codes**2)
        parts = chunks(len(values), per_row, _CHUNK_VALUES)
        return torch.cat([method(some_rows(values, p), some_rows(observed, p)) for p in parts])

    def infer(self, values: Tensor, observed: Tensor) -> Posterior:
        """The posterior of the mixtures' hidden units."""
        return self.mixture(self.unskew(values).clamp(-_REACH, _REACH), observed & self.modelled)

    def infer_core(self, values: Tensor, observed: Tensor) -> Posterior:
        """The posterior of the core's hidden units."""
        return self.core(self.standardise(values).clamp(-_REACH, _REACH), observed & self.modelled)

    def codes(self, values: Tensor, observed: Tensor) -> Tensor:
        """The means of the core's hidden units, as (rows, `n_codes`)."""
        return self.infer_core(values.double(), observed).mean[:, :, 0, 0].T.float()

    def predict(self, values: Tensor, observed: Tensor) -> Tensor:
        """Each member's outputs for the label, as (rows, members, outputs)."""
        label = self.label
        assert label is not None
        return self.in_chunks(lambda *row: label(self.infer(*row)), values.double(), observed)

    def blend(self, probabilities: Tensor, values: Tensor, observed: Tensor) -> Tensor:
        """The weighted mean of the heads' `probabilities` and the label unit's."""
        own = self.predict(values, observed).mean(1)
        return probabilities + self.label_share * (own - probabilities)

    def expected(self, values: Tensor, observed: Tensor) -> Tensor:
        """Each visible unit's conditional mean, which is of use where it is not `observed`."""
        posterior = self.infer(values.double(), observed)
        mean = self.mixture.visible_mean(posterior).movedim(1, 3)
        deviation = self.mixture.visible_variance(posterior).sqrt().movedim(1, 3)
        by_component = sum(
            weight * self.unskew.invert(mean + node * deviation).clamp(*self.limits)
            for node, weight in _QUADRATURE
        )
        chances = self.mixture.responsibilities(posterior)[..., None]
        of_mixtures = (by_component * chances).sum(2).mean(1)
        # The components have too few hidden units for all of a wide table's linear relations.
        if not (core_share := _MAX_CORE_SHARE * (1 - _CORE_HIDDEN / self.shape.core_hidden)):
            return of_mixtures
        linear = self.core.visible_mean(self.infer_core(values.double(), observed))[:, :, 0, 0]
        return of_mixtures.lerp(self.standardise.invert(linear).clamp(*self.limits), core_share)

    def draw(self, values: Tensor, observed: Tensor, generator: Generator) -> Tensor:
        """Draw every visible unit afresh with `generator`, given those that are `observed`."""
        posterior = self.infer(values.double(), observed)
        return self.unskew.invert(self.mixture.draw(posterior, generator))

    def log_likelihood(self, values: Tensor, observed: Tensor) -> Tensor:
        """The ensemble's log-density of the `observed` values."""
        values, observed = values.double(), observed & self.modelled
        by_member = self.mixture.mix(self.mixture(self.unskew(values), observed).log_density)
        jacobian = self.unskew.log_slope(values).where(observed, 0).sum(1)
        return by_member.logsumexp(1) - math.log(self.shape.members) + jacobian

    def distance(self, values: Tensor, observed: Tensor) -> Tensor:
        """The squared Mahalanobis distance from the core, blended with that from the mixtures."""
        values, observed = values.double(), observed & self.modelled
        of_core = self.core(self.standardise(values), observed).distance[:, 0, 0]
        # As the log-likelihood, but without the reward for a narrow component.
        nearness = -self.mixture(self.unskew(values), observed).distance / 2
        return of_core.lerp(-2 * self.mixture.mix(nearness).mean(1), _MIXTURE_SHARE)

    def outlier_score(self, values: Tensor, observed: Tensor) -> Tensor:
        """`distance` for each observed unit, so that rows with gaps compare with the others."""
        return self.distance(values, observed) / (observed & self.modelled).sum(1).clamp(min=1)


def _typical_gaps(z: Tensor) -> Tensor:
    """Each column's mean distance from a value to the next different one: 2 for a flag."""
    ordered = z.T.sort().values.nan_to_num(torch.inf).contiguous()
    above = torch.searchsorted(ordered, ordered, right=True).clamp(max=len(z) - 1)
    below = (torch.searchsorted(ordered, ordered) - 1).clamp(min=0)
    gaps = torch.stack([ordered.gather(1, above) - ordered, ordered - ordered.gather(1, below)])
    nearest = gaps.where(gaps > 0, torch.inf).amin(0)
    return nearest.where(nearest.isfinite(), torch.nan).nanmean(1).nan_to_num(2)


def _modal_shares(z: Tensor) -> Tensor:
    """The share of each column's values that equal its median, as most of a spike's do."""
    return (z == z.nanmedian(0).values).sum(0) / (~z.isnan()).sum(0).clamp(min=1)
