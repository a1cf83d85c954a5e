"""Kinds of table on which a neighbour graph alone fails."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import lightning_rbm


def long_tails(rng):
    group = np.repeat([0, 1, 2], [280, 260, 60])
    centres = np.array([[1, 4, 1], [4, 1, 4], [9, 9, 9]])[group]
    return np.exp(
        centres + rng.normal(size=(600, 3)) * np.where(group == 2, 1.2, 0.45)[:, None]
    ), group


def unrelated_flags(rng):
    group = np.arange(600) % 3
    rows = pd.DataFrame(
        rng.normal(size=(600, 3)) + np.array([[0, 5, 0], [9, 9, 9], [5, 0, 5]])[group]
    )
    flags = {name: rng.choice(["yes", "no"], 600) for name in ("mail", "app")}
    return rows.add_prefix("x").assign(**flags), group


def noise_columns(rng):
    group = np.arange(600) % 4
    centres = np.array([[6, 9, 6, 9], [9, 3, 0, 6], [0, 0, 9, 0], [3, 6, 3, 3]])[group]
    return np.hstack([centres + rng.normal(size=(600, 4)), rng.random((600, 40))]), group


def a_small_distant_group(rng):
    group = (np.arange(2000) < 16).astype(int)
    return rng.normal(size=(2000, 5)) + 50 * group[:, None], group


def groups_side_by_side(rng):
    group = np.arange(400) % 2
    size = rng.normal(0, 10, (400, 1))
    return size + rng.normal(0, 0.5, (400, 4)) + np.outer(group, [2, -2, 1, -1]), group


def a_fifth_missing(rng):
    group = np.arange(600) % 3
    rows = rng.normal(size=(600, 9)) + 6 * np.tile(np.eye(3), 3)[group]
    return np.where(rng.random(rows.shape) < 0.2, np.nan, rows), group


@pytest.mark.parametrize(
    ("table", "least"),
    [
        (long_tails, 0.95),
        (unrelated_flags, 0.95),
        (noise_columns, 0.95),
        (a_small_distant_group, 1),
        (groups_side_by_side, 0.95),
        (a_fifth_missing, 0.95),
    ],
)
def test_the_groups_and_their_number_are_found(clusterer, table, least):
    rows, truth = table(np.random.default_rng(0))
    model = clusterer((2, 5)).fit(rows)
    assert model.n_clusters_ == truth.max() + 1
    assert adjusted_rand_score(truth, model.labels_) >= least
    assert model.stability_.min() > 0.75


def customers(rng):
    group = rng.integers(3, size=400)
    income, age = np.exp(rng.normal(10 + group, 0.25)), rng.normal(30 + 12 * group, 3)
    return pd.DataFrame({"income": income, "age": age}), group


@pytest.mark.parametrize("weights", [None, {"joined": 3}])
def test_a_date_counts_for_its_year_and_not_for_its_weekday(clusterer, weights):
    rows, group = customers(rng := np.random.default_rng(1))
    days = pd.to_timedelta(1461 * group + rng.integers(365, size=400), "D")
    model = clusterer(3, column_weights=weights, data_options={"dates": "joined"})
    model.fit(rows.assign(joined=pd.Timestamp("2012-01-01") + days))
    assert adjusted_rand_score(group, model.labels_) > 0.95


@pytest.mark.parametrize("views", [None, {"a": "income..age", "b": "claims..rating"}])
def test_unrelated_columns_count_for_little_also_as_a_view(clusterer, views):
    rows, group = customers(rng := np.random.default_rng(1))
    rows["claims"] = rng.lognormal(6, 1.8, 400) * (rng.random(400) < 0.4)
    rows["balance"], rows["rating"] = rng.normal(size=400), rng.integers(1, 6, 400)
    assert adjusted_rand_score(group, clusterer(3, views=views).fit_predict(rows)) > 0.9


@pytest.mark.filterwarnings("ignore::lightning_rbm.NoStructureWarning")  # The groups overlap.
def test_the_zeros_of_one_column_are_no_cluster(clusterer):
    rng, group = np.random.default_rng(3), np.arange(400) % 2
    rows = pd.DataFrame(rng.normal(size=(400, 4)) + 1.6 * group[:, None]).add_prefix("x")
    rows["spend"] = np.expm1((rows["x0"] + rng.normal(-0.3, size=400)).clip(lower=0)).round(2)
    assert adjusted_rand_score(group, clusterer(2).fit_predict(rows)) > 0.65


@pytest.mark.filterwarnings("ignore::lightning_rbm.NoStructureWarning")  # The groups overlap.
def test_many_groups_in_a_few_noisy_flags(clusterer):
    rng, group = np.random.default_rng(0), np.arange(500) % 8
    patterns = (rng.choice(256, 8, replace=False)[:, None] >> np.arange(8)) & 1
    flags = patterns[group] ^ (rng.random((500, 8)) < 0.08)
    assert normalized_mutual_info_score(group, clusterer(8).fit_predict(flags)) > 0.7


def test_two_mistyped_values_do_not_hide_the_structure(clusterer):
    rows, group = customers(np.random.default_rng(1))
    rows.loc[0, "age"], rows.loc[1, "income"] = 9999, 999_999_999
    assert adjusted_rand_score(group, clusterer(3).fit_predict(rows)) > 0.9


def test_rows_that_lack_a_view_join_their_group(clusterer):
    rng, group = np.random.default_rng(0), np.arange(600) % 3
    rows = rng.normal(size=(600, 6)) + 7 * np.tile(np.eye(3), 2)[group]
    rows[:150, :3] = rows[150:300, 3:] = np.nan
    model = clusterer(3, views={"a": "1..3", "b": "4..6"}).fit(rows)
    assert adjusted_rand_score(group, model.labels_) > 0.95


def test_a_mixture_assigns_new_rows_alike_when_stored(clusterer, tmp_path):
    rows, truth = groups_side_by_side(np.random.default_rng(0))
    rows = np.exp(rows / 8)
    model = clusterer(2).fit(rows[:300])
    assert model.encoder_.describe()["readout"]["kind"] == "mixture"
    assert (model.predict(rows[:300]) == model.labels_).all()
    assert adjusted_rand_score(truth[300:], model.predict(rows[300:])) > 0.9

    rows[0, 1] = np.nan
    model.encoder_.save(tmp_path)
    loaded = lightning_rbm.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(rows), model.encoder_.predict_proba(rows))
    np.testing.assert_array_equal(loaded.stability, model.stability_)
