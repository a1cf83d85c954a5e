"""Prediction intervals for a number, calibrated on held-out rows (conformal prediction)."""

from typing import Self

import torch
from torch import Tensor

from lightning_rbm.errors import require
from lightning_rbm.nn.constants import Constants

COVERAGE = 0.9
ESTIMATES = ("prediction", "lower", "upper")
# The held-out rows are predicted again with these shares of their cells hidden.
HIDDEN_SHARES = (0.0, 0.2, 0.5, 0.9)

_LEVELS = 1000
# A nearly certain label has tiny ratios, which vary by orders of magnitude between the members.
_LEAST_RATIO = 0.1


class Intervals(Constants):
    """Quantiles of held-out errors divided by their predicted size, by share of missing values.

    Attributes:
        missing: For each of `HIDDEN_SHARES`, the mean share of the visible units that were missing.
        ratios: For each of those, the ratio's quantiles at 0, 0.001 and so on up to 1.
        least: The floor for predictions and bounds: 0 if no label was negative.
    """

    missing: Tensor
    ratios: Tensor
    least: Tensor

    @classmethod
    def fit(cls, ratios: Tensor, missing: Tensor, labels: Tensor) -> Self:
        """Calibrate on the held-out error ratios, which have the shape (hidden shares, rows)."""
        n_rows = ratios.shape[1]
        ranks = (torch.linspace(0, 1, _LEVELS + 1) * (n_rows + 1)).ceil().long().clamp(1, n_rows)
        quantiles = ratios.sort().values[:, ranks.to(ratios.device) - 1].clamp(min=_LEAST_RATIO)
        least = torch.tensor(0 if labels.min() >= 0 else -torch.inf)
        return cls(
            missing=missing.float(), ratios=quantiles.cummax(0).values.float(), least=least.float()
        )

    def forward(
        self, mean: Tensor, spread: Tensor, known: Tensor, coverage: float = COVERAGE
    ) -> Tensor:
        """The prediction, and its lower and upper bound, as (rows, 3).

        Args:
            mean: Each row's prediction.
            spread: The predicted size of its error.
            known: A mask of its observed visible units.
            coverage: The share of labels that should lie between the bounds.
        """
        require(0 < coverage < 1, f"`coverage` must be between 0 and 1, not {coverage!r}.")
        ratios, knots = self.ratios[:, round(coverage * _LEVELS)], self.missing
        missing = 1 - known.to(mean.dtype).mean(1, keepdim=True)
        steps = ((missing - knots[:-1]) / (knots[1:] - knots[:-1] + 1e-6)).clamp(0, 1)
        margin = spread * (ratios[0] + (steps * (ratios[1:] - ratios[:-1])).sum(1))
        mean = mean.maximum(least := self.least.to(mean))  # First, so no interval shrinks to 0.
        return torch.stack([mean, (mean - margin).maximum(least), mean + margin], 1)
