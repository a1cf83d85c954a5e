"""Whether the printed scores hold on new subjects, and what a fit says of a useless model."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import lightning_rbm
from lightning_rbm import (
    MCAE,
    BaselineWarning,
    DensityRBM,
    ExpPCRBM,
    NoStructureWarning,
    RegressionRBM,
)
from lightning_rbm.cli import main


def subjects(seed, count, signal):
    """Eight nearly equal rows for each subject, whose outcome follows `a` by this `signal`."""
    rng, who = np.random.default_rng(seed), np.arange(count).repeat(8)
    traits = rng.normal(size=(count, 6))
    rows = pd.DataFrame(traits[who] + rng.normal(0, 0.1, (len(who), 6)), columns=[*"abcdef"])
    outcome = (signal * traits[:, 0] + rng.normal(size=count))[who]
    return rows.assign(subject=[f"S{seed}-{n}" for n in who]), outcome


def noise(**columns):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(600, 3)), columns=[*"abc"])
    return rows.assign(claims=rng.poisson(0.3, 600), shop=rng.choice([*"xyz"], 600), **columns)


@pytest.mark.parametrize(("seed", "signal", "folds"), [(0, 0, []), (1, 2, [3])])
def test_the_printed_accuracy_holds_on_new_subjects(lightning, seed, signal, folds):
    rows, outcome = subjects(seed, 120, signal)
    rows.assign(ill=outcome > 0).to_csv("t.csv", index=False)
    options = ["--data.id=subject", "--data.label=ill", *(f"--data.folds={n}" for n in folds)]
    options += ["--model.epochs=6", "--run.pictures=false", "--registry.name=m"]
    printed = lightning("fit", "-c", "classify", "--data.path=t.csv", *options)
    assert "Groups       120 groups, by 'subject'" in printed
    score, margin = map(float, re.search(r"accuracy (\S+) ± (\S+)", printed).groups())
    new, outcome = subjects(99, 1000, signal)
    true = (lightning_rbm.load("models:/m/1").predict(new) == (outcome > 0)).mean()
    assert abs(score - true) <= margin < 0.25
    assert ("Verdict      The model beats" in printed) == bool(signal)
    assert ("Folds' s.d.  accuracy" in printed) == bool(folds)


def test_about_one_margin_in_twenty_misses_the_score_on_new_subjects(fit):
    misses = 0
    for seed in range(8):
        signal, folds = seed % 2, 3 if seed % 4 > 1 else None
        (rows, outcome), (new, true) = subjects(seed, 120, signal), subjects(99, 1000, signal)
        model = fit(ExpPCRBM(epochs=6, seed=0), rows, label=outcome > 0, id="subject", folds=folds)
        error = model.scores["accuracy"] - (model.encoder.predict(new) == (true > 0)).mean()
        misses += abs(error) > model.scores["accuracy_margin"]
    assert misses <= 1


def test_a_split_by_rows_would_flatter_those_subjects(fit):
    rows, outcome = subjects(0, 120, 0)
    model = fit(ExpPCRBM(epochs=6, seed=0), rows, label=outcome > 0, id="subject", group=False)
    assert model.scores["accuracy"] - model.scores["accuracy_margin"] > 0.7


@pytest.mark.filterwarnings("error::lightning_rbm.errors.BaselineWarning")
def test_a_regressions_scores_and_intervals_hold_on_new_subjects(fit):
    rows, outcome = subjects(3, 250, 2)
    model = fit(RegressionRBM(epochs=6, seed=0), rows, label=outcome, id="subject")
    new, outcome = subjects(99, 1000, 2)
    rmse = np.sqrt(np.mean((model.encoder.predict(new) - outcome) ** 2))
    assert abs(model.scores["rmse"] - rmse) <= model.scores["rmse_margin"] < 0.35
    lower, upper = model.encoder.predict_interval(new).T
    assert 0.84 < ((lower <= outcome) & (outcome <= upper)).mean() < 0.96


def test_folds_leave_the_model_of_all_rows_as_it_is(fit, shop):
    short = {"epochs": 2, "steps_per_epoch": 10, "seed": 0}
    model = fit(ExpPCRBM(**short), shop, label="label", folds=3)
    plain = fit(ExpPCRBM(**short), shop, label="label", test_fraction=0)
    assert (model.encoder.predict_proba(shop) == plain.encoder.predict_proba(shop)).all()
    assert model.scores["log_loss_std"] > 0
    assert "of 150 cross-validated rows" in model.encoder.verdict
    assert plain.encoder.verdict is None


def test_a_comparison_keeps_subjects_apart(lightning):
    rows, outcome = subjects(0, 100, 0)
    rows.assign(ill=outcome > 0).to_csv("t.csv", index=False)
    nearest = {"class_path": "sklearn.neighbors.KNeighborsClassifier"}
    data = {"path": "t.csv", "label": "ill", "id": "subject"}
    sets = {"grouped": data, "by_row": data | {"group": False}}
    plan = {"task": "classification", "data": sets, "methods": {"knn": nearest}}
    Path("c.yaml").write_text(yaml.dump(plan))
    lightning("compare", "--config", "c.yaml", "--output", "out")
    accuracy = pd.read_csv("out/cells.csv").groupby("set")["accuracy"].mean()
    assert accuracy["grouped"] < 0.65 < 0.95 < accuracy["by_row"]


@pytest.mark.filterwarnings("always::lightning_rbm.errors.BaselineWarning")
def test_a_classifier_that_catches_nothing_says_so_everywhere(store, capsys):
    noise(fraud=np.where(np.arange(600) % 30, "no", "yes")).to_csv("t.csv", index=False)
    options = "--data.label=fraud", "--model.epochs=2", "--run.pictures=false", "--registry.name=m"
    main(["fit", "-c", "classify", "--data.path=t.csv", *options])
    assert "Warning: The model does not beat the baseline" in capsys.readouterr().err
    encoder = lightning_rbm.load("models:/m/1")
    assert "96.7% of 120 test rows right, against 96.7%, and catches 0 of the 4" in encoder.verdict
    page = store.client.get_model_version("m", 1).description
    assert page.startswith(f"Warning: {encoder.verdict}")
    assert "a prediction of 'fraud'" in page
    assert "The positive class is 'yes', predicted from a probability of 0.5" in page
    assert encoder.with_threshold(0.01).verdict is None


def test_a_classifier_that_only_ranks_is_told_to_move_its_threshold(fit):
    rows = noise()
    rows["fraud"] = rows["a"] + rows.pop("b") / 2 > 1.2
    with pytest.warns(BaselineWarning):
        model = fit(ExpPCRBM(epochs=3, threshold=0.999, seed=0), rows, label="fraud")
    assert "another `threshold` may help" in model.encoder.verdict


@pytest.mark.parametrize(("model", "label"), [(RegressionRBM, "a"), (DensityRBM, None)])
def test_a_model_of_noise_does_not_beat_its_baseline(fit, model, label):
    with pytest.warns(BaselineWarning, match="does not"):
        fit(model(epochs=4, seed=0), noise(), label=label)


def test_the_verdict_on_clusters(fit, segments):
    assert re.match(
        r"The 3 clusters beat a single group: .* all of them are stable", segments.verdict
    )
    with pytest.warns(NoStructureWarning):
        model = fit(MCAE(3, epochs=1, seed=0), noise()[[*"abc"]])
    assert model.encoder.verdict.startswith("The 3 clusters do not beat a single group")


def test_a_density_measures_its_fills_on_rows_that_it_has_not_seen(fit):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(200, 30))).add_prefix("x")
    rows["x1"] = rows["x0"] + rng.normal(0, 0.1, 200)
    rows.loc[:1, "x5"] = 40, 50
    with pytest.warns(BaselineWarning):  # On their own rows, 30 factors would seem to work.
        card = fit(DensityRBM(epochs=4, seed=0), rows).encoder.card
    ratios = pd.Series({fill["column"]: 1 - fill["gain"] for fill in card.fills})
    assert ratios[:2].max() < 0.4
    assert ratios[2:].median() > 0.99
    assert [card.outliers[0][key] for key in ("column", "side")] == ["x5", "high"]
    first = card.marginals[0]
    assert sum(first["real"]) == pytest.approx(1)
    assert first["samples"] == pytest.approx(first["real"], abs=0.12)


def test_a_version_page_lists_every_input_and_writes_numbers_plainly(fit, store):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(600, 73))).add_prefix("Column_")
    rows["price"] = 1e5 * rows["Column_0"] + rng.normal(0, 17_000, 600)
    model = fit(RegressionRBM(epochs=3, seed=0), rows, label="price")
    lightning_rbm.register(model.encoder, "m")
    version = store.client.get_model_version("m", 1)
    assert re.findall(r"'(Column_\d+)'", version.description) == list(rows)[:-1]
    assert version.tags["rmse"] == f"{model.scores['rmse']:.0f}"
    assert version.tags["label"] == "price"


def test_the_verdict_quotes_the_figure_that_decided(fit):
    rows = noise()
    kinds = np.where(np.arange(600) < 3, "rare", np.where(rows["a"] > 0, "high", "low"))
    verdict = fit(ExpPCRBM(epochs=3, seed=0), rows, label=kinds).encoder.verdict
    assert re.match(r"The model beats .* gets 9\d.\d% of 120 test rows right", verdict)
    is_fraud = rows["a"] + rows.pop("b") > 1.8
    model = fit(ExpPCRBM(epochs=3, class_weight="balanced", seed=0), rows, label=is_fraud)
    assert re.match(r"The model beats .* balanced accuracy .* against 50.0%", model.encoder.verdict)


def test_the_verdict_says_what_was_not_tested(fit):
    rows, sites = noise(), np.arange(600) // 200
    with pytest.warns(lightning_rbm.DataWarning, match="The test has 33.3%"):
        model = fit(RegressionRBM(epochs=2, seed=0), rows, label=rows["a"] * 2, group=sites)
    assert "One row or group is too few" in model.encoder.verdict
    model = fit(RegressionRBM(epochs=3, seed=0), rows, label=rows["a"] * 2, group=sites, folds=3)
    assert model.encoder.verdict.startswith("The model beats")
    kinds, groups = np.where(sites, rows["a"] > 0, 2), np.where(sites, np.arange(600), 0)
    model = fit(ExpPCRBM(epochs=1, seed=0), rows, label=kinds, group=groups, folds=2)
    assert "No row of the class 2 was tested" in model.encoder.verdict


def test_a_density_writes_dates_and_amounts_as_such(fit):
    rows = noise()[["a"]].assign(price=lambda t: [f"${100 + 9 * a:.2f}" for a in t["a"]])
    rows["day"] = (pd.Timestamp("2026-06-01") + pd.to_timedelta((50 * rows["a"]).round(), "D"))[
        :500
    ]
    card = fit(DensityRBM(epochs=1, seed=0), rows, dates="day").encoder.card
    assert [fill["column"] for fill in card.fills] == ["a", "price", "day"]
    assert re.fullmatch(r"\$[\d.]+ [\d.]+ days", " ".join(f["plain"] for f in card.fills[1:]))
    assert re.fullmatch(r"2026-\d\d-\d\d to 2026-\d\d-\d\d", card.marginals[2]["levels"][1])
