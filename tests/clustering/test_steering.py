"""Examples, columns that only describe, and sample weights."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score

import lightning_rbm
from lightning_rbm import MCAE, DataWarning, DensityRBM, InputError, McrGRBM, RBMDataModule
from lightning_rbm.data.examples import read_examples
from lightning_rbm.reporting.page import render_report

RNG = np.random.default_rng(0)
WEALTH, HABIT = RNG.integers(2, size=(2, 600))
# Two groupings that have nothing to do with each other. That by habit is the clearer.
ROWS = pd.DataFrame(
    {
        "income": RNG.normal(5 * WEALTH),
        "savings": RNG.normal(5 * WEALTH),
        **{f"use_{index}": RNG.normal(7 * HABIT) for index in range(3)},
    }
)
GUIDED = {"data_options": {"examples": "example"}}


def examples(groups, names, n=5):
    cells = pd.Series(None, range(len(groups)), object)
    for group, name in enumerate(names):
        cells[np.flatnonzero(groups == group)[:n]] = name
    return cells


def names_of(model, rows):
    return model.encoder_.encode(rows)["name"].to_numpy()


@pytest.mark.parametrize("columns", [[*ROWS], ["income", "use_0", "use_1", "use_2"]])
def test_the_clusters_follow_the_examples_and_take_their_names(clusterer, columns):
    rows = ROWS[columns]
    assert adjusted_rand_score(HABIT, clusterer(2).fit_predict(rows)) > 0.95
    model = clusterer(2, **GUIDED).fit(rows.assign(example=examples(WEALTH, ["Poor", "Rich"])))
    assert (names_of(model, rows) == np.array(["Poor", "Rich"])[WEALTH]).mean() > 0.95
    np.testing.assert_array_equal(model.predict(rows), model.labels_)
    assert model.encoder_.card.n_examples == 10
    assert "guided by 10 examples" in render_report(model.encoder_)


@pytest.mark.parametrize("n_clusters", [4, "auto"])
@pytest.mark.parametrize("n", [1, 5])
def test_groups_without_an_example_are_still_found(clusterer, n_clusters, n):
    groups = 2 * WEALTH + HABIT
    rows = ROWS.assign(example=examples(groups, ["First", "Second"], n))
    model = clusterer(n_clusters, **GUIDED).fit(rows)
    assert adjusted_rand_score(groups, model.labels_) > 0.95
    assert sorted(model.encoder_.names.values()) == ["First", "Second"]
    assert (names_of(model, ROWS)[groups == 1] == "Second").mean() > 0.95


def test_examples_name_curved_groups(clusterer):
    points, rings = make_circles(600, factor=0.4, noise=0.04, random_state=0)
    rows = pd.DataFrame(points, columns=["x", "y"])
    model = clusterer(2, max_epochs=3, **GUIDED)
    model.fit(rows.assign(example=examples(rings, ["outer", "inner"])))
    np.testing.assert_array_equal(names_of(model, rows), np.array(["outer", "inner"])[rings])


def test_a_mistyped_example_gets_a_warning(warned):
    def read(*names):
        rows = ROWS.assign(example=pd.Series(names))
        read_examples(RBMDataModule(rows).source, "example", np.full(600, True))

    read("Loyal", "Loyal", "Loyl", "Other")
    assert "One example is called 'Loyl', and gets a cluster of its own. Is it 'Loyal'?" in warned()
    read("Group A", "Group A", "Group B", "segment1", "segment1", "segment2")
    assert not warned()


def test_spellings_of_a_name_are_one_cluster(clusterer):
    cells = examples(HABIT, ["Light  use", "Heavy"])
    cells[cells[cells == "Heavy"].index[0]] = " heavy"
    model = clusterer(2, **GUIDED).fit(ROWS.assign(example=cells))
    assert sorted(model.encoder_.names.values()) == ["Heavy", "Light use"]


@pytest.mark.filterwarnings("ignore::lightning_rbm.InstabilityWarning")
def test_examples_that_cannot_be_followed_get_a_warning(clusterer):
    rows = ROWS.assign(example=examples(np.arange(600) % 2, ["even", "odd"], 100))
    with pytest.warns(DataWarning, match="of the examples are in the cluster that they name"):
        clusterer(2, **GUIDED).fit(rows)


def test_the_names_of_examples_win_over_an_earlier_models(clusterer):
    earlier = clusterer(2).fit(ROWS).encoder_.with_names({0: "Old", 1: "Light"})
    model = clusterer(2, align_to=earlier, **GUIDED)
    model.fit(ROWS.assign(example=examples(earlier.predict(ROWS), ["Light"])))
    assert model.encoder_.names == {0: "Light"}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (MCAE(2), {"examples": "blank"}, "'blank' is empty"),
        (MCAE(2), {"examples": "three", "ignore": "blank"}, "names 3 clusters, but `n_clusters`"),
        (MCAE(2), {"examples": "exmple"}, "no column 'exmple'"),
        (MCAE(2), {"examples": "three", "label": "three"}, "'three' is the label"),
        (DensityRBM(), {"examples": "three", "ignore": "blank"}, "are for a clustering"),
        (DensityRBM(), {"describe": "three", "ignore": "blank"}, "are for a clustering"),
        (McrGRBM(2), {"sample_weight": np.ones(600), "ignore": "blank"}, "every row the same"),
    ],
)
def test_steering_that_cannot_work_is_refused(fit, model, options, message):
    rows = ROWS.assign(blank=None, three=np.array([*"abc"])[np.arange(600) % 3])
    with pytest.raises(InputError, match=message):
        fit(model, rows, **options)


def test_described_columns_are_in_every_profile_and_form_no_cluster(clusterer):
    model = clusterer(2, data_options={"describe": ["use_*", "plan"]})
    model.fit(ROWS.assign(plan=np.array(["basic", "gold"])[WEALTH]))
    assert adjusted_rand_score(WEALTH, model.labels_) > 0.95
    np.testing.assert_array_equal(model.predict(ROWS[["income", "savings"]]), model.labels_)
    rich = model.profiles_.query(f"cluster == {model.labels_[WEALTH.argmax()]}").set_index("column")
    assert [*rich.index[rich["only_describes"]]] == ["use_0", "use_1", "use_2", "plan = gold"]
    members = model.labels_ == model.labels_[WEALTH.argmax()]
    assert rich.loc["use_0", "mean"] == pytest.approx(ROWS["use_0"][members].mean())
    assert "plan" not in rich["rule"].iloc[0]
    assert "plan = gold" in render_report(model.encoder_)


def test_sizes_and_profiles_are_weighted(clusterer):
    smaller = np.bincount(HABIT).argmin() == HABIT
    weights = np.where(smaller, 3.0, 1.0) * (1 + WEALTH)
    rows = ROWS.drop(columns="savings")
    model = clusterer(2, data_options={"describe": "income"}).fit(rows, sample_weight=weights)
    np.testing.assert_array_equal(model.labels_ == 0, smaller)
    first = model.profiles_.query("cluster == 0").set_index("column").loc["income"]
    assert first["rows"] == smaller.sum()
    assert first["weighted_share"] == pytest.approx(weights[smaller].sum() / weights.sum())
    assert first["mean"] == pytest.approx(np.average(ROWS["income"], weights=weights * smaller))
    assert first["overall_mean"] == pytest.approx(np.average(ROWS["income"], weights=weights))
    assert f"({first['weighted_share']:.0%})" in render_report(model.encoder_)


@pytest.mark.parametrize("weight", [0, 0.001])
def test_rows_of_little_weight_take_no_cluster(clusterer, weight):
    model = clusterer(2).fit(ROWS, sample_weight=np.where(HABIT, weight, 1))
    assert adjusted_rand_score(WEALTH[HABIT == 0], model.labels_[HABIT == 0]) > 0.95


def test_the_command_reports_a_guided_fit(lightning, store):
    steering = {"example": examples(WEALTH, ["Poor", "Rich"]), "w": 1 + HABIT, "age": 30 + WEALTH}
    ROWS.assign(**steering).to_csv("rows.csv", index=False)
    flags = "--data.examples=example", "--data.sample_weight=w", "--data.describe=age"
    flags += "--model.n_clusters=2", "--model.epochs=1", "--registry.name=m"
    printed = lightning("fit", "--config=cluster", "--data.path=rows.csv", *flags)
    encoder = lightning_rbm.load("models:/m/1")
    assert f"Method       {encoder.card.candidate}; guided by 10 examples" in printed
    assert sorted(encoder.names.values()) == ["Poor", "Rich"]
    version = store.client.get_model_version("m", "1")
    for tags in (version.tags, store.client.get_run(version.run_id).data.tags):
        assert (tags["guided"], tags["candidate"]) == ("true", encoder.card.candidate)
