"""`RegressionRBM`: a density with a numeric label as one more visible unit."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rbm.data.prepared import Part, subsample
from lightning_rbm.errors import InputError, number, require, warn, whole_number
from lightning_rbm.io.matrices import concatenated
from lightning_rbm.models.arguments import with_inherited_args
from lightning_rbm.models.density import DensityRBM
from lightning_rbm.reporting.metrics import Scores, regression_scores
from lightning_rbm.training.likelihood import sample_size
from lightning_rbm.training.result import FitResult


@with_inherited_args
class RegressionRBM(DensityRBM):
    """Predicts a number, with an interval, from a model of the whole table.

    Rows without a label train the model of the other columns. The defaults are `regress`.

    Args:
        density_weight: The weight of the other columns' mean log-likelihood, beside the label's.
    """

    supervised = True
    numeric_label = True

    def __init__(
        self,
        *,
        density_weight: float = 0.03,
        hidden_size: int = 4,
        components: int = 16,
        members: int = 8,
        **kwargs: Any,
    ) -> None:
        components = whole_number("components", components)
        super().__init__(hidden_size=hidden_size, components=components, members=members, **kwargs)
        self.density_shape = replace(self.density_shape, label="number")
        self.density_weight = number("density_weight", density_weight)

    def check_data(self) -> None:
        super().check_data()
        data = self.data
        if data.source.labels is None:
            raise InputError("A regression needs labels. Name their column in `label`.")
        rows = data.counted(data.labelled(data.split.train))
        require(
            len(data.rows.labels[rows].unique()) > 1,
            "A regression needs two different labels or more among its training rows.",
        )
        batch = data.rows.batch(torch.from_numpy(subsample(rows, sample_size(data), self.seed)))
        cells = torch.column_stack([batch.joined()[0], batch.labels])
        if len(cells.unique(dim=0)) < len(cells) / 2:
            warn(
                "Most training rows repeat others, label and all. If they are copies, remove them: "
                "held-out rows are then not new, so the scores are too good and the intervals too "
                "narrow."
            )

    @torch.no_grad()
    def estimates(self, rows: np.ndarray) -> Tensor:
        """The prediction and its 90% interval for these `rows` of `self.data`, as (rows, 3)."""
        chunks = map(self._read, self.data.rows.batches(rows))
        return concatenated((self.encoder.estimates(*chunk).cpu() for chunk in chunks), torch.cat)

    def score(self, part: Part) -> Scores:
        rows = self.data.rows_to_score(part)
        scores = regression_scores(
            self.estimates(rows).numpy(), self.data.rows.labels[rows].numpy()
        )
        return {"val_" * (part == "val") + name: value for name, value in scores.items()}

    def summarize(self) -> FitResult:
        scores = self.score("test") if len(self.data.split.test) else {}
        scores |= self.score("val") if len(self.data.split.val) else {}
        return FitResult(self.encoder, scores)
