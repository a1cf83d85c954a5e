"""The classifiers: ExpPCRBM and PCRBM."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.prepared import Part, subsample
from lightning_rbm.density.model import Density, Shape
from lightning_rbm.encoder.network import Width
from lightning_rbm.errors import InputError, listing, number, require, require_choice, whole_number
from lightning_rbm.models.arguments import with_inherited_args
from lightning_rbm.models.imbalance import ClassWeight, HeldOut, Imbalance, class_totals
from lightning_rbm.models.papers import pcrbm
from lightning_rbm.nn.activations import Activations
from lightning_rbm.nn.contrastive import Phases
from lightning_rbm.nn.rbm import Sampling
from lightning_rbm.readouts.base import Readout
from lightning_rbm.readouts.heads import MixedHeads, max_head_rows, mixing_shares
from lightning_rbm.reporting import metrics
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.schema.targets import warn_of_numeric_classes
from lightning_rbm.training.calibration import held_out_outputs
from lightning_rbm.training.module import RBMModule
from lightning_rbm.training.optimization import Spec
from lightning_rbm.training.result import FitResult

ClassifierBlocks = Literal["neighbours", "none"]
Heads = Literal["mixture", "linear", "kernel", "code", "views"]

MAX_CLASSES = 1000
_FOR_NUMBERS = "To predict a number, use the recipe regress."


@with_inherited_args
class ExpPCRBM(RBMModule):
    """Classifies rows with RBMs for each view, trained without labels to agree, and then heads.

    The defaults are the recipe `classify`, which is our extension of the Exp-PCRBM of Ding, Zhang
    and Zhang. A block loss takes the place of the paper's consistency, which is turned off, and the
    heads read all views together. The published model is the recipe `pcrbm-paper`:

        ExpPCRBM(hidden_sizes=[100], blocks="none", heads="views", eta=1.0, consistency=8.0,
                 epochs=50, head_steps=40, learning_rate=0.003, schedule="constant",
                 sampling="all")

    Its objectives are in `lightning_rbm.models.papers.pcrbm`.

    Args:
        consistency: The paper's lambda, the weight of posterior consistency between two views.
        pair_consistency: Other weights for some pairs of views, as in {first: {second: 8}}.
        blocks: neighbours for neighbourhood blocks across the views, or none as in the paper.
        heads: The paper's head for each view (views), one joint head (linear, kernel or code), or
            a mixture of the joint heads.
        head_shares: The paper's a_k, each view's weight, with heads: views. By default they are
            fitted on the validation rows.
        head_steps: The most L-BFGS steps for a head.
        density_weight: In the density, the weight of the other columns' mean log-likelihood, beside
            the label's. With heads: mixture, the label is one more of its visible units.
        class_weight: balanced, or a weight for some classes, as in {fraud: 10}. Each class's
            probability is multiplied by its weight.
        threshold: With two classes, the probability from which the positive one is predicted, or
            the score to tune that for: f1, macro_f1, balanced_accuracy or accuracy.
        positive_class: The class that threshold and average_precision are about. By default it is
            the rarer of the two.
    """

    supervised = True
    takes_sample_weight = True
    density_pace = 1.5

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # The heads are what uses the weights, so a model with another read-out must say if it does.
        if "fit_readout" in vars(cls) and "takes_sample_weight" not in vars(cls):
            cls.takes_sample_weight = False

    def __init__(
        self,
        *,
        consistency: float = 0.0,
        pair_consistency: dict[str, dict[str, float]] | None = None,
        blocks: ClassifierBlocks = "neighbours",
        heads: Heads = "mixture",
        head_shares: dict[str, float] | None = None,
        head_steps: int = 20,
        density_weight: float = 0.1,
        class_weight: ClassWeight = None,
        threshold: float | str | None = None,
        positive_class: str | bool | int | float | None = None,
        epochs: int = 8,
        steps_per_epoch: int | None = 50,
        eta: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(epochs=epochs, steps_per_epoch=steps_per_epoch, eta=eta, **kwargs)
        require_choice("`blocks`", blocks, get_args(ClassifierBlocks))
        require_choice("`heads`", heads, get_args(Heads))
        if head_shares is not None:
            require(heads == "views", "`head_shares` needs `heads='views'`.")
            head_shares = {view: number("head_shares", s) for view, s in head_shares.items()}
            require(any(head_shares.values()), "`head_shares` cannot all be 0.")
        self.consistency = number("consistency", consistency)
        self.pair_consistency = {
            (view, other): number("pair_consistency", weight)
            for view, others in (pair_consistency or {}).items()
            for other, weight in others.items()
        }
        if blocks == "none" and (self.consistency or self.pair_consistency):
            self.collapse_advice = pcrbm.COLLAPSE_ADVICE
        self.blocks, self.heads, self.head_shares = blocks, heads, head_shares
        self.head_steps = whole_number("head_steps", head_steps)
        self.density_weight = number("density_weight", density_weight)
        self.imbalance = Imbalance(class_weight, threshold, positive_class)
        if class_weight is not None:
            self.hparams["class_weight"] = self.imbalance.class_weight  # With keys that JSON takes.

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
        require(
            self.heads != "kernel" or not self.data.rows.is_sparse,
            "`heads='kernel'` would store rows of this sparse table as dense. Use another.",
        )
        views = [view.name for view in self.data.schema.views]
        for view in (view for pair in self.pair_consistency for view in pair):
            require_choice("A view in `pair_consistency`", view, views)
        require(
            self.head_shares is None or set(self.head_shares) == set(views),
            f"`head_shares` needs a share for each view: {listing(views)}.",
        )
        require(
            self.data.rows.weights is None or len(class_totals(self.data).nonzero()[0]) > 1,
            "`sample_weight` leaves fewer than two classes with a weight above zero.",
        )
        self.imbalance.untuned_rule(self.data)  # For its errors, which should precede training.

    def objective(self, batch: Batch, phases: list[list[Phases]]) -> dict[str, Tensor]:
        published = pcrbm.first_stage(
            phases, batch.present, eta=self.eta, lambdas=self._pair_weights(), track=self.track
        )
        # Our block loss comes with its own weight for the likelihood.
        return published if self.blocks == "none" else published | super().objective(batch, phases)

    def readout_rows(self) -> np.ndarray:
        return self._head_rows(self.data.split.train)

    def fit_readout(self, activations: Activations, labels: Tensor | None) -> Readout:
        data = self.data
        assert labels is not None
        classes, options = data.classes.classes, {"steps": self.head_steps, "seed": self.seed}
        weights = data.rows.weights_of(self.readout_rows())
        if self.heads == "views":
            rows = self._head_rows(data.split.val)
            validation = self._readout_inputs(rows), data.rows.labels[rows].to(self.device)
            shares = self.head_shares and [self.head_shares[name] for name in self.encoder.views]
            return pcrbm.second_stage(
                activations,
                labels,
                classes,
                validation=validation,
                shares=shares or None,
                weights=weights,
                validation_weights=data.rows.weights_of(rows),
                **options,
            )
        # A binary unit reads as -1 or 1, which is the spread of a standardised number.
        scale = [2 * weight or 1 for view in data.schema.views for weight in view.flag_weights()]
        return MixedHeads.fit(
            activations,
            labels,
            classes,
            heads=self.heads,
            weights=weights,
            semi_supervised=len(data.labelled(data.split.train)) < len(data.split.train),
            unit_scale=torch.tensor(scale),
            sparse=data.rows.as_sparse(self.readout_rows()) if data.rows.is_sparse else None,
            **options,
        )

    def fit_density(self) -> None:
        if self.heads == "mixture":
            self.density_shape = Shape(3, 8, 32, "class", len(self.data.classes.classes))
        super().fit_density()

    def adjust_readout(self, readout: Readout) -> None:
        if (density := self.encoder.density) is not None and density.label is not None:
            self._share_with_label_unit(readout, density)
        readout.decision_rule = self.imbalance.rule(self.data, self._held_out(readout))

    def score(self, part: Part) -> Scores:
        rows = self.data.rows_to_score(part)
        prefix = "val_" if part == "val" else ""
        return self._scores(prefix, self.probabilities(rows), self.data.rows.labels[rows])

    def summarize(self) -> FitResult:
        split, readout = self.data.split, self.encoder.readout
        scores = self.score("test") if len(split.test) else {}
        scores |= self.score("val") if len(split.val) else {}
        if readout is not None and readout.held_out is not None:
            probabilities, labels = readout.held_out
            scores |= self._scores("cv_", readout.decision_rule.reweigh(probabilities), labels)
        return replace(super().summarize(), scores=scores)

    def _scores(self, prefix: str, probabilities: Tensor, labels: Tensor) -> Scores:
        assert self.encoder.readout is not None
        rule, chances = self.encoder.readout.decision_rule, probabilities.cpu().numpy()
        scores = metrics.classification_scores(
            chances, labels.cpu().numpy(), rule.choose(chances), rule.positive
        )
        return {prefix + name: value for name, value in scores.items()}

    def _share_with_label_unit(self, readout: Readout, density: Density) -> None:
        """Weigh the label unit against the heads, on rows that neither has trained on."""
        if readout.held_out is None or readout.held_out_rows is None:
            density.label_share.zero_()
            return
        rows = self.readout_rows()[readout.held_out_rows.numpy()]
        of_heads, labels = readout.held_out
        of_unit = held_out_outputs(density, self.likelihood(density), rows).to(of_heads)
        both = torch.stack([of_heads, of_unit.where(of_unit.isfinite(), of_heads)])
        weights = self.data.rows.weights_of(rows)
        target = F.one_hot(labels, of_heads.shape[1]) * (1 if weights is None else weights[:, None])
        shares = mixing_shares(both, target.to(both))
        density.label_share.copy_(shares[1])
        readout.held_out = torch.einsum("m,mrc->rc", shares, both), labels

    def _held_out(self, readout: Readout) -> Iterator[HeldOut]:
        """What may tune a threshold: the cross-validation, or else the validation rows."""
        if readout.held_out is not None:
            probabilities, labels = readout.held_out
            yield HeldOut(probabilities.detach().cpu(), labels.cpu(), readout.held_out_weights)
        if len(rows := self._head_rows(self.data.split.val)):
            scaled = self.data.rows
            yield HeldOut(self.probabilities(rows), scaled.labels[rows], scaled.weights_of(rows))

    def _head_rows(self, rows: np.ndarray) -> np.ndarray:
        """The labelled ones among the rows, or as many as the heads can hold."""
        rows = self.data.counted(rows)
        first_dense = 1 if self.data.rows.is_sparse else 0
        width = sum(sum(widths[first_dense:]) for widths in self.encoder.widths)
        return subsample(self.data.labelled(rows), max_head_rows(width), self.seed)

    def _pair_weights(self) -> Tensor:
        position = {view: index for index, view in enumerate(self.encoder.views)}
        weights = torch.full((len(position), len(position)), self.consistency)
        for pair, weight in self.pair_consistency.items():
            first, second = sorted(position[view] for view in pair)
            weights[first, second] = weight
        return weights.triu(1)


@with_inherited_args
class PCRBM(ExpPCRBM):
    """Classifies as the paper's first model does: one RBM for each view, with Bernoulli units."""

    def __init__(
        self,
        *,
        hidden_sizes: Sequence[Width] = (100,),
        visible_units: str = "bernoulli",
        consistency: float = 8.0,
        blocks: ClassifierBlocks = "none",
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
