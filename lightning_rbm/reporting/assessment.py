"""Judging a supervised model on held-out rows: its scores, their margins, and its baselines."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.encoder.card import MARGIN, SPREAD, ModelCard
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

# What a model is compared by with the constant baseline, and with the linear one. Accuracy would
# flatter a classifier that never finds a rare class.
_COMPARED = {ClassAnswers: ("balanced_accuracy", "roc_auc"), NumberAnswers: ("r2", "r2")}


def scores_with_margins(answers: Answers, groups: np.ndarray) -> Scores:
    """The scores of some `answers`, and the margins of their 95% intervals, given the `groups`."""
    scores, statistics = answers.scores(), answers.statistics(groups)
    margins = {name: statistics[name].margin(groups) for name in scores if name in statistics}
    return scores | {name + MARGIN: m for name, m in margins.items() if math.isfinite(m)}


def assess(data: PreparedData, rows: np.ndarray, answers: Answers) -> Findings:
    """Compare the `answers` for the test `rows` of the `data` with the baselines'."""
    groups = data.groups.numbers[rows]
    own, baselines, leads = answers.statistics(groups), {}, {}
    outputs = baseline_outputs(data, rows).items()
    for (name, output), compared in zip(outputs, _COMPARED[type(answers)], strict=False):
        baselines[name] = (theirs := answers.of_baseline(output)).scores()
        if compared in own:
            lead = own[compared].less(theirs.statistics(groups)[compared])
            if math.isfinite(margin := lead.margin(groups)):
                leads[name] = [lead.value, margin]
    found = {"baselines": baselines, "leads": leads, "outcomes": answers.outcomes()}
    return found | {"n_tested": len(rows)}


def over_folds(cards: Sequence[ModelCard]) -> tuple[Scores, Findings]:
    """The mean scores and findings of the folds' `cards`, and each score's standard deviation."""
    folds = _by_name(card.scores for card in cards)
    scores = {name: float(np.mean(own)) for name, own in folds.items()}
    for name, own in folds.items():
        if name.endswith(MARGIN):
            scores[name] = _margin_of_mean(own)
        elif len(own) > 1:
            scores[name + SPREAD] = float(np.std(own, ddof=1))
    baselines = {
        baseline: {name: float(np.mean(values)) for name, values in _by_name(own).items()}
        for baseline, own in _by_name(card.baselines for card in cards).items()
    }
    leads = {
        baseline: [float(np.mean([lead for lead, _ in own])), _margin_of_mean([m for _, m in own])]
        for baseline, own in _by_name(card.leads for card in cards).items()
    }
    return {name: value for name, value in scores.items() if not name.startswith("cv_")}, {
        "baselines": baselines,
        "leads": leads,
        "outcomes": np.sum([card.outcomes for card in cards], 0).tolist(),
        "n_tested": sum(card.n_tested for card in cards),
        "folds": len(cards),
    }


def _by_name(mappings: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """A fold may lack a score, such as the ROC AUC of a single class."""
    values: dict[str, list[Any]] = {}
    for mapping in mappings:
        for name, value in mapping.items():
            values.setdefault(name, []).append(value)
    return values


def _margin_of_mean(margins: Sequence[float]) -> float:
    """Folds share their training rows, which Nadeau and Bengio (2003) allow for in this way."""
    count = len(margins)
    return math.hypot(*margins) / count * math.sqrt(1 + count / max(1, count - 1))
