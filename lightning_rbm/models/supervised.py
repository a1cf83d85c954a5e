"""What classification and regression share: the label as one more visible unit of the machine."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.data.prepared import Part
from lightning_rbm.errors import number, require, require_choice
from lightning_rbm.io.matrices import subsample
from lightning_rbm.models.arguments import with_inherited_args
from lightning_rbm.models.machine import MachineModule
from lightning_rbm.models.papers import pcrbm
from lightning_rbm.nn.activations import Activations
from lightning_rbm.nn.pseudolikelihood import label_log_probabilities, training_masks
from lightning_rbm.reporting import assessment
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.schema.targets import has_label
from lightning_rbm.storage import checkpoints
from lightning_rbm.training.cross_validation import fitted_folds
from lightning_rbm.training.result import FitResult
from lightning_rbm.training.stopping import LabelStopping

_LABEL_WEIGHT = 10.0
_MAX_HELD_OUT = 4000
# Fewer held-out labels say too little about when to stop.
_LEAST_HELD_OUT = 50
# The total weight of all pairs of views, if `consistency` is not given.
_TOTAL_CONSISTENCY = 1.0


@with_inherited_args
class SupervisedModule(MachineModule):
    """A machine that also learns a label, and whose views learn to agree.

    It uses neighbourhood blocks only if some rows have no label, or if you give
    `column_weights` to say which columns make rows similar.

    Args:
        label_weight: The weight of the label's log-likelihood in the machine's loss.
        consistency: The PCRBM paper's lambda, the weight of two views' posterior consistency.
            With None, the machine's pairs of views share a weight of 1, and plain RBMs have none.
        pair_consistency: Other weights for some pairs of views, as in {first: {second: 8}}.
    """

    supervised = True
    takes_sample_weight = True
    usual_members = 4

    def __init__(
        self,
        *,
        label_weight: float = _LABEL_WEIGHT,
        consistency: float | None = None,
        pair_consistency: dict[str, dict[str, float]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.label_weight = number("label_weight", label_weight)
        self.consistency = None if consistency is None else number("consistency", consistency)
        self.pair_consistency = {
            (view, other): number("pair_consistency", weight)
            for view, others in (pair_consistency or {}).items()
            for other, weight in others.items()
        }
        self.stopping = LabelStopping()
        self.unlabelled_share, self._has_column_weights = 0.0, False
        self._of_folds: tuple[Scores, assessment.Findings] | None = None

    @abstractmethod
    def answers(self, rows: np.ndarray) -> assessment.Answers:
        """The finished model's predictions for some labelled rows of `self.data`."""

    @property
    def has_neighbourhoods(self) -> bool:
        has_work = self.unlabelled_share > 0 or self._has_column_weights or not self.uses_machine
        return super().has_neighbourhoods and has_work

    def prepare_to_fit(self, data: RBMDataModule) -> None:
        labels = data.source.labels
        self.unlabelled_share = 0.0 if labels is None else 1 - float(has_label(labels).mean())
        self._has_column_weights, self.stopping = bool(data.columns.weights), LabelStopping()
        super().prepare_to_fit(data)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            tests = [twin._test() for twin in fitted_folds(self)]
            self._of_folds = assessment.over_folds(tests) if tests else None

    def _test(self) -> assessment.Test:
        """The answers of the finished model and of its baselines, for the test rows."""
        rows = self.data.rows_to_score("test")
        return assessment.Test.of(self.data, rows, self.answers(rows))

    def score(self, part: Part) -> Scores:
        rows = self.data.rows_to_score(part)
        if part == "val":
            return {f"val_{name}": value for name, value in self.answers(rows).scores().items()}
        return assessment.Test(self.answers(rows), self.data.groups.numbers[rows], {}).scores()

    def summarize(self) -> FitResult:
        data, scores, findings = self.data, Scores(), assessment.Findings()
        if self._of_folds:
            scores, findings = self._of_folds
        elif self.reference_rows and len(data.labelled(data.split.test)):
            scores, findings = (test := self._test()).scores(), test.findings()
        scores = scores | (self.score("val") if len(data.labelled(data.split.val)) else {})
        return replace(super().summarize(), scores=scores, findings=findings)

    def check_data(self) -> None:
        super().check_data()
        require(
            self.uses_machine or self.label_weight == _LABEL_WEIGHT,
            "`label_weight` is for the default models. These settings fit heads, as in the paper.",
        )
        for view in (view for pair in self.pair_consistency for view in pair):
            require_choice(
                "A view in `pair_consistency`", view, [v.name for v in self.data.schema.views]
            )

    def unused_options(self) -> list[str]:
        unused = super().unused_options()
        return unused if len(self.data.rows.views) > 1 else [*unused, "consistency"]

    def machine_objective(self, batch: Batch) -> dict[str, Tensor]:
        """A batch's hidden-cell loss, plus the terms of a second pass that hides few cells."""
        label = self.model.label_values(batch.labels.where(has_label(batch.labels), torch.nan))
        hidden = training_masks(self.machine, len(label), self.step_generator(), for_label=True)
        activations = self.machine(self.visible(batch), hidden)
        if self.stopping.has_stopped and torch.is_grad_enabled():
            loss = self._distillation(batch, hidden, activations)
        else:
            held_out = self.held_out(batch) if torch.is_grad_enabled() else None
            trains = None if held_out is None else ~held_out
            loss = torch.div(*self._label_loss(batch, activations, trains))
        terms = self.hidden_cell_terms(batch, label)
        terms["label_loss"] = self.label_weight * self.track("label_loss", loss)
        codes, present = activations.view_codes, activations.present
        terms |= pcrbm.consistency_terms(codes.float(), present, self.pair_weights(), self.track)
        return terms | (self.neighbour_terms(batch, activations) if self.has_neighbourhoods else {})

    def neighbour_terms(self, batch: Batch, activations: Activations) -> dict[str, Tensor]:
        """The loss terms that the blocks of a batch put on its activations."""
        return self.block_terms(batch, activations.view_codes, activations.present)

    def pair_weights(self) -> Tensor:
        """The consistency of each pair of views, as an upper triangle."""
        position = {view: index for index, view in enumerate(self.encoder.views)}
        n_views, consistency = len(position), self.consistency
        if consistency is None:
            consistency = self.uses_machine * _TOTAL_CONSISTENCY / max(1, math.comb(n_views, 2))
        weights = torch.full((n_views, n_views), float(consistency))
        for pair, weight in self.pair_consistency.items():
            first, second = sorted(position[view] for view in pair)
            weights[first, second] = weight
        return weights.triu(1)

    def held_out_rows(self) -> np.ndarray:
        """The labelled training rows that some member holds out, or a sample of them."""
        rows = self.data.labelled(self.data.split.train)
        folds = self.data.folds[rows]
        is_held_out = (folds >= 0) & (folds < self.machine.members)
        return subsample(rows[is_held_out], _MAX_HELD_OUT, self.seed)

    def held_out_batches(self) -> Iterator[Batch]:
        """The `held_out_rows`, in chunks. A row's fold is the member that holds it out."""
        batches = self.data.rows.batches(self.held_out_rows(), stay_sparse=True)
        return (batch.to(self.device) for batch in batches)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = super().training_step(batch, batch_idx)
        if self.uses_machine and not (self.stopping.has_stopped or self.is_finding_rate):
            self.stopping.follow(self.machine)
            # Here, and not at the epoch's end, since callbacks save their checkpoints before that.
            is_last = batch_idx + 1 == self.trainer.num_training_batches
            if is_last and len(self.held_out_rows()) >= _LEAST_HELD_OUT:
                self.stopping.record(held_out := self._held_out_loss())
                once: Any = {"on_step": False, "on_epoch": True, "sync_dist": True}
                self.log("held_out_label_loss", held_out, batch_size=1, **once)
        return loss

    def on_train_start(self) -> None:
        super().on_train_start()
        self.stopping = self.stopping.to(next(self.parameters()))

    def on_train_end(self) -> None:
        super().on_train_end()
        self.stopping = self.stopping.to("cpu")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[checkpoints.KEY]["training"]["stopping"] = vars(self.stopping.to("cpu"))

    def resume_training(self, state: Mapping[str, Any]) -> None:
        super().resume_training(state)
        self.stopping = LabelStopping(**state.get("stopping", {}))

    def _label_loss(self, batch: Batch, activations: Activations, counts: Tensor | None) -> Tensor:
        """Sum the label losses and their weights, masked by `counts` (members, rows)."""
        assert self.machine.label is not None
        assert activations.label is not None
        is_known = has_label(batch.labels)
        values = self.model.label_values(batch.labels.where(is_known, 0))
        losses = -self.machine.label.cells.log_probability(activations.label, values)[:, 0]
        weights = (batch.row_weights(losses.dtype) * is_known.to(losses.device)).expand_as(losses)
        weights = weights if counts is None else weights * counts
        return torch.stack([(losses * weights).sum(), weights.sum().clamp(min=1e-12)])

    def _distillation(self, batch: Batch, hidden: list[Tensor], activations: Activations) -> Tensor:
        """The KL divergence between the label predictions of the best and the current weights."""
        with torch.no_grad():
            inputs = self.visible(batch), hidden
            teacher = functional_call(self.machine, self.stopping.best, inputs)
        assert activations.label is not None
        own, target = map(label_log_probabilities, (activations.label, teacher.label))
        return (target.exp() * (target - own)).sum(1).mean()

    @torch.no_grad()
    def _held_out_loss(self) -> float:
        sums = []
        for batch in self.held_out_batches():
            visible = self.visible(batch)
            activations = functional_call(self.machine, self.stopping.average, (visible,))
            sums.append(self._label_loss(batch, activations, self.held_out(batch)))
        return float(torch.div(*torch.stack(sums).sum(0)))
