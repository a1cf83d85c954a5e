import json
import sys

import numpy as np
import pytest
import torch
from sklearn.datasets import load_breast_cancer, load_digits, make_circles
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lightning_rbm
from lightning_rbm import PCRBM, ExpPCRBM, InputError, PCRBMClassifier

THREE_VIEWS = {"a": "spend", "b": "visits", "c": ["age", "member", "region", "country"]}
SHORT = {"steps_per_epoch": 10, "seed": 0}


def test_probabilities_are_as_good_as_logistic_regressions(separation):
    rows, labels = load_breast_cancer(return_X_y=True)
    ours = PCRBMClassifier({"mean": "1..10", "rest": "11..30"}, max_epochs=1, random_state=0)
    theirs = make_pipeline(StandardScaler(), LogisticRegression())
    losses = [
        log_loss(labels[1::2], m.fit(rows[::2], labels[::2]).predict_proba(rows[1::2]))
        for m in (ours, theirs)
    ]
    assert losses[0] < 1.2 * losses[1]
    assert separation(ours.transform(rows), labels) > 1


def test_a_curved_boundary():
    rows, labels = make_circles(300, noise=0.08, factor=0.5, random_state=0)
    model = PCRBMClassifier(random_state=0).fit(rows[:200], labels[:200])
    assert model.score(rows[200:], labels[200:]) > 0.95


def test_unlabelled_rows_help():
    rows, truth = load_digits(return_X_y=True)
    known = np.concatenate([np.flatnonzero(truth == digit)[:3] for digit in range(10)])
    labels = np.where(np.isin(np.arange(len(truth)), known), truth, -1)
    helped = PCRBMClassifier(unlabelled=-1, max_epochs=2, model_options={}, random_state=0).fit(
        rows, labels
    )
    assert helped.classes_.tolist() == list(range(10))
    alone = LogisticRegression(max_iter=500).fit(rows[known], truth[known])
    assert helped.score(rows, truth) > alone.score(rows, truth) + 0.05


@pytest.mark.parametrize("model", [ExpPCRBM, PCRBM])
def test_any_view_may_be_missing_in_training_and_prediction(model, fit, shop, movement):
    for view, columns in enumerate(THREE_VIEWS.values()):
        shop.loc[shop.index // 3 % 5 == view, columns] = None
    model = fit(model(epochs=4, **SHORT), shop, label="label", views=THREE_VIEWS)
    encoder = model.encoder
    np.testing.assert_allclose(encoder.predict_proba(shop).sum(1), 1)
    assert (encoder.predict(shop) == shop["label"]).mean() > 0.95
    assert movement(model) > 0.01


@pytest.mark.parametrize(("model", "heads"), [(ExpPCRBM, "auto"), (PCRBM, "views")])
def test_the_values_of_an_absent_view_change_no_prediction(model, heads, fit, shop):
    shop.loc[::4, "spend"] = None

    def trained(hidden_value):
        class Altered(model):
            def loss_terms(self, batch):
                masked = batch.views["a"].where(batch.mask["a"], hidden_value)
                return super().loss_terms(batch._replace(views=batch.views | {"a": masked}))

        encoder = fit(
            Altered(epochs=1, heads=heads, **SHORT),
            shop,
            label="label",
            views=THREE_VIEWS,
        ).encoder
        visible = encoder.model.visible(encoder.cells(shop))
        visible.values[0][~visible.present[0]] = hidden_value
        return encoder.probabilities(encoder.model(visible))

    assert torch.equal(trained(0.0), trained(0.9))


def test_rows_that_never_pair_views_are_refused(fit, shop):
    shop.loc[::2, "spend"], shop.loc[1::2, "visits"] = None, None
    with pytest.raises(InputError, match="No training row has two views"):
        fit(
            ExpPCRBM(),
            shop[["spend", "visits", "label"]],
            label="label",
            views={"a": "spend", "b": "visits"},
        )


def test_each_pair_of_views_has_its_own_weight(fit, shop):
    model = PCRBM(
        consistency=0,
        pair_consistency={"c": {"a": 200}},
        learning_rate=0.03,
        epochs=25,
        head_steps=1,
        seed=0,
    )
    encoder = fit(model, shop, label="label", views=THREE_VIEWS).encoder
    a, b, c = (encoder.transform(shop, view) for view in "abc")
    assert np.nanmean(abs(a - c)) < np.nanmean(abs(a - b)) / 2
    with pytest.raises(InputError, match="`pair_consistency` cannot be 'd'"):
        fit(PCRBM(pair_consistency={"a": {"d": 1}}), shop, label="label", views=THREE_VIEWS)


@pytest.mark.parametrize("val_fraction", [0.3, 0])
def test_the_heads_shares_follow_the_better_view_unless_given(fit, shop, val_fraction):
    shop = shop[["spend", "label"]].assign(noise=np.random.default_rng(0).random(len(shop)))
    data = {
        "label": "label",
        "views": {"good": "spend", "bad": "noise"},
        "val_fraction": val_fraction,
    }
    assert fit(PCRBM(epochs=2, seed=0), shop, **data).encoder.readout.shares[0] > 0.7
    given = PCRBM(epochs=2, head_shares={"bad": 3, "good": 1})
    assert fit(given, shop, **data).encoder.readout.shares.tolist() == [0.25, 0.75]


@pytest.mark.parametrize("units", ["gaussian", "poisson", "softplus", "arcsinh"])
@pytest.mark.parametrize("side", ["visible_units", "hidden_units"])
def test_every_unit_type_trains_on_either_side(fit, shop, units, side, movement):
    model = PCRBM(
        **{"visible_units": "auto", side: units}, hidden_sizes=[12], epochs=5, head_steps=5, seed=0
    )
    assert fit(model, shop, label="label", views=THREE_VIEWS).scores["accuracy"] > 0.9
    assert movement(model) > 0.01


def test_a_users_own_units_are_named_in_a_recipe_and_load_without_their_code(
    lightning, refused, shop, shop_file, tmp_path
):
    (tmp_path / "my_units.py").write_text(
        "from lightning_rbm import SmoothUnits\n"
        "class Tanh(SmoothUnits):\n    def activation(self, x): return x.tanh()\n"
        "class Wave(SmoothUnits):\n    def activation(self, x): return x.sin()\n"
    )
    recipe = {
        "model": {
            "init_args": {
                "hidden_units": "my_units.Tanh",
                "epochs": 1,
                "heads": "views",
            }
        }
    }
    (tmp_path / "mine.yaml").write_text(json.dumps(recipe))
    fit = (
        "fit",
        "-c",
        "classify",
        "--data.path",
        shop_file,
        "--data.label=label",
        "--registry.name=m",
        "--run.pictures=false",
    )
    lightning(*fit, "-c", "mine.yaml")
    assert "increasing" in refused(*fit, "--model.hidden_units", "my_units.Wave")
    del sys.modules["my_units"]
    (tmp_path / "my_units.py").unlink()

    encoder = lightning_rbm.load("models:/m/1")
    codes = encoder.transform(shop)
    assert -1 <= codes.min() < 0 < codes.max() <= 1
    assert (encoder.predict(shop) == shop["label"]).mean() > 0.95


def test_a_class_with_one_row_trains(fit, shop):
    shop.loc[0, "label"] = "odd"
    model = fit(ExpPCRBM(epochs=1, **SHORT), shop, label="label")
    assert "odd" in model.encoder.classes
    assert model.scores["accuracy"] > 0.9
