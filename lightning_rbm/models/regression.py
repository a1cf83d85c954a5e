"""`RegressionRBM`: the machine with a numeric label, and its calibrated intervals."""

from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from lightning_rbm.data.dataset import Batch
from lightning_rbm.errors import InputError, require, warn
from lightning_rbm.inference.intervals import HIDDEN_SHARES, Intervals
from lightning_rbm.io.matrices import concatenated
from lightning_rbm.models.arguments import with_inherited_args
from lightning_rbm.models.supervised import SupervisedModule
from lightning_rbm.nn.pseudolikelihood import hidden_at_random
from lightning_rbm.reporting.assessment import NumberAnswers
from lightning_rbm.training.result import FitResult

# A label may be mistyped if its error is this many times as large as all but a few others, and
# larger than the labels' standard deviation.
_SUSPECT_RATIO, _MAX_SUSPECTS, _LEAST_COMPARED = 5, 3, 20
# A slip of the sign or the decimal point gives an extreme label, so only so many at each end count.
_EXTREME_LABELS = 1000


@with_inherited_args
class RegressionRBM(SupervisedModule):
    """Predicts a number, with an interval, from a model of the whole table.

    Unlabelled rows help it to model the other columns. The defaults are the recipe `regress`.
    """

    numeric_label = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.require_machine()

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
        require(
            len(np.unique(data.groups.numbers[rows])) > 1,
            "A regression needs two groups or more among its training rows, to fit its intervals.",
        )

    def calibrate(self) -> None:
        """Fit the intervals to the errors of the members that held each row out."""
        generator, ratios, missing = Generator(self.device).manual_seed(self.seed), [], []
        for share in HIDDEN_SHARES:
            parts = [self._errors(batch, share, generator) for batch in self.held_out_batches()]
            errors, gaps = torch.cat(parts, 1)
            ratios.append(errors)
            missing.append(gaps.mean())
        labels = self.data.rows.labels[self.data.counted(self.data.labelled(self.data.split.train))]
        self.encoder.intervals = Intervals.fit(torch.stack(ratios), torch.stack(missing), labels)

    def summarize(self) -> FitResult:
        self._warn_of_mistyped_labels()  # Not as a caveat, since the model card stores those.
        return super().summarize()

    @torch.no_grad()
    def estimates(self, rows: np.ndarray) -> Tensor:
        """The prediction and its 90% interval for these `rows` of `self.data`, as (rows, 3)."""
        chunks = map(self._read, self.data.rows.batches(rows))
        return concatenated((self.encoder.estimates(chunk).cpu() for chunk in chunks), torch.cat)

    def answers(self, rows: np.ndarray) -> NumberAnswers:
        estimates = self.estimates(rows).numpy()
        return NumberAnswers(estimates[:, 0], estimates[:, 1:], self.data.rows.labels[rows].numpy())

    def _errors(self, batch: Batch, share: float, generator: Generator) -> Tensor:
        """Hide a share of the cells, and return each row's standardised error and missing share."""
        visible = self.visible(batch)
        masks = hidden_at_random(self.machine, torch.full((len(batch.labels), 1), share), generator)
        activations = self.machine(visible := visible.without(masks))
        rows = torch.arange(len(batch.labels))
        means, spreads = (
            own[batch.folds, rows] for own in self.model.estimates_by_member(activations)
        )
        gaps = 1 - visible.mask.double().mean(1).expand_as(means)
        return torch.stack([(means - batch.labels).abs() / spreads.clamp(min=1e-300), gaps])

    def _warn_of_mistyped_labels(self) -> None:
        rows, labels = self.data.labelled(self.data.usable_rows), self.data.rows.labels.numpy()
        # If most labels are equal, all the others would look mistyped.
        if np.count_nonzero(labels[rows] != np.median(labels[rows])) < _LEAST_COMPARED:
            return
        rows = rows[labels[rows].argsort(kind="stable")]
        rows = np.union1d(rows[:_EXTREME_LABELS], rows[-_EXTREME_LABELS:])
        errors = abs(labels[rows] - self.estimates(rows)[:, 0].numpy())
        largest, deviation = np.sort(errors)[::-1], labels[rows].std()
        for count in range(_MAX_SUSPECTS, 0, -1):
            if largest[count - 1] > max(_SUSPECT_RATIO * largest[count], deviation):
                suspects = rows[errors > largest[count]]
                named = ", ".join(f"{labels[row]:,.10g} in row {row + 1:,}" for row in suspects)
                warn(f"A label is far from its prediction: {named}. Correct it if it is mistyped.")
                return
