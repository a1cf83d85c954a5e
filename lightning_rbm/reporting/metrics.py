"""Clustering and classification metrics, under the same names for every model."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from sklearn import metrics
from sklearn.metrics.cluster import contingency_matrix, pair_confusion_matrix
from torchmetrics.functional.classification import multiclass_accuracy, multiclass_f1_score
from torchmetrics.functional.clustering import fowlkes_mallows_index, normalized_mutual_info_score

Scores = dict[str, float]

_MIN_PROBABILITY = 1e-15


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
    """Return the silhouette of `clusters` in `codes`, or 0 where it is undefined."""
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


def classification_scores(probabilities: np.ndarray, labels: np.ndarray) -> Scores:
    """Score (rows, classes) `probabilities` against integer `labels`."""
    likelihood = probabilities[np.arange(len(labels)), labels].clip(min=_MIN_PROBABILITY)
    scores = label_scores(probabilities.argmax(1), labels, probabilities.shape[1])
    return scores | {"log_loss": float(-np.log(likelihood).mean())}
