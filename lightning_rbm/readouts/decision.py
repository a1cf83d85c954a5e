"""The step after a classifier's read-out: class weights, and a threshold."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from torch import Tensor

from lightning_rbm.errors import require


@dataclass(frozen=True)
class DecisionRule:
    """How a classifier's probabilities are reweighted, and how a class is chosen from them.

    By default they stay as they are, and the most probable class is chosen.

    Attributes:
        class_weights: A factor for each class's probability, which corrects its prior.
        positive: The index of the positive class, if there are two classes.
        threshold: The positive class is chosen if its corrected probability is this or more.
    """

    class_weights: list[float] | None = None
    positive: int | None = None
    threshold: float | None = None

    def reweigh(self, probabilities: Tensor) -> Tensor:
        """Return a read-out's `probabilities` (rows, classes), corrected by the class weights."""
        if self.class_weights is None:
            return probabilities
        # Without the floor, a row that is certain of a class of weight 0 would sum to 0.
        weighted = probabilities.clamp(min=1e-30) * probabilities.new_tensor(self.class_weights)
        return weighted / weighted.sum(1, keepdim=True)

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the position of each row's class, given its corrected `probabilities`."""
        if self.threshold is None or self.positive is None:
            return probabilities.argmax(1)
        is_positive = probabilities[:, self.positive].astype(float) >= self.threshold
        return np.where(is_positive, self.positive, 1 - self.positive)


def checked_threshold(threshold: float) -> float:
    """Check that a `threshold` is a probability, and return it as a plain float."""
    require(
        isinstance(threshold, Real) and not isinstance(threshold, bool) and 0 <= threshold <= 1,
        f"`threshold` must be from 0 to 1, not {threshold!r}.",
    )
    return float(threshold)


def require_two_classes(argument: str, n_classes: int) -> None:
    """Refuse an option that applies only to binary classification."""
    require(
        n_classes == 2,
        f"`{argument}` needs a label with two classes, and this one has {n_classes:,}. To favour "
        "some of them, use `class_weight`.",
    )
