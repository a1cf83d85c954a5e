import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import make_moons

import lightning_rbm
from lightning_rbm import MCAE, InputError, PCRBMClassifier, PCRBMRegressor, RBMImputer, Readout
from lightning_rbm.reporting.rules import find_rule
from lightning_rbm.reporting.traits import Choice, Quantity, trait_of
from lightning_rbm.schema.categories import Category
from lightning_rbm.schema.formatting import as_percent, readable


def meets(rows, rule):
    """Apply a rule as its reader would."""
    met = pd.Series(True, rows.index)
    for condition in rule.split(" and "):
        name, words = condition.split(" is ")
        numbers = [float(n.replace(",", "")) for n in re.findall(r"-?\d[\d.,]*", words)]
        if words.startswith("from"):
            met &= rows[name].between(*numbers)
        elif words.startswith("at "):
            met &= rows[name] >= numbers[0] if "least" in words else rows[name] <= numbers[0]
        else:
            is_named = rows[name].isin(words.removeprefix("not ").split(" or "))
            met &= is_named != words.startswith("not ")
    return met.to_numpy()


@pytest.mark.parametrize("columns", [["income", "debt", "home"], ["income", "debt"]])
def test_a_rule_fits_as_well_as_it_says(loans, segment, columns):
    rows = loans(1, low=200, middle=150, high=100, indebted=80)[0]
    rows["debt"] += np.random.default_rng(0).normal(0, 4, len(rows))
    model = segment(rows[["loan_id", *columns]], 4)
    for cluster, first in model.encoder_.profiles().groupby("cluster").first().iterrows():
        met, is_member = meets(rows, first["rule"]), model.labels_ == cluster
        assert first["precision"] == pytest.approx(is_member[met].mean())
        assert first["recall"] == pytest.approx(met[is_member].mean())
        assert min(first["precision"], first["recall"]) > 0.9


def test_a_rule_joins_conditions_only_where_one_is_not_enough():
    rng = np.random.default_rng(0)
    x, words = rng.uniform(0, 100, 2000), rng.integers(0, 4, 2000)
    ones = np.ones(2000)
    traits = [Quantity("x", x, ones), Choice("word", 1.0 * words, ones, list("abcd"))]
    assert find_rule(traits, x >= 70, ones) == ("x is at least 70", 1, 1)
    both = find_rule(traits, (x >= 70) & (words < 2), ones)
    assert both == ("x is at least 70 and word is a or b", 1, 1)
    assert find_rule(traits, rng.random(2000) < 0.5, ones).rule == ""


def test_a_rule_says_what_a_cluster_has_even_if_half_of_it_has_not():
    rng, is_member = np.random.default_rng(0), np.arange(900) < 200
    bought = (rng.random(900) < np.where(is_member, 0.55, 0.02)) * rng.integers(1, 5, 900)
    ones = np.ones(len(bought))

    def rule(values):
        return find_rule([Quantity("p", values, ones)], is_member, ones).rule

    assert rule(1.0 * bought) == "p is at least 1"
    assert rule(3.0 * ~is_member * (1 + bought)) == "p is 0"


def test_a_share_is_of_all_rows_and_missing_cells_are_a_finding(loans, segment):
    rows, kinds = loans(0)
    is_low, is_rare = kinds == "low", rows.index % 20 == 0
    rows["plan"] = np.where(is_low, np.where(is_rare, "gold", None), np.where(is_rare, "a", "b"))
    rows["debt"] = rows["debt"].mask(is_low & ~is_rare)
    rows["income"] = rows["income"].mask(rows.index % 5 == 0)
    model = segment(rows)
    low = model.profiles_.query("cluster == 0").set_index("column")
    for name in ("plan", "debt"):
        share = rows[name][model.labels_ == 0].isna().mean()
        assert low.loc[f"{name} = missing", "mean"] == pytest.approx(share)
    assert low.loc["income", "overall_typical"].endswith("; 20% missing")


def test_a_row_without_the_view_has_not_left_a_box_empty(segments):
    tick = Category.restore("tick", {"categories": ["x"], "shares": [0.0]})
    view = replace(segments.schema.views[0], numbers=segments.schema.views[0].numbers[:1])
    features = np.array([[1, 0], [1, np.nan], [np.nan, np.nan]])
    trait = trait_of(replace(view, categories=(tick,)), features, 1, np.ones(len(features)))
    assert [trait.levels[level] for level in trait.values] == ["x", "empty", "missing"]


def test_a_profile_names_a_column_once_and_only_if_it_differs(segments):
    profiles = segments.profiles()
    for cluster, home in enumerate(["RENT", "MORTGAGE", "OWN"]):
        own = profiles[profiles["cluster"] == cluster].set_index("column")
        assert [name for name in own.index if name.startswith("home")] == [f"home = {home}"]
        assert {"income", "debt"} <= set(own.index)
        assert own.loc[f"home = {home}", "typical"] == "100%"
    assert "country" not in set(profiles["column"])
    assert "noise" not in set(profiles["column"][profiles["cluster"] == 0])


def test_profiles_speak_in_each_columns_own_terms(segment):
    rng, late = np.random.default_rng(0), np.arange(200) < 80
    days = np.where(late, 705, 0) + 7 * rng.integers(0, 9, 200)
    rows = pd.DataFrame(
        {
            "year": np.where(late, 2019, 2005) + rng.integers(-1, 2, 200),
            "price": [f"${p:,.2f}" for p in np.where(late, 25000, 400) + rng.normal(0, 20, 200)],
            "latitude": 51.5 + 0.0004 * late + rng.normal(0, 0.00002, 200),
        }
    )
    typical = segment(rows, 2, {"id": None}).profiles_.query("cluster == 1").set_index("column")
    assert typical.loc["year", "typical"] == "2019 (2018 to 2020)"
    assert re.match(r"\$2[45],\d{3} \(\$", typical.loc["price", "typical"])
    assert typical.loc["latitude", "typical"].startswith(("51.5004", "51.50039"))

    rows = pd.DataFrame(
        {
            "sold": (pd.Timestamp("2020-01-06") + pd.to_timedelta(days, "D")).astype(str),
            "review": np.where(late, "broken", "lovely"),
        }
    )
    profiles = segment(rows, 2, {"dates": "sold", "text": "review"}).profiles_
    typical = profiles.query("cluster == 1").set_index("column")["typical"]
    assert typical['review has "broken"'] == typical["the weekday of sold = Saturday"] == "100%"
    assert typical["sold"].startswith("2022-01-")


@pytest.mark.parametrize(
    ("number", "resolution", "text"),
    [
        (2019, 1, "2019"),
        (123456.7, 100, "123,457"),
        (1000.004, 0.001, "1000.004"),
        (100.0, 0.01, "100"),
        (0, 0.1, "0"),
        (-0.25, 0, "-0.25"),
        (3.14159e-9, 1e-11, "3.14e-09"),
        (1.5e300, 1e299, "1.5e+300"),
    ],
)
def test_a_number_has_the_digits_that_matter(number, resolution, text):
    assert readable(number, resolution) == text


def test_only_all_and_none_are_round_percentages():
    shown = [as_percent(share) for share in (0, 0.0001, 0.004, 0.386, 0.996, 0.9999, 1)]
    assert shown == ["0%", "under 0.1%", "0.4%", "39%", "99.6%", "over 99.9%", "100%"]


@pytest.mark.filterwarnings("ignore:Left out")
def test_importances_say_what_matters_and_what_was_ignored(loans, segment):
    rows = loans(0)[0].assign(note="", opened="2024-01-05", secret=1.5, stray=np.arange(600) % 7)
    views = {"money": ["income", "debt", "noise", "country"], "rest": ["home", "note", "opened"]}
    found = segment(rows, data={"id": "loan_id", "ignore": "secret"}, views=views)
    found = found.encoder_.importances()
    assert set(found.index) == set(rows)
    assert set(found.index[:3]) == {"income", "debt", "home"}
    assert found["importance"].sum() == pytest.approx(1)
    assert found.loc["noise", "importance"] < 0.03
    assert found.loc[["debt", "home", "secret"], "view"].tolist() == ["money", "rest", ""]
    assert found["ignored"][found["ignored"] != ""].to_dict() == {
        "loan_id": "left out as the id",
        "term": "left out for being in no view",
        "country": "the same in every training row",
        "note": "left out as empty",
        "opened": "left out as dates",
        "secret": "left out on request",
        "stray": "left out for being in no view",
    }


@pytest.fixture(scope="module")
def numbers():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(500, 4)), columns=list("abcd"))


def test_a_regressions_explanation_adds_up_in_the_labels_units(numbers):
    label = 300 * numbers["a"] - 100 * numbers["b"]
    encoder = (
        PCRBMRegressor(random_state=0, max_epochs=3, model_options={"members": 2})
        .fit(numbers, label)
        .encoder_
    )
    rows = numbers[100:200]
    explained = encoder.explain(rows)
    assert explained.index.equals(rows.index)
    slopes = [np.polyfit(rows[name], explained[name], 1)[0] for name in "abcd"]
    assert slopes == pytest.approx([300, -100, 0, 0], abs=25)
    assert (encoder.predict(rows) - explained.sum(axis=1)).std() < 5
    assert encoder.importances()["importance"].tolist() == pytest.approx(
        [0.75, 0.25, 0, 0], abs=0.05
    )


@pytest.mark.parametrize("heads", ["auto", "views"])
def test_a_classifier_is_explained_by_the_column_that_decides(numbers, heads):
    options = {"heads": heads, "steps_per_epoch": 20}
    model = PCRBMClassifier(random_state=0, max_epochs=1, model_options=options)
    encoder = model.fit(numbers, numbers["c"] > 0).encoder_
    assert encoder.importances().index[0] == "c"
    explained = encoder.explain(numbers[numbers["c"].abs() > 0.5])
    assert (explained["c"] > 0).mean() > 0.95


def test_a_class_units_explanation_adds_up_to_the_log_odds(numbers):
    label = numbers["a"] - numbers["b"] + np.random.default_rng(1).normal(size=len(numbers)) > 0
    encoder = (
        PCRBMClassifier(random_state=0, max_epochs=1, model_options={"steps_per_epoch": 5})
        .fit(numbers, label)
        .encoder_
    )
    rows = numbers[encoder.predict(numbers).astype(bool)][:60]
    log_odds = np.diff(np.log(encoder.predict_proba(rows)))[:, 0]
    assert (log_odds - encoder.explain(rows).sum(axis=1)).std() < 0.02 * log_odds.std()


def test_an_explanation_adds_up_across_a_sharp_curved_boundary():
    points, label = make_moons(300, noise=0.1, random_state=0)
    rows = pd.DataFrame(points, columns=["p", "q"])
    encoder = PCRBMClassifier(random_state=0, max_epochs=2).fit(rows, label).encoder_
    rows = rows[encoder.predict(rows) == 1][:40]
    log_odds = np.diff(np.log(encoder.predict_proba(rows).astype(float)))[:, 0]
    explained = encoder.explain(rows)
    of_runner_up = log_odds - explained.sum(axis=1)
    misses = (of_runner_up - of_runner_up.median()).abs() / explained.abs().sum(axis=1)
    assert misses.max() < 0.05


@pytest.mark.parametrize("readout", ["mixture", "graph"])
def test_a_rows_explanation_is_its_own(loans, segment, readout, tmp_path):
    rows = loans(0)[0]
    encoder = segment(rows, readout=readout).encoder_
    rows.loc[3, "income"] = None
    explained = encoder.explain(rows[:50])
    assert explained.loc[3, "income"] == 0
    assert explained.abs().idxmax(axis=1).isin(["income", "debt", "home"]).all()
    encoder.save(tmp_path)
    with torch.inference_mode():
        alone = lightning_rbm.load(tmp_path).explain(rows[7:8])
    pd.testing.assert_frame_equal(alone, explained[7:8], atol=1e-3)
    assert all(parameter.grad is None for parameter in encoder.parameters())


class BySign(Readout):
    def forward(self, activations):
        is_high = activations.codes.numpy()[:, 0] > 0.5
        return torch.tensor(np.column_stack([is_high, ~is_high])).float()


def test_a_readout_without_a_gradient_is_fitted_but_not_explained(fit, numbers):
    class Model(MCAE):
        def fit_readout(self, activations, labels):
            return BySign([0, 1])

    encoder = fit(Model(2, epochs=1, steps_per_epoch=2), numbers).encoder
    for ask in (encoder.importances, lambda: encoder.explain(numbers)):
        with pytest.raises(InputError, match="no gradient"):
            ask()


def test_a_model_says_what_it_cannot_explain(numbers, old_encoder, old_table):
    density = RBMImputer(max_epochs=1, model_options={"steps_per_epoch": 1}).fit(numbers).encoder_
    with pytest.raises(InputError, match="no prediction to explain"):
        density.explain(numbers)
    with pytest.raises(InputError, match="Only clusters have profiles"):
        density.profiles()
    old, rows = lightning_rbm.load(old_encoder), pd.read_csv(old_table)
    for ask in (old.profiles, old.importances, lambda: old.explain(rows), lambda: old.drift(rows)):
        with pytest.raises(InputError, match="holds no reference"):
            ask()


def test_the_findings_are_stored_with_the_encoder_and_the_checkpoint(loans, trainer, tmp_path):
    rows, model, run = (
        loans(0)[0],
        MCAE(3, epochs=1, steps_per_epoch=5),
        trainer(),
    )
    run.fit(model, lightning_rbm.RBMDataModule(rows, id="loan_id"))
    run.save_checkpoint(tmp_path / "last.ckpt")
    model.encoder.save(tmp_path / "saved")
    resumed = MCAE.load_from_checkpoint(tmp_path / "last.ckpt")
    pd.testing.assert_frame_equal(resumed.profiles(), model.profiles())
    for copy in (lightning_rbm.load(tmp_path / "saved").half().float(), resumed.encoder):
        pd.testing.assert_frame_equal(copy.profiles(), model.profiles())
        pd.testing.assert_frame_equal(copy.importances(), model.encoder.importances())
        pd.testing.assert_frame_equal(copy.drift(rows[:200]), model.encoder.drift(rows[:200]))


def test_a_house_is_not_charged_for_a_pool_that_it_lacks():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(800, 3)), columns=["area", "age", "garden"])
    rows["pool"] = np.where(np.arange(800) % 100, 0, rng.uniform(200, 800, 800))
    price = 3 * rows["area"] - 2 * rows["age"] + rows["garden"] + 2 * (rows["pool"] > 0)
    encoder = PCRBMRegressor(max_epochs=4, random_state=0).fit(rows, price).encoder_
    assert (encoder.explain(rows[1:50])["pool"] == 0).all()
    before = encoder.predict(rows)
    shuffled = {name: rows.assign(**{name: rng.permutation(rows[name])}) for name in rows}
    moves = pd.Series(
        {name: abs(encoder.predict(x) - before).mean() for name, x in shuffled.items()}
    )
    found = encoder.importances()["importance"]
    assert found.to_dict() == pytest.approx((moves / moves.sum()).to_dict(), abs=0.05)
