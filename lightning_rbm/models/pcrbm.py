"""The multi-view classifiers of Ding, Zhang and Zhang: PCRBM and Exp-PCRBM."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

import numpy as np
import torch

from lightning_rbm.core.contrastive import Contrast
from lightning_rbm.core.penalties import posterior_consistency
from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.labels import UNLABELLED
from lightning_rbm.encoder.encoder import Width
from lightning_rbm.encoder.readouts import Readout
from lightning_rbm.errors import InputError, listing, require, require_at_least, require_choice
from lightning_rbm.evaluation.metrics import Scores, classification_scores
from lightning_rbm.models.base import Penalty, RBMModule
from lightning_rbm.models.heads import Labelled, fit_view_heads
from lightning_rbm.models.lifecycle import Part

Blocks = Literal["neighbours", "none"]


class ExpPCRBM(RBMModule):
    """An RBM for each view, trained without labels to agree with the others; then softmax heads.

    Args:
        consistency: The paper's lambda.
        blocks: Neighbourhood blocks across the views, or none as in the paper.
        head_steps: The most L-BFGS steps for the heads.
    """

    supervised = True

    def __init__(
        self,
        *,
        consistency: float = 2.0,
        blocks: Blocks = "none",
        head_steps: int = 200,
        hidden_sizes: Sequence[Width] = (100,),
        eta: float = 1.0,
        epochs: int = 50,
        learning_rate: float = 0.003,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            hidden_sizes=hidden_sizes, eta=eta, epochs=epochs, learning_rate=learning_rate, **kwargs
        )
        require_choice("--model.blocks", blocks, get_args(Blocks))
        require_at_least(0, consistency=consistency)
        require_at_least(1, head_steps=head_steps)
        self.consistency = consistency
        self.blocks = blocks
        self.head_steps = head_steps

    def penalties(self, batch: Batch, contrasts: list[list[Contrast]]) -> Iterator[Penalty]:
        yield from super().penalties(batch, contrasts)
        if len(contrasts) > 1:
            codes = torch.stack([layers[-1].hidden for layers in contrasts])
            pairs = posterior_consistency(codes, batch.present).triu(1)
            yield Penalty("inconsistency", self.consistency, -pairs.sum())

    def check_data(self) -> None:
        labels = self.data.source.labels
        if labels is None:
            raise InputError("A classifier needs labels. Name their column in --data.label.")
        require(
            len(labels.classes) > 1,
            f"A classifier needs two classes or more, but the label has {len(labels.classes)}"
            f"{': ' * len(labels.classes)}{listing(labels.classes)}.",
        )

    def fit_readout(self) -> Readout:
        assert self.data.source.labels is not None
        train, val = (self._labelled(rows) for rows in self.data.split[:2])
        return fit_view_heads(train, val, self.data.source.labels.classes, self.head_steps)

    def final_scores(self) -> Scores:
        split = self.data.split
        scores = self.score("test") if len(split.test) else {}
        return scores | (self.score("val") if len(split.val) else {})

    @torch.no_grad()
    def score(self, part: Part) -> Scores:
        rows = self._with_labels(getattr(self.data.split, part))
        require(
            len(rows) > 0,
            f"There are no rows to score: the fit had --data.{part}_fraction 0, or --data.label "
            "names no labels. Score other labelled rows with --data.path.",
        )
        assert self.encoder.readout is not None
        probabilities = torch.cat([self.encoder.readout(a) for a in self.activities(rows)])
        scores = classification_scores(
            probabilities.cpu().numpy(), self.data.rows.labels[rows].numpy()
        )
        return {("val_" if part == "val" else "") + name: value for name, value in scores.items()}

    def _with_labels(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.data.rows.labels[rows].numpy() != UNLABELLED]

    def _labelled(self, rows: np.ndarray) -> Labelled:
        rows = self._with_labels(rows)
        codes = torch.cat([activity.view_codes.cpu() for activity in self.activities(rows)], 1)
        return Labelled(codes, self.data.rows.present[:, rows], self.data.rows.labels[rows])


class PCRBM(ExpPCRBM):
    """The paper's first model: Bernoulli units throughout."""

    def __init__(self, *, visible_units: str = "bernoulli", **kwargs: Any) -> None:
        super().__init__(visible_units=visible_units, **kwargs)
