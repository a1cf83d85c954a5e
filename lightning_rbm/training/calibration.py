"""What a trained density learns from its rows last: legal values, usual scores and intervals."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Generator, Tensor

from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.density.intervals import HIDDEN_SHARES
from lightning_rbm.density.model import Density
from lightning_rbm.encoder.network import Network
from lightning_rbm.training.likelihood import Likelihood, sample_size

# One member errs more than the ensemble, but is never taken to err more than this many times.
_MAX_ENSEMBLE_GAIN = 1.25
_DRAWS_PER_QUANTILE = 20


@torch.no_grad()
def install(density: Density, likelihood: Likelihood, network: Network) -> None:
    """Give the `network` the `density` that a `likelihood` trained, and calibrate it."""
    data = likelihood.data
    generator = Generator(density.limits.device).manual_seed(likelihood.sampler.seed)
    features = training_features(data)
    network.set_density(density)
    values, observed = network.joined(features, clip=False)
    scores = density.in_chunks(density.outlier_score, values, observed)
    levels = torch.linspace(0, 1, len(density.usual_scores)).to(scores)
    density.usual_scores.copy_(scores.quantile(levels))

    # Each row is drawn again, with its own gaps. Were the gaps filled, a column whose large values
    # tend to be missing would be matched to its small ones.
    enough = min(sample_size(data), _DRAWS_PER_QUANTILE * density.marginals.draws.shape[1])
    rows = torch.arange(max(len(values), enough), device=values.device) % len(values)
    draw = partial(density.in_chunks, partial(density.draw, generator=generator), values[rows])
    units, columns = network.number_positions
    draws = draw(observed[rows]).where(observed[rows], torch.nan)
    density.marginals.fit(draws[:, units], features[:, columns].to(draws))
    if groups := list(_category_units(network)):
        draws = draw(torch.zeros_like(observed[rows]))
        density.choice.fit(draws, values.where(observed, torch.nan), groups)
    if density.intervals is not None:
        _fit_intervals(density, likelihood, network, generator)


def training_features(data: PreparedData) -> Tensor:
    """The unscaled features of a sample of the training rows."""
    return data.features(data.counted(data.split.train), sample_size(data))


@torch.no_grad()
def held_out_outputs(density: Density, likelihood: Likelihood, rows: np.ndarray) -> Tensor:
    """The label's outputs for each of the `rows` from the member that held it out, or else NaN."""
    parts = []
    for batch, holds in likelihood.held_out_batches(rows):
        outputs = density.predict(*batch.joined())
        parts.append((outputs * holds[:, :, None]).sum(1) / holds.sum(1, keepdim=True))
    return torch.cat(parts)


def _category_units(network: Network) -> Iterator[slice]:
    start = 0
    for view in network.schema.views:
        start += len(view.numbers)
        for column in view.categories:
            yield slice(start, start := start + len(column.categories))


def _fit_intervals(
    density: Density, likelihood: Likelihood, network: Network, generator: Generator
) -> None:
    assert density.intervals is not None
    data, columns = likelihood.data, network.unit_features.to(network.device)
    ratios, missing = [], []
    for share in HIDDEN_SHARES:
        parts = []
        for batch, holds in likelihood.held_out_batches():
            values, observed = batch.joined()
            chances = values.new_empty(len(values), len(data.schema.features))
            observed = observed & (chances.uniform_(generator=generator) >= share)[:, columns]
            means, spreads = density.predict(values, observed).unbind(2)
            errors = (means[holds] - batch.labels).abs()
            disagreement = means.std(1, correction=0)
            gaps = 1 - observed.double().mean(1)
            parts.append(
                torch.stack([errors / spreads[holds], disagreement / spreads[holds], gaps])
            )
        errors, disagreement, gaps = torch.cat(parts, 1)
        # A member's squared error is the ensemble's plus the members' variance.
        left = 1 - disagreement.square().mean() / errors.square().mean()
        ratios.append(errors * left.nan_to_num(1).clamp(min=_MAX_ENSEMBLE_GAIN**-2).sqrt())
        missing.append(gaps.mean())
    labels = data.rows.labels[data.counted(data.labelled(data.split.train))]
    density.intervals.fit(torch.stack(ratios), torch.stack(missing), labels)
