"""How much structure each column carries: how well the others predict it, linearly."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.nn.factor_analysis import FactorAnalysis
from lightning_rbm.schema.ticks import Ticks
from lightning_rbm.schema.view import View

_HIDDEN = 8
_LEAST_VARIANCE = 0.05
# A column has full weight once the others explain this share of it, or as much as of any column.
_FULL_SHARE, _LEAST_SHARE = 0.2, 1e-9
_LEAST_WEIGHT = 0.15


def column_relevance(
    views: Sequence[View],
    samples: Sequence[Tensor],
    noises: Sequence[Tensor],
    sources: Mapping[str, str],
) -> list[Tensor]:
    """Weigh each unit from 0.15 to 1, by how well the other columns predict it.

    Groups make columns depend on each other. At full weight, a column that depends on none would
    blur the groups if it is a number, and split them if it is a flag. If none does, all get 1.
    A recoded column, whose origin `sources` gives, says nothing for that origin.
    """
    weights = [torch.ones(view.width) for view in views]
    # Each term of a text is too rare to be predicted, and tf-idf has weighed it already.
    judged = [index for index, view in enumerate(views) if view.row_length is None]
    if not judged:
        return weights
    parts = [(views[index], samples[index], noises[index]) for index in judged]
    # Within its view, as a narrow one would be lost among the others, and among all views.
    shares = np.concatenate([_explained(sources, part) for part in parts])
    if len(judged) > 1:
        shares = np.maximum(shares, _explained(sources, *parts))
    relevance = np.sqrt(shares / min(_FULL_SHARE, shares.max())).clip(_LEAST_WEIGHT, 1)
    by_view = torch.from_numpy(relevance).float().split([views[i].width for i in judged])
    for index, found in zip(judged, by_view, strict=True):
        weights[index] = found
    return weights


def example_relevance(values: Tensor, names: Tensor) -> Tensor:
    """Weigh each unit from 0 to 1 by how well its `values` tell the examples' `names` apart."""
    members, centred = F.one_hot(names).T.float(), values - values.mean(0)
    between = ((members @ centred).square() / members.sum(1, keepdim=True).clamp(min=1)).sum(0)
    share = between / centred.square().sum(0).clamp(min=1e-9)
    by_chance = (len(members) - 1) / max(1, len(names) - 1)
    return ((share - 2 * by_chance) / _FULL_SHARE).clamp(0, 1).sqrt()


def rounding_noise(view: View, sample: Tensor) -> Tensor:
    """Return the variance with which each unit of a `view` is blurred so that it has no steps.

    A step is the distance from a row's value to the nearest other, as a median over the `sample`.
    A common value, such as a spike at zero, may have close neighbours. So the step is at least its
    share of the rows times the typical difference between two rows. Two uniform errors of one step
    add a sixth of its square. With that, a split by a flag, a rating or a spike is no likelier than
    none.
    """
    if view.row_length is not None:
        return torch.zeros(view.width)
    values = F.pad(sample.T.sort().values, (1, 0), value=-torch.inf)
    values, own = F.pad(values, (0, 1), value=torch.inf), values[:, 1:].contiguous()
    first, after = (torch.searchsorted(values, own, right=side) for side in (False, True))
    gaps = (own - values.gather(1, first - 1)).minimum(values.gather(1, after) - own)
    tied_share = (after - first - 1).amax(1) / len(sample)
    of_spike = tied_share * (2 * own.var(1, correction=0)).sqrt()
    step = gaps.median(1).values.nan_to_num(posinf=0).maximum(of_spike)
    # A missing flag is filled with the mean, which would halve the step.
    return step.where(torch.tensor(view.flag_weights()) == 0, 1.0).square() / 6


def _questions(view: View) -> list[str]:
    """Each unit's column. Every option that can be ticked in a cell is a question of its own."""
    ticked = {kind.name for kind in view.custom if isinstance(kind, Ticks)}
    units = zip(view.unit_columns, view.unit_features, strict=True)
    return [view.features[feature] if name in ticked else name for name, feature in units]


def _explained(sources: Mapping[str, str], *parts: tuple[View, Tensor, Tensor]) -> np.ndarray:
    """For each unit, the share of its feature's variance that other columns explain beyond chance.

    A category is one feature. A date has several, of which only some may matter.
    """
    views, samples, noises = zip(*parts, strict=True)
    values = torch.cat(samples, 1).numpy()
    questions = [sources.get(name, name) for view in views for name in _questions(view)]
    columns = np.unique(questions, return_inverse=True)[1]
    starts = np.cumsum([0, *(len(view.features) for view in views[:-1])])
    features = np.concatenate([s + v.unit_features for s, v in zip(starts, views, strict=True)])
    hidden = min(_HIDDEN, len(values) - 1, values.shape[1] - 1)
    if hidden < 1 or columns.max() == 0:
        return np.full(len(columns), _LEAST_SHARE)
    deviations = np.sqrt(values.var(0) + torch.cat(noises).numpy())
    z = (values - values.mean(0)) / np.where(deviations > 0, deviations, 1)
    rows, known = torch.from_numpy(z).float(), torch.ones(1, len(columns), dtype=torch.bool)
    fitted = FactorAnalysis.fit(
        rows, known, torch.Generator().manual_seed(0), _LEAST_VARIANCE, hidden
    )
    predicted = fitted.given_others(rows, known, torch.from_numpy(columns))[0].numpy()
    covariance, *variances = (
        np.bincount(features, product.mean(0)) for product in (predicted * z, predicted**2, z**2)
    )
    share = covariance.clip(min=0) ** 2 / np.multiply(*variances).clip(min=1e-12)
    return (share - 3 * hidden / len(z)).clip(min=_LEAST_SHARE)[features]
