"""Class weights and the threshold, on every path that predicts."""

import json

import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn import metrics

from lightning_rbm import MCAE, PCRBM, DataWarning, ExpPCRBM, InputError, PCRBMClassifier, load
from lightning_rbm.models.imbalance import best_threshold
from lightning_rbm.readouts.decision import DecisionRule
from lightning_rbm.reporting import pictures

SHORT = {"hidden_sizes": [8], "epochs": 1, "steps_per_epoch": 10, "learning_rate": 0.1, "seed": 0}


@pytest.fixture(scope="module")
def payments():
    """The rare class sorts first, and overlaps the other."""
    is_fraud = np.arange(600) % 10 == 0
    values = np.random.default_rng(0).normal(size=(600, 3)) + 0.8 * is_fraud[:, None]
    return pd.DataFrame(values, columns=[*"abc"]).assign(label=np.where(is_fraud, "fraud", "ok"))


@pytest.fixture(scope="module")
def fitted(fit, payments):
    def fitted(rows=payments, **options):
        return fit(ExpPCRBM(**SHORT | options), rows, label="label")

    return fitted


@pytest.fixture(scope="module")
def plain(fitted):
    return fitted()


def test_class_weights_correct_the_prior(fitted, plain, payments):
    before = plain.encoder.predict_proba(payments)
    for class_weight, odds in (({"fraud": 4}, 4), ({"ok": 2}, 0.5), ("balanced", 9)):
        model = fitted(class_weight=class_weight)
        after = model.encoder.predict_proba(payments)
        np.testing.assert_allclose(after[:, 0] / after[:, 1], odds * before[:, 0] / before[:, 1])
        np.testing.assert_allclose(after.sum(1), 1)
        assert model.scores["cv_brier"] != plain.scores["cv_brier"]


def test_a_weight_of_zero_leaves_probabilities():
    certain = torch.tensor([[1.0, 0.0]])
    assert DecisionRule([0.0, 1.0]).reweigh(certain).tolist() == [[0, 1]]


def test_the_threshold_is_about_the_rarer_class_unless_one_is_named(fitted, plain, payments):
    chances = plain.encoder.predict_proba(payments)
    assert (plain.encoder.positive_class, plain.encoder.threshold) == ("fraud", None)
    low = fitted(threshold=0.2).encoder.predict(payments) == "fraud"
    assert (low == (chances[:, 0] >= 0.2)).all()
    assert low.sum() > (plain.encoder.predict(payments) == "fraud").sum()
    named = fitted(threshold=0.9, positive_class="ok").encoder.predict(payments) == "ok"
    assert (named == (chances[:, 1] >= 0.9)).all()


@pytest.mark.parametrize(
    ("name", "score", "options"),
    [
        ("f1", metrics.f1_score, {}),
        ("macro_f1", metrics.f1_score, {"average": "macro"}),
        ("balanced_accuracy", metrics.balanced_accuracy_score, {}),
        ("accuracy", metrics.accuracy_score, {}),
    ],
)
def test_no_threshold_beats_the_tuned_one(name, score, options):
    rng = np.random.default_rng(0)
    chances, weights = rng.beta(1, 3, 150).round(2), rng.exponential(size=150) ** 2
    truth = rng.random(150) < chances

    def at(threshold):
        return score(truth, chances >= threshold, sample_weight=weights, **options)

    tuned = best_threshold(name, chances, truth, weights)
    assert at(tuned) == pytest.approx(max(map(at, [*np.unique(chances), 1])))


def test_tuning_follows_the_class_weights_and_ignores_the_test_rows(fitted, plain, payments):
    tuned = fitted(threshold="balanced_accuracy")
    assert 0.03 < tuned.encoder.threshold < 0.25
    altered = payments.copy()
    altered.loc[tuned.data.split.test, ["a", "b", "c"]] *= -1
    assert (
        fitted(altered, threshold="balanced_accuracy").encoder.threshold == tuned.encoder.threshold
    )
    both = fitted(threshold="balanced_accuracy", class_weight="balanced").encoder
    assert (both.predict(payments) == tuned.encoder.predict(payments)).mean() > 0.99


def test_without_cross_validation_the_validation_rows_tune(fit, payments):
    model = fit(PCRBM(epochs=1, threshold="f1", seed=0), payments, label="label")
    rows = payments.iloc[model.data.split.val]
    chances, truth = model.encoder.predict_proba(rows)[:, 0], (rows["label"] == "fraud").to_numpy()
    assert model.encoder.threshold == pytest.approx(best_threshold("f1", chances, truth, None))


@pytest.mark.filterwarnings("ignore:Columns that had two values in training")
def test_too_few_rows_to_tune_give_a_warning(fitted, payments):
    with pytest.warns(DataWarning, match="`threshold` is not tuned"):
        assert fitted(payments[:3], threshold="f1").encoder.threshold is None


def test_every_path_honours_the_rule(lightning, store, payments, monkeypatch):
    shown, draw = [], pictures.confusion
    monkeypatch.setattr(pictures, "confusion", lambda *args: shown.append(args) or draw(*args))
    payments = payments[:300]
    payments.to_csv("rows.csv", index=False)
    output = lightning(
        *("fit", "-c", "classify", "--data.path=rows.csv", "--data.label=label"),
        *(
            "--model.epochs=1",
            "--model.steps_per_epoch=5",
            "--model.learning_rate=0.01",
            "--model.threshold=balanced_accuracy",
            "--registry.name=fraud",
        ),
        *(),
        *("--model.class_weight", "{fraud: 2}"),
    )
    encoder = load("models:/fraud/1")
    chances = encoder.predict_proba(payments)
    expected = np.where(chances[:, 0] >= encoder.threshold, "fraud", "ok").tolist()
    assert expected != encoder.classes[chances.argmax(1)].tolist()
    assert f"'fraud', predicted from a probability of {encoder.threshold:.4g}" in output

    (run,) = store.client.search_runs([store.experiment_id()])
    assert run.data.metrics["threshold"] == encoder.threshold
    assert run.data.tags["positive_class"] == "fraud"
    truth, predicted = shown[0][:2]
    assert (predicted == "fraud").mean() > 0.15
    assert run.data.metrics["accuracy"] == pytest.approx((truth == predicted).mean())
    accuracy = (payments["label"] == expected)[1:].mean()
    payments[1:].to_csv("others.csv", index=False)
    scored = lightning("test", "--ckpt_path=last", "--data.path=others.csv")
    assert f"accuracy {accuracy:.4f}" in scored

    lightning("encode", "models:/fraud/1", "rows.csv", "-o", "encoded.csv")
    lightning("predict", "--ckpt_path=last", "-o", "predicted.csv")
    with store.as_default():
        served = mlflow.pyfunc.load_model("models:/fraud/1").predict(payments)
    for frame in (pd.read_csv("encoded.csv"), pd.read_csv("predicted.csv"), served):
        assert frame["prediction"].tolist() == expected
        np.testing.assert_allclose(frame["probability_fraud"], chances[:, 0], atol=1e-5)

    lightning("export", "models:/fraud/1", "-o", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    _, probabilities, prediction = session.run(None, {"numbers": payments[[*"abc"]].to_numpy()})
    np.testing.assert_allclose(probabilities, chances, atol=1e-4)
    assert prediction.tolist() == expected
    assert json.loads(session.get_modelmeta().custom_metadata_map["positive_class"]) == "fraud"


@pytest.mark.parametrize(("rare", "usual"), [("yes", "no"), (1, 0)])
def test_the_command_line_names_classes_that_yaml_reads_otherwise(rare, usual, lightning, payments):
    payments.assign(label=np.where(payments["label"] == "fraud", rare, usual)).to_csv(
        "rows.csv", index=False
    )
    lightning(
        *("fit", "-c", "classify", "--data.path=rows.csv", "--data.label=label"),
        *("--model.epochs=2", "--trainer.max_epochs=1", "--run.pictures=false"),
        "--model.steps_per_epoch=2",
        *("--model.class_weight", f"{{{rare}: 4}}", f"--model.positive_class={usual}"),
        *("--model.threshold=0.3", "--registry.name=fraud"),
    )
    lightning("fit", "--ckpt_path=last")
    assert load("models:/fraud/2").readout.decision_rule == DecisionRule([0.25, 1], 0, 0.3)


def test_a_stored_model_takes_another_threshold(plain, payments, tmp_path):
    plain.encoder.with_threshold(0.15).save(tmp_path)
    changed = load(tmp_path)
    assert (plain.encoder.threshold, changed.threshold) == (None, 0.15)
    chances = plain.encoder.predict_proba(payments)[:, 0]
    assert ((changed.predict(payments) == "fraud") == (chances >= 0.15)).all()
    assert (changed.with_threshold(None).predict(payments) == plain.encoder.predict(payments)).all()
    with pytest.raises(InputError, match="from 0 to 1"):
        changed.with_threshold(15)
    with pytest.raises(InputError, match="must be 'fraud' or 'ok'"):
        changed.with_threshold(0.1, "theft")


def test_a_model_without_a_positive_class_must_be_given_one(plain, fit, payments):
    description = plain.encoder.describe()
    del description["readout"]["decision_rule"]
    older = plain.encoder.restore(description, plain.encoder.state_dict())
    with pytest.raises(InputError, match="Give `positive_class`"):
        older.with_threshold(0.2)
    assert set(older.with_threshold(0, "fraud").predict(payments)) == {"fraud"}
    with pytest.raises(InputError, match="A clustering cannot"):
        fit(MCAE(2, readout="kmeans", **SHORT), payments, label="label").encoder.with_threshold(
            0.2, 0
        )


def test_the_estimator_names_classes_as_y_does(payments):
    rows, y = payments[[*"abc"]], np.where(payments["label"] == "fraud", 1, 7)
    options = {"hidden_sizes": [8], "max_epochs": 1, "random_state": 0}
    options["model_options"] = {"steps_per_epoch": 5}
    before = PCRBMClassifier(**options).fit(rows, y).predict_proba(rows)[:, 0]
    model = PCRBMClassifier(class_weight={1: 3}, threshold=0.9, positive_class=7, **options)
    after = model.fit(rows, y).predict_proba(rows)
    np.testing.assert_allclose(after[:, 0], 3 * before / (1 + 2 * before))
    assert (model.predict(rows) == np.where(after[:, 1] >= 0.9, 7, 1)).all()
    assert (model.encoder_.predict(rows) == model.predict(rows)).all()
    with pytest.raises(InputError, match=r"names 0, which is not a class\. The classes are 1, 7"):
        PCRBMClassifier(class_weight={0: 2}).fit(rows, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weight": {"rich": 2}}, "names 'rich', which is not a class"),
        ({"class_weight": {"": 2}}, "names '', which is not a class"),
        ({"class_weight": {"loyal": -1}}, "must be 0 or more"),
        ({"class_weight": {"loyal": 1, "Loyal": 2}}, "twice"),
        ({"class_weight": dict.fromkeys(["loyal", "young", "thrifty"], 0)}, "0 for every class"),
        ({"class_weight": "equal"}, "takes 'balanced'"),
        ({"threshold": 0.3}, "`threshold` needs a label with two classes"),
        ({"positive_class": "loyal"}, "`positive_class` needs a label with two classes"),
        ({"threshold": 1.5}, "from 0 to 1"),
        ({"threshold": "f11"}, "Did you mean 'f1'"),
    ],
)
def test_mistakes_are_refused(options, message, fitted, shop):
    with pytest.raises(InputError, match=message):
        fitted(shop, **options)
