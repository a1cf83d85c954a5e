from itertools import combinations

import numpy as np
import pytest
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from lightning_rbm.reporting import metrics


def test_clustering_scores_match_their_definitions():
    labels = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 2])
    clusters = np.array([3, 3, 3, 1, 1, 1, 0, 0, 0, 2])
    pairs = [
        (labels[i] == labels[j], clusters[i] == clusters[j]) for i, j in combinations(range(10), 2)
    ]
    assert metrics.agreement(clusters, labels) == pytest.approx(
        {
            "acc": 0.7,
            "jaccard": sum(map(all, pairs)) / sum(map(any, pairs)),
            "fmi": reference.fowlkes_mallows_score(labels, clusters),
            "nmi": reference.normalized_mutual_info_score(labels, clusters),
            "ari": reference.adjusted_rand_score(labels, clusters),
        },
        abs=1e-6,
    )


def test_scores_hold_on_a_large_table():
    labels = np.arange(200_000) % 2
    assert metrics.agreement(labels, labels) == pytest.approx(
        dict.fromkeys(["acc", "jaccard", "fmi", "nmi", "ari"], 1), abs=1e-4
    )


def test_one_cluster_scores_the_share_of_the_largest_class():
    scores = metrics.one_cluster_agreement(np.repeat([0, 1], [90, 10]))
    assert scores["one_cluster_acc"] == 0.9
    assert scores["one_cluster_jaccard"] == pytest.approx(scores["one_cluster_fmi"] ** 2)


def test_classification_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet(np.ones(3), 50), rng.integers(3, size=50)
    assert metrics.classification_scores(probabilities, labels) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(labels, probabilities.argmax(1)),
            "macro_f1": reference.f1_score(labels, probabilities.argmax(1), average="macro"),
            "log_loss": reference.log_loss(labels, probabilities),
            "roc_auc": reference.roc_auc_score(labels, probabilities, multi_class="ovr"),
            "average_precision": reference.average_precision_score(labels, probabilities),
            "brier": np.square(probabilities - np.eye(3)[labels]).mean(),
        }
    )


@pytest.mark.parametrize(("positive", "meant"), [(None, 0), (0, 0), (1, 1)])
def test_two_classes_are_scored_for_the_positive_one(positive, meant):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(2), 50)
    labels = (np.arange(50) >= 10).astype(int)
    scores = metrics.classification_scores(probabilities, labels, positive=positive)
    truth, chances = labels == meant, probabilities[:, meant]
    assert scores["average_precision"] == reference.average_precision_score(truth, chances)
    assert scores["brier"] == pytest.approx(np.square(truth - chances).mean())


def test_absent_classes_and_undefined_scores_are_left_out():
    probabilities = np.array([[0.7, 0.1, 0.2], [0.2, 0.1, 0.7]])
    assert metrics.classification_scores(probabilities, np.array([0, 2]))["roc_auc"] == 1
    one_class = metrics.classification_scores(probabilities, np.array([0, 0]))
    assert set(one_class) == {"accuracy", "macro_f1", "log_loss", "brier"}


@pytest.mark.parametrize("positive", [0, None])
def test_calibration_bins_match_scikit_learn(positive):
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet(np.ones(2), 200), rng.integers(2, size=200)
    counts, chances, hits = metrics.calibration_bins(probabilities, labels, positive)
    classes = probabilities.argmax(1) if positive is None else np.zeros(200, int)
    expected = calibration_curve(labels == classes, probabilities[range(200), classes], n_bins=10)
    np.testing.assert_allclose(
        np.array([hits, chances])[:, counts > 0] / counts[counts > 0], expected
    )
