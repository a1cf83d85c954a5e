"""Early stopping of the label, in a machine that goes on learning the other cells."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

# In epochs without a better held-out loss.
_PATIENCE = 3
# The moving average of the weights spans about this many steps.
_SPAN = 50


@dataclass
class LabelStopping:
    """Follows a moving average of the weights, and keeps those that predicted held-out labels best.

    A label overfits long before the other cells are learnt, and they share their weights. So once
    it stops improving, the label is taught to agree with those best weights (distillation), and no
    longer with the training labels.

    Attributes:
        average: The moving average of each parameter.
        best: Its value at the end of the best epoch.
        lowest: The held-out loss then.
        stale_epochs: The epochs since.
        steps: The steps that have been averaged.
    """

    average: dict[str, Tensor] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)
    lowest: float = math.inf
    stale_epochs: int = 0
    steps: int = 0

    @property
    def has_stopped(self) -> bool:
        """Whether the `best` weights are the label's teacher from now on."""
        return self.stale_epochs >= _PATIENCE and bool(self.best)

    @torch.no_grad()
    def follow(self, machine: nn.Module) -> None:
        """Add the present weights of the `machine` to the average, which is short at first."""
        share = max(1 / _SPAN, 4 / (self.steps + 4))
        present = machine.named_parameters()
        self.average = {name: self.average.get(name, w).lerp(w, share) for name, w in present}
        self.steps += 1

    def record(self, loss: float) -> None:
        """Note the held-out `loss` of the `average` at the end of an epoch."""
        self.stale_epochs += 1
        if loss < self.lowest:
            self.best, self.lowest, self.stale_epochs = self.average, loss, 0

    def to(self, *where: Any) -> "LabelStopping":
        """Return a copy with the weights moved, as by `Tensor.to`."""
        average, best = (
            {n: w.to(*where) for n, w in part.items()} for part in (self.average, self.best)
        )
        return LabelStopping(average, best, self.lowest, self.stale_epochs, self.steps)
