"""Clustering and classification metrics, under the same names for every model."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from sklearn import metrics
from sklearn.metrics.cluster import contingency_matrix, pair_confusion_matrix
from torchmetrics.functional.classification import multiclass_accuracy, multiclass_f1_score
from torchmetrics.functional.clustering import fowlkes_mallows_index, normalized_mutual_info_score

Scores = dict[str, float]

LOWER_IS_BETTER = frozenset({"log_loss", "brier", "rmse", "mae"})

_MIN_PROBABILITY = 1e-15
_CALIBRATION_BINS = 10


def agreement(clusters: np.ndarray, labels: np.ndarray) -> Scores:
    """Score how well `clusters` match `labels`. Both are integers from 0."""
    counts = contingency_matrix(labels, clusters)
    pairs = pair_confusion_matrix(labels, clusters)
    together = pairs.sum() - pairs[0, 0]
    tensors = torch.as_tensor(clusters), torch.as_tensor(labels)
    with torch.sparse.check_sparse_tensor_invariants():  # torch warns unless this is set.
        nmi, fmi = normalized_mutual_info_score(*tensors), fowlkes_mallows_index(*tensors)
    return {
        "nmi": min(float(nmi), 1.0),  # Rounding can take it past 1.
        # torchmetrics overflows here on large tables.
        "ari": float(metrics.adjusted_rand_score(labels, clusters)),
        "acc": float(counts[linear_sum_assignment(counts, maximize=True)].sum() / len(labels)),
        "jaccard": float(pairs[1, 1] / together) if together else 1.0,
        "fmi": float(fmi),
    }


def one_cluster_agreement(labels: np.ndarray) -> Scores:
    """Score a single cluster against `labels`: a baseline, since these three can be high for it."""
    scores = agreement(np.zeros_like(labels), labels)
    return {f"one_cluster_{name}": scores[name] for name in ("acc", "jaccard", "fmi")}


def silhouette(codes: np.ndarray, clusters: np.ndarray) -> float:
    """Return the clusters' silhouette in the embedding space, or 0 where it is undefined."""
    if not 1 < len(np.unique(clusters)) < len(clusters):
        return 0.0
    return float(metrics.silhouette_score(codes, clusters))


def label_scores(predicted: np.ndarray, labels: np.ndarray, n_classes: int) -> Scores:
    """Score `predicted` classes against `labels`. Both are integers below `n_classes`."""
    tensors = torch.as_tensor(predicted), torch.as_tensor(labels)
    return {
        "accuracy": float(multiclass_accuracy(*tensors, n_classes, average="micro")),
        "macro_f1": float(multiclass_f1_score(*tensors, n_classes, average="macro")),
    }


def classification_scores(
    probabilities: np.ndarray,
    labels: np.ndarray,
    predicted: np.ndarray | None = None,
    positive: int | None = None,
) -> Scores:
    """Score (rows, classes) `probabilities` against integer `labels`.

    Of two classes, `roc_auc`, `average_precision` and `brier` are about the `positive` one, which
    by default is the rarer. Of more, they are means over the classes in `labels`.
    """
    predicted = probabilities.argmax(1) if predicted is None else predicted
    scores = label_scores(predicted, labels, probabilities.shape[1])
    scores["log_loss"] = float(log_losses(probabilities, labels).mean())
    scores |= ranking_scores(probabilities, labels, positive)
    if np.isfinite(probabilities).all():
        brier = partial(metrics.brier_score_loss, pos_label=True)
        scores["brier"] = _one_vs_rest(brier, probabilities.clip(0, 1), labels, positive)
    return scores


def log_losses(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each row's negative log of its `labels`' `probabilities`."""
    return -np.log(probabilities[np.arange(len(labels)), labels].clip(min=_MIN_PROBABILITY))


def ranking_scores(values: np.ndarray, labels: np.ndarray, positive: int | None = None) -> Scores:
    """Score how (rows, classes) probabilities or decision `values` order the rows.

    There are no scores if all `labels` are alike. `positive` is as in `classification_scores`.
    """
    if len(np.unique(labels)) < 2 or not np.isfinite(values).all():
        return {}
    scorers = {
        "roc_auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
    }
    return {name: _one_vs_rest(f, values, labels, positive) for name, f in scorers.items()}


def rarer_class(labels: np.ndarray) -> int:
    """Return which of 0 and 1 is the rarer among `labels`, or 1 if neither is."""
    return int((labels == 1).sum() <= (labels == 0).sum())


def calibration_bins(
    probabilities: np.ndarray, labels: np.ndarray, positive: int | None
) -> np.ndarray:
    """Sum rows by the probability of the class `positive`, or else of their most probable class.

    The result is (3, bins): each bin's number of rows, their total probability, and how many have
    that class. The bins are fixed, so that the results of several folds can be added.
    """
    classes = probabilities.argmax(1) if positive is None else np.full(len(labels), positive)
    chances = probabilities[np.arange(len(labels)), classes].astype(float).clip(0, 1)
    summed = np.ones(len(labels)), chances, (labels == classes).astype(float)
    return np.stack(
        [np.histogram(chances, _CALIBRATION_BINS, (0, 1), weights=w)[0] for w in summed]
    )


def _one_vs_rest(
    score: Callable[..., float], values: np.ndarray, labels: np.ndarray, positive: int | None
) -> float:
    classes = np.unique(labels).tolist()
    if values.shape[1] == 2:
        classes = [rarer_class(labels) if positive is None else positive]
    return float(np.mean([score(labels == c, values[:, c]) for c in classes]))
