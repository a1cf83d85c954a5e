"""A classifier's options for unequal classes, and the `DecisionRule` that they lead to."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve
from torch import Tensor

from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.errors import InputError, listing, number, require, require_choice, warn
from lightning_rbm.readouts.decision import DecisionRule, checked_threshold, require_two_classes
from lightning_rbm.reporting.metrics import rarer_class
from lightning_rbm.schema.targets import Classes

ClassWeight = Literal["balanced"] | dict[Any, float] | None

# Each takes the true positives, false positives, false negatives and true negatives.
THRESHOLD_SCORES: dict[str, Callable[..., np.ndarray]] = {
    "f1": lambda tp, fp, fn, tn: 2 * tp / (2 * tp + fp + fn),
    "macro_f1": lambda tp, fp, fn, tn: tp / (2 * tp + fp + fn) + tn / (2 * tn + fp + fn),
    "balanced_accuracy": lambda tp, fp, fn, tn: (tp / (tp + fn) + tn / (tn + fp)) / 2,
    "accuracy": lambda tp, fp, fn, tn: (tp + tn) / (tp + fp + fn + tn),
}
# YAML reads each of these words as a boolean, also where it is the name of a class.
_BOOLEAN_WORDS = {"true": ("yes", "on"), "false": ("no", "off")}


class HeldOut(NamedTuple):
    """A read-out's `probabilities` for rows that it was not fitted on."""

    probabilities: Tensor
    labels: Tensor
    weights: Tensor | None


class Imbalance:
    """The checked arguments `class_weight`, `threshold` and `positive_class` of `ExpPCRBM`."""

    def __init__(
        self, class_weight: ClassWeight, threshold: float | str | None, positive_class: object
    ) -> None:
        if isinstance(class_weight, Mapping):
            class_weight = {str(c): number("class_weight", w) for c, w in class_weight.items()}
        else:
            require(
                class_weight is None
                or (isinstance(class_weight, str) and class_weight == "balanced"),
                f"`class_weight` cannot be {class_weight!r}. It takes 'balanced', or a mapping "
                "from classes to weights.",
            )
        if isinstance(threshold, str):
            require_choice("The score in `threshold`", threshold, list(THRESHOLD_SCORES))
        elif threshold is not None:
            threshold = checked_threshold(threshold)
        self.class_weight, self.threshold = class_weight, threshold
        self.positive_class = positive_class

    def untuned_rule(self, data: PreparedData) -> DecisionRule:
        """Build the rule without tuning a threshold. Raises if an option does not fit the data."""
        n_classes, positive = len(data.classes.classes), None
        for argument in ("threshold", "positive_class"):
            if getattr(self, argument) is not None:
                require_two_classes(argument, n_classes)
        if self.positive_class is not None:
            positive = _position(self.positive_class, data.classes, "positive_class")
        elif n_classes == 2:
            positive = rarer_class(data.rows.labels.numpy())
        threshold = None if isinstance(self.threshold, str) else self.threshold
        return DecisionRule(self._class_weights(data, data.classes), positive, threshold)

    def rule(self, data: PreparedData, held_out: Iterable[HeldOut]) -> DecisionRule:
        """Build the rule, tuning any threshold on the first held-out set with both classes."""
        rule = self.untuned_rule(data)
        if not isinstance(self.threshold, str):
            return rule
        for probabilities, labels, weights in held_out:
            if len(labels.unique()) == 2:
                threshold = best_threshold(
                    self.threshold,
                    rule.reweigh(probabilities)[:, rule.positive].numpy(),
                    labels.numpy() == rule.positive,
                    None if weights is None else weights.numpy(),
                )
                return replace(rule, threshold=threshold)
        warn(
            "`threshold` is not tuned, as too few labelled rows are held out to have both classes. "
            "The model predicts the more probable class."
        )
        return rule

    def _class_weights(self, data: PreparedData, target: Classes) -> list[float] | None:
        if self.class_weight is None:
            return None
        weights = np.ones(len(target.classes))
        if isinstance(self.class_weight, str):
            totals = class_totals(data)
            weights = np.divide(1, totals, out=0 * weights, where=totals > 0)
        else:
            positions = [_position(name, target, "class_weight") for name in self.class_weight]
            require(len(set(positions)) == len(positions), "`class_weight` names a class twice.")
            weights[positions] = list(self.class_weight.values())
            require(bool(weights.any()), "`class_weight` cannot be 0 for every class.")
        return (weights / weights.max()).tolist()


def class_totals(data: PreparedData) -> np.ndarray:
    """Each class's number of training rows, or the sum of their weights."""
    rows = data.labelled(data.split.train)
    weights = None if data.rows.weights is None else data.rows.weights.numpy()[rows]
    return np.bincount(data.rows.labels.numpy()[rows], weights, len(data.classes.classes))


def best_threshold(
    score: str, probabilities: np.ndarray, is_positive: np.ndarray, weights: np.ndarray | None
) -> float:
    """Find the threshold on the positive class's probability that maximises the score."""
    fpr, tpr, cuts = roc_curve(
        is_positive, probabilities, sample_weight=weights, drop_intermediate=False
    )
    share = np.average(is_positive, weights=weights)
    tp, fp = tpr * share, fpr * (1 - share)
    best = int(THRESHOLD_SCORES[score](tp, fp, share - tp, 1 - share - fp).argmax())
    # Any value down to the next probability scores the same here, so take the middle.
    return float(np.r_[cuts.clip(max=1), 0][best : best + 2].mean())


def _position(name: object, target: Classes, argument: str) -> int:
    for word in (str(name), *_BOOLEAN_WORDS.get(str(name).lower(), ())):
        try:
            if (position := int(target.encode(pd.Series([word]))[0])) >= 0:
                return position
        except InputError:
            continue
    raise InputError(
        f"`{argument}` names {name!r}, which is not a class. "
        f"The classes are {listing(target.classes, 10)}."
    )
