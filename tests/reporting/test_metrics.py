from itertools import combinations

import numpy as np
import pytest
from sklearn import metrics as reference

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
        }
    )
