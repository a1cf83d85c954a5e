"""Judging a supervised model on held-out rows: its scores, their margins, and its baselines."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.encoder.card import MARGIN, SPREAD
from lightning_rbm.reporting import metrics, uncertainty
from lightning_rbm.reporting.baselines import baseline_outputs
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.reporting.uncertainty import Statistic

# Some fields of a `ModelCard`.
Findings = dict[str, Any]


class ClassAnswers(NamedTuple):
    """A classifier's `probabilities` and `predicted` classes for rows with these `labels`."""

    probabilities: np.ndarray
    predicted: np.ndarray
    labels: np.ndarray
    positive: int | None

    def of_baseline(self, probabilities: np.ndarray) -> "ClassAnswers":
        """Another model's answers for the same rows."""
        return self._replace(probabilities=probabilities, predicted=probabilities.argmax(1))

    def scores(self) -> Scores:
        """The scores of the answers."""
        return metrics.classification_scores(
            self.probabilities, self.labels, self.predicted, self.positive
        )

    def statistics(self, groups: np.ndarray) -> dict[str, Statistic]:
        """The scores whose uncertainty is known, given the rows' `groups`."""
        hits = (self.predicted == self.labels).astype(float)
        found = {
            "accuracy": uncertainty.share(hits, groups),
            "balanced_accuracy": uncertainty.balanced_accuracy(hits, self.labels, groups),
            "log_loss": uncertainty.mean(metrics.log_losses(self.probabilities, self.labels)),
        }
        if len(np.unique(self.labels)) > 1:
            found["roc_auc"] = uncertainty.roc_auc(self.probabilities, self.labels, groups)
        return found

    def outcomes(self) -> list[list[int]]:
        """For each class: its rows, those of them that were caught, and its false alarms."""
        hits, n_classes = self.predicted == self.labels, self.probabilities.shape[1]
        parts = self.labels, self.labels[hits], self.predicted[~hits]
        return np.stack([np.bincount(part, minlength=n_classes) for part in parts], 1).tolist()


class NumberAnswers(NamedTuple):
    """A regression's `predicted` numbers and their `bounds`, for rows with these `labels`."""

    predicted: np.ndarray
    bounds: np.ndarray | None
    labels: np.ndarray

    def of_baseline(self, predicted: np.ndarray) -> "NumberAnswers":
        """Another model's answers for the same rows."""
        return NumberAnswers(predicted, None, self.labels)

    def scores(self) -> Scores:
        """The scores of the answers."""
        return {name: one.value for name, one in self.statistics(np.zeros(1)).items()}

    def statistics(self, groups: np.ndarray) -> dict[str, Statistic]:
        """The scores and their uncertainty, given the rows' `groups`."""
        errors, labels = self.predicted - self.labels, self.labels
        explained = uncertainty.reduction(errors**2, (labels - labels.mean()) ** 2)
        found = {"r2": explained} if np.ptp(labels) else {}
        found |= {"rmse": uncertainty.root_mean(errors**2), "mae": uncertainty.mean(abs(errors))}
        if self.bounds is not None:
            is_within = (self.bounds[:, 0] <= labels) & (labels <= self.bounds[:, 1])
            found["coverage"] = uncertainty.share(is_within.astype(float), groups)
        return found

    def outcomes(self) -> list[list[int]]:
        """A number is neither caught nor missed."""
        return []


Answers = ClassAnswers | NumberAnswers


class Test(NamedTuple):
    """The `answers` of a model and of its `baselines` for held-out rows, and those rows' `groups`.

    With several `folds`, they are those of all folds together.
    """

    answers: Answers
    groups: np.ndarray
    baselines: dict[str, Answers]
    folds: int = 1

    @classmethod
    def of(cls, data: PreparedData, rows: np.ndarray, answers: Answers) -> "Test":
        """Fit the baselines, and pair their predictions with the model's for the same rows."""
        baselines = {n: answers.of_baseline(own) for n, own in baseline_outputs(data, rows).items()}
        return cls(answers, data.groups.numbers[rows], baselines)

    def scores(self) -> Scores:
        """The scores, and the margins of their 95% intervals."""
        scores, statistics = self.answers.scores(), self.answers.statistics(self.groups)
        margins = {name: self._margin(statistics[name]) for name in scores if name in statistics}
        return scores | {name + MARGIN: m for name, m in margins.items() if m is not None}

    def findings(self) -> Findings:
        """How the model compares with its baselines."""
        own, leads = self.answers.statistics(self.groups), {}
        if self.baselines:
            constant, linear = (one.statistics(self.groups) for one in self.baselines.values())
            rivals = {name: (name, constant) for name in ("accuracy", "balanced_accuracy", "r2")}
            rivals["linear"] = "r2" if "r2" in own else "roc_auc", linear
            for key, (name, theirs) in rivals.items():
                if name in own:
                    margin = self._margin(own[name].less(theirs[name]))
                    leads[key] = [own[name].value, theirs[name].value, margin]
        return {
            "baselines": {name: theirs.scores() for name, theirs in self.baselines.items()},
            "leads": leads,
            "outcomes": self.answers.outcomes(),
            "n_tested": len(self.groups),
            "folds": self.folds if self.folds > 1 else None,
        }

    def _margin(self, statistic: Statistic) -> float | None:
        """Folds share their training rows, which Nadeau and Bengio (2003) allow for in this way."""
        widening = math.sqrt(1 + self.folds / (self.folds - 1)) if self.folds > 1 else 1
        margin = statistic.margin(self.groups)
        return margin and margin * widening


def over_folds(tests: Sequence[Test]) -> tuple[Scores, Findings]:
    """The scores and findings of all folds' `tests` together, and each score's deviation."""
    by_baseline = zip(*(test.baselines.values() for test in tests), strict=False)
    pooled = Test(
        _joined([test.answers for test in tests]),
        np.concatenate([test.groups for test in tests]),
        dict(zip(tests[0].baselines, map(_joined, by_baseline), strict=False)),
        len(tests),
    )
    spreads = pd.DataFrame([test.answers.scores() for test in tests]).std().dropna()
    return pooled.scores() | spreads.add_suffix(SPREAD).to_dict(), pooled.findings()


def _joined(parts: Sequence[Answers]) -> Answers:
    fields = zip(*parts, strict=True)
    return type(parts[0])._make(
        np.concatenate(own) if np.ndim(own[0]) else own[0] for own in fields
    )
