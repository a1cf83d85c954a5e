"""`DensityRBM`: the machine, trained only to predict hidden cells."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Generator

from lightning_rbm.data.prepared import Part
from lightning_rbm.encoder.nearness import copied_values, distances, membership
from lightning_rbm.io.matrices import subsample
from lightning_rbm.io.table import as_table
from lightning_rbm.models.arguments import with_inherited_args
from lightning_rbm.models.machine import MachineModule
from lightning_rbm.reporting.density import fill_errors, outlier_columns, refilled
from lightning_rbm.reporting.marginals import marginals
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.training.building import fit_gaussian
from lightning_rbm.training.result import FitResult

# Likelihoods and samples need a pass for each column, so a fit scores only a few rows.
_SCORED_ROWS = 1000
_FILLED_CELLS, _LEAST_FILLED_ROWS = 2**16, 10


@with_inherited_args
class DensityRBM(MachineModule):
    """Learns a table's distribution, to impute missing values, flag outliers and draw new rows.

    The defaults are the recipe `density`.
    """

    takes_sample_weight = True

    def __init__(self, *, blocks: str = "none", epochs: int = 24, **kwargs: Any) -> None:
        super().__init__(blocks=blocks, epochs=epochs, **kwargs)
        self.require_machine()

    def score(self, part: Part) -> Scores:
        inputs = self.data.features(
            self.data.scored_rows(part), min(_SCORED_ROWS, self.data.sample_size)
        )
        mean = float(self.encoder.model.log_likelihood(inputs).mean())
        return {"val_" * (part == "val") + "log_likelihood": mean}

    def summarize(self) -> FitResult:
        data, model, (rows, safe) = self.data, self.encoder.model, self.data.training_features()
        generator = Generator(self.device).manual_seed(self.seed)
        samples = model.sample(min(_SCORED_ROWS, len(rows)), generator)
        findings = {"marginals": marginals(model.schema, safe, samples)}
        findings["outliers"] = outlier_columns(model, rows)
        real = data.sample_table(data.counted(data.split.train), data.sample_size)
        tables = as_table(model.schema.decode(samples.numpy())), real
        scores = self.score("test") | distances(model, samples, rows)
        scores |= copied_values(model.schema, tables, (samples, rows))
        fills, of_held_out = self._on_held_out_rows(generator)
        return FitResult(self.encoder, scores | of_held_out, findings=findings | fills)

    def _on_held_out_rows(self, generator: Generator) -> tuple[dict[str, Any], Scores]:
        """Each member's fills of the rows that it has held out, and the last one's `membership`."""
        data, members = self.data, self.machine.members
        limit = int(np.clip(_FILLED_CELLS // data.schema.width, _LEAST_FILLED_ROWS, _SCORED_ROWS))
        is_held_out = (data.folds >= 0) & (data.folds < members)
        others = data.counted(data.split.train[~is_held_out[data.split.train]])
        rows = subsample(data.source.sampled(np.flatnonzero(is_held_out)), limit, self.seed)
        if not (len(rows) and len(data.source.sampled(others))):
            return {}, {}
        training, true = data.features(others, data.sample_size), data.features(rows, limit)
        # The Gaussian hidden units have seen every row, so they are fitted again.
        twin, filled = copy.deepcopy(self.model), true.clone()
        twin.machine.gaussian = fit_gaussian(
            [stack.cells for stack in twin.cpu().stacks],
            twin.visible(training),
            torch.tensor(data.schema.is_modelled),
            Generator().manual_seed(self.seed),
        )
        for member in np.unique(data.folds[rows]):
            twin.machine.become_member(self.machine, member)
            is_own = data.folds[rows] == member
            filled[is_own] = refilled(twin, true[is_own])
        fills = fill_errors(twin, training, true, filled, data.groups.numbers[rows])
        samples = twin.to(self.device).sample(
            min(limit, len(training), _SCORED_ROWS // 2), generator
        )
        return fills, membership(twin, samples, training, true[is_own])
