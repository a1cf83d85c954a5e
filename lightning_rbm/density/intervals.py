"""Prediction intervals for a number, calibrated on held-out rows (conformal prediction)."""

import torch
from torch import Tensor, nn

from lightning_rbm.errors import require

COVERAGE = 0.9
ESTIMATES = ("prediction", "lower", "upper")
# The held-out rows are predicted again with these shares of their cells hidden.
HIDDEN_SHARES = (0.0, 0.2, 0.5, 0.9)

_LEVELS = 1000


class Intervals(nn.Module):
    """How many times its predicted size a held-out error has been, for rows with few or many gaps.

    Attributes:
        missing: For each of `HIDDEN_SHARES`, the mean share of the visible units that were missing.
        ratios: For each, the ratio that is not exceeded with a coverage of 0, 0.001 and so on.
        least: No prediction or bound is lower: 0 if no label was negative.
    """

    missing: Tensor
    ratios: Tensor
    least: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("missing", torch.tensor(HIDDEN_SHARES))
        self.register_buffer("ratios", torch.ones(len(HIDDEN_SHARES), _LEVELS + 1))
        self.register_buffer("least", torch.tensor(-torch.inf))

    def fit(self, ratios: Tensor, missing: Tensor, labels: Tensor) -> None:
        """Learn from the errors' `ratios` (shares, rows), the `missing` shares and all `labels`."""
        n_rows = ratios.shape[1]
        ranks = (torch.linspace(0, 1, _LEVELS + 1) * (n_rows + 1)).ceil().long().clamp(1, n_rows)
        quantiles = ratios.sort().values[:, ranks.to(ratios.device) - 1]
        self.ratios.copy_(quantiles.cummax(0).values)
        self.missing.copy_(missing)
        self.least.fill_(0 if labels.min() >= 0 else -torch.inf)

    def forward(self, outputs: Tensor, observed: Tensor, coverage: float = COVERAGE) -> Tensor:
        """The prediction, and its lower and upper bound, as (rows, 3).

        Args:
            outputs: Each member's mean and typical error, as (rows, members, 2).
            observed: Which visible units each row has.
            coverage: The share of labels that should lie between the bounds.
        """
        require(0 < coverage < 1, f"`coverage` must be between 0 and 1, not {coverage!r}.")
        mean, spread = outputs.mean(1).unbind(1)
        ratios, knots = self.ratios[:, round(coverage * _LEVELS)], self.missing
        missing = 1 - observed.to(mean.dtype).mean(1, keepdim=True)
        steps = ((missing - knots[:-1]) / (knots[1:] - knots[:-1] + 1e-6)).clamp(0, 1)
        margin = spread * (ratios[0] + (steps * (ratios[1:] - ratios[:-1])).sum(1))
        mean = mean.maximum(least := self.least.to(mean))  # First, so no interval shrinks to 0.
        return torch.stack([mean, (mean - margin).maximum(least), mean + margin], 1)
