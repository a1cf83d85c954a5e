"""Groups of 0.1% of the rows, of which the mixtures' sample holds a handful."""

import logging

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from lightning_rbm import MCAEClusterer
from lightning_rbm.io.matrices import subsample

ROWS, RARE, SAMPLE = 60_000, 60, 5000
SHORT = {
    "max_epochs": 1,
    "hidden_sizes": [16, 8],
    "model_options": {"block_rows": 2000, "steps_per_epoch": 10},
}


def table(noise="normal", rare=RARE):
    rng = np.random.default_rng(0)
    centres = np.array([[0, 0, 0, 0, 0, 0], [9, 9, 0, 0, 9, 0], [0, 9, 9, 9, 0, 9], [4] * 6])
    centres[3] *= [-1, -1, 1, -1, 1, -1]
    groups = rng.integers(3, size=ROWS)
    groups[rng.permutation(ROWS)[:rare]] = 3
    return centres[groups] + getattr(rng, noise)(size=(ROWS, 6)), groups


@pytest.mark.parametrize("n_clusters", [4, (4, 6)])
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
    assert f"A small group of {RARE} rows lies apart" in caplog.text


def test_a_long_tail_is_no_group():
    rows, _ = table("laplace", rare=0)
    assert MCAEClusterer((3, 4), random_state=0, **SHORT).fit(rows).n_clusters_ == 3


def test_it_may_be_absent_from_every_sample():
    rows, groups = table(rare=0)
    unseen = np.setdiff1d(np.arange(ROWS), subsample(np.arange(ROWS), SAMPLE, 0))[:RARE]
    rows[unseen] -= 20
    rows[unseen] = rows[unseen[0]] + np.random.default_rng(1).normal(size=(RARE, 6))
    groups[unseen] = 3
    clusters = MCAEClusterer(4, random_state=0, **SHORT).fit_predict(rows)
    np.testing.assert_array_equal(clusters == 3, groups == 3)


@pytest.mark.parametrize("n_clusters", [2, "auto"])
def test_beside_one_gaussian_it_is_one_cluster_and_none_is_empty(n_clusters):
    rows = np.random.default_rng(0).normal(size=(ROWS, 3))
    rows[:RARE] += 30
    model = MCAEClusterer(n_clusters, random_state=1, **SHORT).fit(rows)
    np.testing.assert_array_equal(model.labels_ == model.labels_[0], np.arange(ROWS) < RARE)
    assert len(set(model.labels_)) == model.n_clusters_


def test_rows_with_a_gap_are_no_group():
    rows, groups = table()
    rows[:, 1] += 40 * (groups % 3 > 0)
    rows[np.flatnonzero(groups == 0)[:150], 1] = np.nan
    clusters = MCAEClusterer(4, random_state=0, **SHORT).fit_predict(rows)
    np.testing.assert_array_equal(clusters == 3, groups == 3)


def test_a_cluster_of_its_two_sampled_rows_gives_way_to_the_whole_group():
    rows, groups = table(rare=0)
    sampled = subsample(np.arange(ROWS), SAMPLE, 0)
    members = np.r_[sampled[:2], np.setdiff1d(np.arange(ROWS), sampled)[: RARE - 2]]
    rows[members], groups[members] = np.random.default_rng(1).normal(-15, size=(RARE, 6)), 3
    model = MCAEClusterer(4, random_state=0, **SHORT).fit(rows)
    np.testing.assert_array_equal(model.labels_ == 3, groups == 3)
    assert model.stability_.min() > 0.9
