"""The multi-view classifiers of Ding, Zhang and Zhang: PCRBM and Exp-PCRBM."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from lightning_rbm.core.conditionals import Sampling
from lightning_rbm.core.penalties import posterior_consistency
from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.labels import UNLABELLED
from lightning_rbm.encoder.activity import Activity
from lightning_rbm.encoder.network import Width
from lightning_rbm.encoder.readouts import Readout
from lightning_rbm.errors import InputError, listing, number, require, require_choice, whole_number
from lightning_rbm.evaluation.metrics import Scores, classification_scores
from lightning_rbm.models.base import Contrasts, Curves, RBMModule, Schedule
from lightning_rbm.models.fitting import Labelled
from lightning_rbm.models.lifecycle import Part
from lightning_rbm.models.mixed_heads import fit_mixed_heads
from lightning_rbm.models.view_heads import fit_view_heads

Blocks = Literal["neighbours", "none"]
Heads = Literal["mixture", "linear", "kernel", "code", "views"]

MAX_CLASSES = 1000

# The heads learn from no more labelled rows, and no more values, than this.
_HEAD_ROWS = 50_000
_HEAD_VALUES = 2**26


class ExpPCRBM(RBMModule):
    """RBMs for each view, trained without labels to agree with each other; then heads.

    The defaults are the `classify` recipe.

    Args:
        consistency: The paper's lambda, the weight of posterior consistency between two views.
        pair_consistency: Other weights for some pairs, as in {first: {second: 8}}.
        blocks: Neighbourhood blocks across the views, or none as in the paper.
        heads: The paper's head for each view (views), one joint head (linear, kernel or code), or
            a mixture of those.
        head_shares: The paper's a_k for each view, with heads: views. By default they are fitted
            on the validation rows.
        head_steps: The most L-BFGS steps for a head.
    """

    supervised = True

    def __init__(
        self,
        *,
        consistency: float = 0.0,
        pair_consistency: dict[str, dict[str, float]] | None = None,
        blocks: Blocks = "neighbours",
        heads: Heads = "mixture",
        head_shares: dict[str, float] | None = None,
        head_steps: int = 20,
        epochs: int = 8,
        steps_per_epoch: int | None = 50,
        eta: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(epochs=epochs, steps_per_epoch=steps_per_epoch, eta=eta, **kwargs)
        require_choice("--model.blocks", blocks, get_args(Blocks))
        require_choice("--model.heads", heads, get_args(Heads))
        self.pair_consistency = {
            (view, other): number("--model.pair_consistency", weight)
            for view, others in (pair_consistency or {}).items()
            for other, weight in others.items()
        }
        if head_shares is not None:
            require(heads == "views", "--model.head_shares needs --model.heads views.")
            head_shares = {v: number("--model.head_shares", s) for v, s in head_shares.items()}
            require(any(head_shares.values()), "--model.head_shares cannot all be 0.")
        self.consistency = number("--model.consistency", consistency)
        self.blocks = blocks
        self.heads = heads
        self.head_shares = head_shares
        self.head_steps = whole_number("--model.head_steps", head_steps)
        self._cross_validated: Scores = {}

    def check_data(self) -> None:
        super().check_data()
        labels = self.data.source.labels
        if labels is None:
            raise InputError("A classifier needs labels. Name their column in --data.label.")
        require(
            len(labels.classes) > 1,
            f"A classifier needs two classes or more, but the label has {len(labels.classes)} "
            f"class{'es' * (not labels.classes)}.",
        )
        if len(labels.classes) > max(20, len(labels.codes) / 2):
            raise InputError(
                f"The label has {len(labels.classes):,} different values in {len(labels.codes):,} "
                "rows, like a measurement or an id. A classifier needs classes."
            )
        if len(labels.classes) > MAX_CLASSES:
            raise InputError(
                f"The label has {len(labels.classes):,} different values, such as "
                f"{listing(labels.classes[:3])}, and {MAX_CLASSES:,} classes is the limit."
            )
        require(
            self.heads != "kernel" or not self.data.rows.is_sparse,
            "--model.heads kernel would store rows of this sparse table as dense. Use another.",
        )
        views = [view.name for view in self.data.schema.views]
        for view in (view for pair in self.pair_consistency for view in pair):
            require_choice("A view in --model.pair_consistency", view, views)
        require(
            self.head_shares is None or set(self.head_shares) == set(views),
            f"--model.head_shares needs a share for each view: {listing(views)}.",
        )

    def on_train_start(self) -> None:
        super().on_train_start()
        position = {view: index for index, view in enumerate(self.encoder.views)}
        weights = torch.full((len(position), len(position)), self.consistency)
        for pair, weight in self.pair_consistency.items():
            first, second = sorted(position[view] for view in pair)
            weights[first, second] = weight
        weights = weights.triu(1)
        self._pair_weights = weights.to(next(self.parameters())) if weights.any() else None

    def penalise(self, batch: Batch, contrasts: Contrasts) -> Curves:
        curves = super().penalise(batch, contrasts)
        if (weights := self._pair_weights) is None:
            return curves
        tops = [layers[-1].data for layers in contrasts]
        codes = torch.stack([top.codes for top in tops])
        consistency = posterior_consistency(codes, batch.present, weights)
        for top, slope in zip(tops, consistency.slope, strict=True):
            top.add_slope(slope, -1)
        return curves | {"inconsistency": -consistency.value / weights.sum()}

    def fit_readout(self) -> Readout:
        assert self.data.source.labels is not None
        classes, split = self.data.source.labels.classes, self.data.split
        train = self._labelled(split.train)
        heads: Readout
        if self.heads == "views":
            val = self._labelled(split.val)
            heads, held_out = fit_view_heads(train, val, classes, self._shares(), self.head_steps)
        else:
            names = self._joint_heads()
            scale = self._unit_scale()
            heads, held_out = fit_mixed_heads(train, names, classes, scale, self.head_steps)
        self._cross_validated = {}
        if held_out is not None:
            self._cross_validated = _scores("cv_", held_out, train.labels[: len(held_out)])
        return heads

    def final_scores(self) -> Scores:
        split = self.data.split
        scores = self.score("test") if len(split.test) else {}
        return scores | (self.score("val") if len(split.val) else {}) | self._cross_validated

    def score(self, part: Part) -> Scores:
        rows = self._with_labels(getattr(self.data.split, part))
        require(
            len(rows) > 0,
            f"There are no rows to score: the fit had --data.{part}_fraction 0, or --data.label "
            "names no labels. Score other labelled rows with --data.path.",
        )
        return _scores(
            "val_" * (part == "val"), self.probabilities(rows), self.data.rows.labels[rows]
        )

    def _with_labels(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.data.rows.labels.numpy()[rows] != UNLABELLED]

    def _joint_heads(self) -> list[str]:
        if self.heads != "mixture":
            return [self.heads]
        if self.data.rows.is_sparse:
            return ["linear", "code"]
        # The code is where unlabelled rows have their say; without any it adds nothing.
        rows = self.data.split.train
        return ["linear", "kernel", *["code"] * (len(self._with_labels(rows)) < len(rows))]

    @torch.no_grad()
    def _labelled(self, rows: np.ndarray) -> Labelled:
        row_set = self.data.rows
        width = sum(sum(widths[row_set.is_sparse :]) for widths in self.encoder.widths)
        rows = np.random.default_rng(self.seed).permutation(self._with_labels(rows))
        rows = rows[: min(_HEAD_ROWS, _HEAD_VALUES // width)]
        pieces = map(self.encoder.completed, self.activities(rows))
        return Labelled(
            Activity.joined(pieces, visible=not row_set.is_sparse),
            row_set.labels[rows].to(self.device),
            row_set.as_sparse(rows) if row_set.is_sparse else None,
        )

    def _shares(self) -> Tensor | None:
        if self.head_shares is None:
            return None
        shares = [self.head_shares[view] for view in self.encoder.views]
        return torch.tensor(shares, device=self.device) / sum(shares)

    def _unit_scale(self) -> Tensor:
        """A flag reads as -1 or 1, which is the spread of a standardised number."""
        weights = [2 * w or 1 for view in self.data.schema.views for w in view.flag_weights()]
        return torch.tensor(weights, device=self.device)


class PCRBM(ExpPCRBM):
    """The paper's first model: one layer for each view, with Bernoulli units throughout."""

    def __init__(
        self,
        *,
        hidden_sizes: Sequence[Width] = (100,),
        visible_units: str = "bernoulli",
        consistency: float = 8.0,
        blocks: Blocks = "none",
        heads: Heads = "views",
        head_steps: int = 40,
        eta: float = 1.0,
        epochs: int = 50,
        learning_rate: float = 0.003,
        schedule: Schedule = "constant",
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


def _scores(prefix: str, probabilities: Tensor, labels: Tensor) -> Scores:
    scores = classification_scores(probabilities.cpu().numpy(), labels.cpu().numpy())
    return {prefix + name: value for name, value in scores.items()}
