"""The classifiers: ExpPCRBM and PCRBM."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.data.dataset import Batch
from lightning_rbm.errors import (
    InputError,
    listing,
    number,
    require,
    require_choice,
    warn,
    whole_number,
)
from lightning_rbm.inference.base import Width
from lightning_rbm.io.matrices import subsample
from lightning_rbm.models.arguments import with_inherited_args
from lightning_rbm.models.imbalance import ClassWeight, HeldOut, Imbalance, class_totals
from lightning_rbm.models.papers import pcrbm
from lightning_rbm.models.supervised import SupervisedModule
from lightning_rbm.nn.activations import Activations
from lightning_rbm.nn.contrastive import Phases
from lightning_rbm.nn.losses import block_members
from lightning_rbm.nn.rbm import Sampling
from lightning_rbm.readouts import LabelReadout, Readout
from lightning_rbm.reporting.assessment import ClassAnswers
from lightning_rbm.schema.targets import warn_of_numeric_classes
from lightning_rbm.training.optimization import Spec
from lightning_rbm.training.result import FitResult

Heads = Literal["auto", "views"]

MAX_CLASSES = 1000
# Limits on the labelled rows, and on the activations, that a read-out is fitted on.
_MAX_ROWS, _MAX_VALUES = 50_000, 2**26
_FOR_NUMBERS = "To predict a number, use the recipe regress."


@with_inherited_args
class ExpPCRBM(SupervisedModule):
    """Classifies rows with a stack of RBMs for each view, and a visible unit for the label.

    The defaults are the recipe `classify`, which is our extension of the Exp-PCRBM of Ding, Zhang
    and Zhang. It keeps their posterior consistency, but learns from hidden cells, and its label
    trains with the RBMs. The published model is the recipe `pcrbm-paper`:

        ExpPCRBM(hidden_sizes=[100], blocks="none", heads="views", eta=1.0, consistency=8.0,
                 epochs=50, head_steps=40, learning_rate=0.003, schedule="constant",
                 sampling="all")

    Its objectives are in `lightning_rbm.models.papers.pcrbm`.

    Args:
        heads: Set to views to train plain RBMs by contrastive divergence, and then fit a head to
            each view, as in the paper. `blocks="none"` implies that too.
        head_shares: The paper's a_k, the weight of each view's head. By default they are fitted on
            the validation rows.
        head_steps: The most L-BFGS steps for a view's head. By default 20.
        class_weight: balanced, or a weight for some classes, as in {fraud: 10}. Each class's
            probability is multiplied by its weight.
        threshold: With two classes, the probability needed to predict the positive one, or
            the score to tune it for: f1, macro_f1, balanced_accuracy or accuracy.
        positive_class: The class that threshold and average_precision are about. By default it is
            the rarer of the two.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A read-out must use the weights too, so a model with another must say if it does.
        if "fit_readout" in vars(cls) and "takes_sample_weight" not in vars(cls):
            cls.takes_sample_weight = False

    def __init__(
        self,
        *,
        heads: Heads = "auto",
        head_shares: dict[str, float] | None = None,
        head_steps: int | None = None,
        class_weight: ClassWeight = None,
        threshold: float | str | None = None,
        positive_class: str | bool | int | float | None = None,
        epochs: int = 10,
        learning_rate: float = 0.015,
        **kwargs: Any,
    ) -> None:
        super().__init__(epochs=epochs, learning_rate=learning_rate, **kwargs)
        require_choice("`heads`", heads, get_args(Heads))
        self.heads = heads
        require(
            not self.uses_machine or (head_shares is None and head_steps is None),
            "`head_shares` and `head_steps` need `heads='views'`.",
        )
        if head_shares is not None:
            head_shares = {view: number("head_shares", s) for view, s in head_shares.items()}
            require(any(head_shares.values()), "`head_shares` cannot all be 0.")
        if self.blocks == "none" and (self.consistency or self.pair_consistency):
            self.collapse_advice = pcrbm.COLLAPSE_ADVICE
        self.head_shares = head_shares
        self.head_steps = None if head_steps is None else whole_number("head_steps", head_steps)
        self.imbalance = Imbalance(class_weight, threshold, positive_class)
        if class_weight is not None:
            self.hparams["class_weight"] = self.imbalance.class_weight  # JSON needs string keys.

    @property
    def uses_machine(self) -> bool:
        return super().uses_machine and self.heads == "auto" and self.blocks != "none"

    def check_data(self) -> None:
        super().check_data()
        if self.data.target is None:
            raise InputError("A classifier needs labels. Name their column in `label`.")
        classes, n_rows = self.data.classes.classes, len(self.data.rows)
        require(
            len(classes) > 1,
            f"A classifier needs two classes or more, but the label has {len(classes)} "
            f"class{'es' * (not classes)}.",
        )
        require(
            len(classes) <= max(20, n_rows / 2),
            f"The label has {len(classes):,} different values in {n_rows:,} rows, like a "
            f"measurement or an id. A classifier needs classes. {_FOR_NUMBERS}",
        )
        require(
            len(classes) <= MAX_CLASSES,
            f"The label has {len(classes):,} different values, such as {listing(classes[:3])}, "
            f"and {MAX_CLASSES:,} classes is the limit. {_FOR_NUMBERS}",
        )
        warn_of_numeric_classes(classes)
        learnt = self.data.rows.labels[self.data.labelled(self.data.split.train)].unique().tolist()
        if self.data.provenance["time"] and len(learnt) < len(classes):
            unseen = listing(name for own, name in enumerate(classes) if own not in learnt)
            message = f"By `time`, no row of the class {unseen} is early enough to train on."
            require(len(learnt) > 1, f"{message} A classifier needs two classes.")
            warn(message)
        views = [view.name for view in self.data.schema.views]
        require(
            self.head_shares is None or set(self.head_shares) == set(views),
            f"`head_shares` needs a share for each view: {listing(views)}.",
        )
        require(
            self.data.rows.weights is None or len(class_totals(self.data).nonzero()[0]) > 1,
            "`sample_weight` leaves fewer than two classes with a weight above zero.",
        )
        self.imbalance.untuned_rule(self.data)  # Called so that its errors come before training.

    def objective(self, batch: Batch, phases: list[list[Phases]]) -> dict[str, Tensor]:
        lambdas = self.pair_weights()
        if self.has_neighbourhoods:  # Our block loss comes with its own weight for the likelihood.
            codes = torch.stack([layers[-1].hidden for layers in phases])
            consistency = pcrbm.consistency_terms(codes, batch.present, lambdas, self.track)
            return super().objective(batch, phases) | consistency
        eta = self.divergence_weight(phases[0][0])
        return pcrbm.first_stage(phases, batch.present, eta=eta, lambdas=lambdas, track=self.track)

    def neighbour_terms(self, batch: Batch, activations: Activations) -> dict[str, Tensor]:
        """Add self-training: a batch's activations learn each block's mean class probabilities."""
        assert activations.label is not None
        assert self.machine.label is not None
        log_chances = activations.label.categories.mT
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            everyone = log_chances.new_ones(len(batch.blocks), 1)
            members = block_members(batch.blocks, batch.n_blocks, everyone)
            chances = members.T @ log_chances.exp().mean(0)
            # Correct for the class frequencies, or the commonest class would take every block.
            chances = chances / chances.mean(0) * self.machine.label.cells.centre
            target = F.normalize(chances.square(), p=1)[batch.blocks]
        loss = self.track("self_training_loss", -(target * log_chances).sum(2).mean())
        # The weight grows from zero, since the first guesses are poor.
        ramp = min(1, 2 * self.fit_epoch / self.epochs)
        weight = self.unlabelled_share * ramp * self.label_weight
        return super().neighbour_terms(batch, activations) | {"self_training_loss": weight * loss}

    def readout_rows(self) -> np.ndarray:
        return self._labelled_sample(self.data.split.train)

    def fit_readout(self, activations: Activations, labels: Tensor | None) -> Readout:
        data, classes = self.data, self.data.classes.classes
        if self.encoder.model.label is not None:
            return self._label_readout()
        assert labels is not None
        rows = self._labelled_sample(data.split.val)
        shares = self.head_shares and [self.head_shares[name] for name in self.encoder.views]
        return pcrbm.second_stage(
            activations,
            labels,
            classes,
            validation=(self.readout_inputs(rows), data.rows.labels[rows].to(self.device)),
            shares=shares or None,
            weights=data.rows.weights_of(self.readout_rows()),
            validation_weights=data.rows.weights_of(rows),
            groups=torch.from_numpy(data.groups.numbers[self.readout_rows()]),
            steps=self.head_steps or 20,
            seed=self.seed,
        )

    def calibrate(self) -> None:
        if (readout := self.encoder.readout) is not None:
            readout.decision_rule = self.imbalance.rule(self.data, self._held_out(readout))

    def answers(self, rows: np.ndarray) -> ClassAnswers:
        return self._answers(self.probabilities(rows), self.data.rows.labels[rows])

    def summarize(self) -> FitResult:
        result, readout = super().summarize(), self.encoder.readout
        if readout is None or readout.held_out is None:
            return result
        probabilities, labels = readout.held_out
        inner = self._answers(readout.decision_rule.reweigh(probabilities), labels).scores()
        return replace(result, scores=result.scores | {f"cv_{k}": v for k, v in inner.items()})

    def _answers(self, probabilities: Tensor, labels: Tensor) -> ClassAnswers:
        assert self.encoder.readout is not None
        rule, chances = self.encoder.readout.decision_rule, probabilities.cpu().numpy()
        return ClassAnswers(chances, rule.choose(chances), labels.cpu().numpy(), rule.positive)

    @torch.no_grad()
    def _label_readout(self) -> LabelReadout:
        """The read-out, with each held-out row's probabilities from the member that held it out."""
        readout, rows = LabelReadout(self.data.classes.classes), self.held_out_rows()
        if len(rows):
            parts = []
            for batch in self.held_out_batches():
                label = self(batch).label
                assert label is not None
                own = label.categories[batch.folds, :, torch.arange(len(batch.labels))]
                parts.append(own.double().softmax(1).cpu())
            readout.held_out = torch.cat(parts), self.data.rows.labels[rows]
            readout.held_out_weights = self.data.rows.weights_of(rows)
        return readout

    def _held_out(self, readout: Readout) -> Iterator[HeldOut]:
        """Rows to tune a threshold on: those held out within the fit, then the validation rows."""
        if readout.held_out is not None:
            probabilities, labels = readout.held_out
            yield HeldOut(probabilities.detach().cpu(), labels.cpu(), readout.held_out_weights)
        if len(rows := self._labelled_sample(self.data.split.val)):
            scaled = self.data.rows
            yield HeldOut(self.probabilities(rows), scaled.labels[rows], scaled.weights_of(rows))

    def _labelled_sample(self, rows: np.ndarray) -> np.ndarray:
        """The rows that have a label, or a sample of them if they are too many for a read-out."""
        first_dense = 1 if self.data.rows.is_sparse else 0
        width = sum(sum(widths[first_dense:]) for widths in self.encoder.model.widths)
        limit = min(_MAX_ROWS, _MAX_VALUES // width)
        return subsample(self.data.labelled(self.data.counted(rows)), limit, self.seed)


@with_inherited_args
class PCRBM(ExpPCRBM):
    """Classifies as the paper's first model does: one RBM for each view, with Bernoulli units."""

    def __init__(
        self,
        *,
        hidden_sizes: Sequence[Width] = (100,),
        visible_units: str = "bernoulli",
        consistency: float = 8.0,
        blocks: str = "none",
        heads: Heads = "views",
        head_steps: int = 40,
        eta: float = 1.0,
        epochs: int = 50,
        learning_rate: float = 0.003,
        schedule: Spec = "constant",
        sampling: Sampling = "all",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            hidden_sizes=hidden_sizes,
            visible_units=visible_units,
            consistency=consistency,
            blocks=blocks,
            heads=heads,
            head_steps=head_steps,
            eta=eta,
            epochs=epochs,
            learning_rate=learning_rate,
            schedule=schedule,
            sampling=sampling,
            **kwargs,
        )
