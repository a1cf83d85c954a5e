"""Training a `Density`: its loss, and early stopping on the rows that each member holds out."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Generator, Tensor

from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.prepared import PreparedData, subsample
from lightning_rbm.data.samplers import DataRequirements, FoldedRows, Folds
from lightning_rbm.density.model import Density, Shape
from lightning_rbm.encoder.network import Network
from lightning_rbm.io import matrices
from lightning_rbm.schema.targets import has_label
from lightning_rbm.training.threads import torch_threads

LEARNING_RATE = 0.03

_PATIENCE = 5
_HELD_OUT_ROWS = 2000
_CHUNK_ROWS = 256
_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS = 5000, 32
# The core learns nothing from this share of each batch, the rows furthest from it.
_TRIMMED = 0.15


def new_density(network: Network, data: PreparedData, shape: Shape, seed: int) -> Density:
    """A density of this `shape` for the `network`, started from the training rows of `data`."""
    # Free text is never filled or sampled, and its many terms would drown the other columns.
    is_text = torch.tensor(data.schema.is_text)
    modelled = ~is_text | is_text.all() | (shape.label is not None)
    shape = shape.within_budget(len(modelled), int(modelled.sum()), len(data.split.train))
    density = network.build_density(shape)
    density.modelled.copy_(modelled)
    sample = torch.from_numpy(data.sample_rows(sample_size(data)))
    values, observed = data.rows.batch(sample).joined()
    zeros = torch.zeros(1, len(data.schema.features), dtype=torch.float64)
    zero = torch.cat(list(network.scale(zeros, clip=False)[0].values()), 1)[0]
    density.initialise(values.where(observed, torch.nan), zero, Generator().manual_seed(seed))
    if density.label is not None:
        labels = data.rows.labels[data.counted(data.labelled(data.split.train))]
        density.label.initialise(labels, len(data.schema.features))
    return density


def sample_size(data: PreparedData) -> int:
    """How many rows of `data` a density takes its columns' statistics from."""
    return min(_SAMPLE_ROWS, max(_LEAST_SAMPLE_ROWS, matrices.CHUNK_VALUES // data.schema.width))


class Progress(NamedTuple):
    """How far an ensemble has come, as a checkpoint stores it.

    Attributes:
        weights: Each member's best weights.
        best_scores: Each member's mean held-out log-likelihood with them.
        score: The mean over all held-out rows with the latest weights.
        stale_epochs: The epochs since any member improved.
    """

    weights: dict[str, Tensor] | None = None
    best_scores: Tensor | None = None
    score: float = -math.inf
    stale_epochs: int = 0

    @property
    def has_converged(self) -> bool:
        """Whether no member has improved for some epochs."""
        return self.stale_epochs >= _PATIENCE


class Likelihood:
    """The loss of a density, and its score on held-out rows.

    Member i never trains on fold i of the rows, and is judged on it. So every row teaches the
    ensemble, and each member still stops by a held-out likelihood: the label's, if there is one.

    Args:
        density: The model in training.
        data: Its table.
        needs: What its module asks of the table.
        density_weight: Beside a label, the weight of the other columns' mean log-likelihood.

    Attributes:
        sampler: The source of batches, whose blocks are the folds.
    """

    def __init__(
        self, density: Density, data: PreparedData, needs: DataRequirements, density_weight: float
    ) -> None:
        needs = replace(needs, blocks=Folds(density.shape.members))
        self.density, self.data = density, data
        self.sampler = FoldedRows(data, data.split.train, needs)
        rows = data.split.train if density.label is None else data.labelled(data.split.train)
        self._n_rows, self._n_judged = len(data.split.train), len(rows)
        self._density_weight = 1.0
        if density.label is not None:
            # The terms are means, but stand for sums, to which unlabelled rows add.
            per_column = density_weight / len(data.schema.features)
            self._density_weight = per_column * self._n_rows / self._n_judged
        rows = data.counted(rows[self.sampler.folds(rows).numpy() < density.shape.members])
        self._held_out = subsample(rows, min(_HELD_OUT_ROWS, sample_size(data)), needs.seed)

    def loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        """The negative log-posterior of each part of the density, for one row of the `batch`."""
        density, mixture, dtype = self.density, self.density.mixture, self.density.limits.dtype
        values, observed = batch.joined()
        values, weights = values.to(dtype), batch.row_weights(dtype)[:, None]
        members = torch.arange(density.shape.members, device=values.device)
        trains = weights * (batch.blocks[:, None] != members)

        posterior = density.infer(values, observed)
        by_member = mixture.penalty() / self._n_rows
        by_member = by_member - _mean(mixture.mix(posterior.log_density), trains)
        terms = {"negative_log_likelihood": self._density_weight * by_member.mean()}
        if (label := density.label) is not None:
            known = has_label(batch.labels)
            likelihood = label.log_likelihood(posterior, batch.labels.where(known, 0))
            by_member = label.penalty() / self._n_judged - _mean(
                likelihood, trains * known.to(trains.device)[:, None]
            )
            terms["label_loss"] = by_member.mean()

        core = density.infer_core(values, observed)
        n_read = (observed & density.modelled).sum(1)[:, None]
        distance = core.distance[:, :, 0].detach() / n_read.clamp(min=1)
        is_kept = distance <= distance.quantile(1 - _TRIMMED, interpolation="higher")
        terms["core_loss"] = -_mean(core.log_density[:, :, 0], weights * is_kept).mean()
        return terms

    @torch.no_grad()
    def judge(self, progress: Progress) -> Progress:
        """Score the present weights, and return `progress` with those that are a member's best."""
        density, sums = self.density, []
        for batch, holds in self.held_out_batches():
            values, observed = batch.joined()
            posterior = density.infer(values.to(density.limits), observed)
            if density.label is None:
                scores = density.mixture.mix(posterior.log_density)
            else:
                scores = density.label.log_likelihood(posterior, batch.labels)
            weights = batch.row_weights(scores.dtype)[:, None] * holds
            sums.append(torch.stack([(scores * weights).sum(0), weights.sum(0)]).float().cpu())
        total, count = torch.stack(sums).sum(0)
        scores, mean = total / count, float(total.sum() / count.sum())
        now = {n: p.detach().to("cpu", copy=True) for n, p in density.named_parameters()}
        now = {name: weights for name, weights in now.items() if not name.startswith("core.")}
        if progress.weights is None or progress.best_scores is None:
            return Progress(now, scores, mean)
        # In a tiny table a member may hold nothing out, and then its last weights are its best.
        improved = (scores > progress.best_scores.cpu()) | (count == 0)
        return Progress(
            {
                n: now[n].where(improved[:, None], best.cpu())
                for n, best in progress.weights.items()
            },
            scores.where(improved, progress.best_scores.cpu()),
            mean,
            0 if improved.any() else progress.stale_epochs + 1,
        )

    def best(self, progress: Progress) -> Density:
        """A float32 copy of the density, with the weights in `progress`."""
        density = copy.deepcopy(self.density).float()
        density.load_state_dict(progress.weights or {}, strict=False)
        density.zero_grad()
        return density

    def held_out_batches(self, rows: np.ndarray | None = None) -> Iterator[tuple[Batch, Tensor]]:
        """Yield chunks of `rows`, each with a mask (rows, members) of the member that holds it out.

        By default the rows are a fixed sample of those that some member holds out.
        """
        device, members = self.density.limits.device, torch.arange(self.density.shape.members)
        size = min(_CHUNK_ROWS, sample_size(self.data))
        for chunk in torch.from_numpy(self._held_out if rows is None else rows).split(size):
            holds = self.sampler.folds(chunk.numpy())[:, None] == members
            yield move_data_to_device((self.data.rows.batch(chunk), holds), device)

    def train(self, epochs: int) -> Density:
        """Train for at most so many `epochs`, and return the best density.

        This is for a model whose own steps went to its stacks of RBMs. Its optimiser, callbacks
        and precision were chosen for those, and could make a density diverge.
        """
        density, progress = self.density, Progress()
        optimizer = torch.optim.Adam(density.parameters(), LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(self.sampler))
        n_weights = sum(parameter.numel() for parameter in density.parameters())
        with torch_threads(self.sampler.batch_size * n_weights):
            for epoch in range(epochs):
                self.sampler.set_epoch(epoch)
                for indices in self.sampler:
                    batch = move_data_to_device(self.data.rows[indices], density.limits.device)
                    optimizer.zero_grad()
                    with torch.enable_grad():
                        torch.stack(list(self.loss_terms(batch).values())).sum().backward()
                    optimizer.step()
                    schedule.step()
                if (progress := self.judge(progress)).has_converged:
                    break
        return self.best(progress)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(0) / weights.sum(0).clamp(min=1e-12)
