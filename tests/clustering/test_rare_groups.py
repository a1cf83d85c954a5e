"""Groups of 0.1% of the rows, of which the mixtures' sample holds one or two."""

import logging

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from lightning_rbm import MCAEClusterer

ROWS, RARE = 60_000, 60
SHORT = {"max_epochs": 2, "model_options": {"block_rows": 2000, "density_epochs": 0}}


def table(noise="normal", rare=RARE):
    rng = np.random.default_rng(0)
    centres = np.array([[0, 0, 0, 0, 0, 0], [9, 9, 0, 0, 9, 0], [0, 9, 9, 9, 0, 9], [4] * 6])
    centres[3] *= [-1, -1, 1, -1, 1, -1]
    groups = rng.integers(3, size=ROWS)
    groups[rng.permutation(ROWS)[:rare]] = 3
    return centres[groups] + getattr(rng, noise)(size=(ROWS, 6)), groups


@pytest.mark.parametrize("n_clusters", [4, (2, 4), "auto"])
def test_a_rare_group_becomes_a_cluster(n_clusters):
    rows, groups = table()
    model = MCAEClusterer(n_clusters, random_state=0, **SHORT).fit(rows)
    assert model.n_clusters_ == 4
    np.testing.assert_array_equal(model.labels_ == 3, groups == 3)
    assert adjusted_rand_score(groups, model.labels_) > 0.999
    np.testing.assert_array_equal(model.predict(rows[groups == 3]), 3)
    assert model.stability_.min() > 0.9
    assert model.profiles_.query("cluster == 3")["rows"].iloc[0] == RARE
    assert n_clusters == 4 or max(model.count_scores_, key=model.count_scores_.get) == 4


def test_it_never_takes_the_place_of_a_large_one(caplog):
    rows, groups = table()
    with caplog.at_level(logging.INFO, "lightning_rbm"):
        clusters = MCAEClusterer(3, random_state=0, **SHORT).fit_predict(rows)
    assert adjusted_rand_score(groups[groups < 3], clusters[groups < 3]) > 0.999
    assert "A small group of 60 rows lies apart" in caplog.text


def test_a_long_tail_is_no_group():
    rows, _ = table("laplace", rare=0)
    assert MCAEClusterer((3, 4), random_state=0, **SHORT).fit(rows).n_clusters_ == 3
