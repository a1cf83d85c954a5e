import hashlib
import os
import signal
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from mlflow import MlflowClient, MlflowException

from lightning_rbm import DataWarning, InputError
from lightning_rbm.comparison.methods import EstimatorMethod, build_method
from lightning_rbm.comparison.plan import LabelledData, Plan
from lightning_rbm.comparison.report import Report
from lightning_rbm.comparison.runner import EXPERIMENT, Cell, Comparison, cells_of
from lightning_rbm.reporting import pictures
from lightning_rbm.storage.recipes import RECIPES, read_config
from lightning_rbm.training.module import RBMModule

IRIS = {"path": "sklearn:iris", "label": "target", "views": {"a": "1..2", "b": "3..4"}}
QUICK = {"epochs": 1, "steps_per_epoch": 10}


@pytest.fixture
def recipe(store, shop_file, shop_views):
    def recipe(task, methods, **more):
        data = {
            "<b>shop</b>": {"path": shop_file.name, "label": "label", "views": shop_views},
            "iris": IRIS,
        }
        plan = {"task": task, "data": data, "methods": methods, **more}
        Path("mine.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
        return "compare", "--folder", shop_file.parent, "--config", "mine.yaml"

    return recipe


def runs(store):
    found = store.client.search_runs([store.experiment_id(EXPERIMENT)])
    (parent,) = [run for run in found if "comparison" in run.data.tags]
    children = [r for r in found if r.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert len(children) == len(found) - 1
    return parent, children


def test_a_row_without_any_value_is_left_out(shop, tmp_path):
    shop.loc[3, "spend":"country"] = None
    shop.to_csv(tmp_path / "rows.csv", index=False)
    data = LabelledData.read("set", {"path": "rows.csv", "label": "label"}, tmp_path)
    assert len(data.labels) == 149


def summary():
    return pd.read_csv("comparisons/mine/summary.csv").set_index(["set", "method"])


@pytest.mark.filterwarnings("default:In column 'method', cells that a spreadsheet would run")
def test_a_clustering_comparison(recipe, lightning, store):
    methods = {
        "ours": {"recipe": "cluster", "init_args": QUICK},
        "k-means": "kmeans",
        "mixture": {
            "class_path": "sklearn.mixture.GaussianMixture",
            "clusters_argument": "n_components",
        },
        "=one": "one_cluster",
    }
    output = lightning(*recipe("clustering", methods, seeds=[0, 1]))
    parent, children = runs(store)
    assert (parent.info.status, len(children)) == ("FINISHED", 16)
    assert summary().loc["iris", "clusters_mean"].to_dict() == {
        "ours": 3,
        "k-means": 3,
        "mixture": 3,
        "'=one": 1,
    }
    assert summary().loc[("<b>shop</b>", "k-means"), "nmi_mean"] == pytest.approx(1)
    ours = [c.data.metrics["nmi"] for c in children if c.info.run_name.startswith("ours on iris")]
    assert f"{np.mean(ours):.3f} ± {np.std(ours, ddof=1):.3f}" in output

    report = Path("comparisons/mine/report.md").read_text()
    assert all(test in report for test in ("Friedman aligned ranks: T", "Friedman: chi", "Nemenyi"))
    assert "<b>" not in report
    artifacts = {file.path for file in store.client.list_artifacts(parent.info.run_id)}
    assert artifacts == {"report.md", "summary.csv", "cells.csv", "critical-difference.png"}


def test_an_edited_comparison_keeps_nothing_stale(recipe, lightning, store, monkeypatch):
    methods = {"k/means": "kmeans", "one": "one_cluster", "spectral": "spectral"}
    lightning(*recipe("clustering", methods))
    assert not store.client.search_runs([store.experiment_id()])
    monkeypatch.setattr(EstimatorMethod, "score", lambda *_: 1 / 0)  # Nothing needs to run again.

    output = lightning(*recipe("clustering", {"k/means": "kmeans", "one": "one_cluster"}))
    parent, children = runs(store)
    assert "The best mean nmi is that of 'k/means'." in output
    assert (parent.data.tags["winner"], parent.data.params["methods"]) == (
        "k/means",
        "k/means, one",
    )
    assert "| iris |" in parent.data.tags["mlflow.note.content"]
    best = pytest.approx(summary().xs("k/means", level=1)["nmi_mean"].mean())
    assert parent.data.metrics == {"best_nmi": best, "nmi of k_means": best, "nmi of one": 0}
    assert {child.data.params["method"] for child in children} == {"k/means", "one"}
    files = {"report.md", "summary.csv", "cells.csv"}
    assert {file.path for file in store.client.list_artifacts(parent.info.run_id)} == files
    assert {path.name for path in Path("comparisons/mine").iterdir()} == files

    lightning(*recipe("clustering", methods))
    assert len(runs(store)[1]) == 6


def test_the_first_releases_comparison_is_left_as_it_is(recipe, lightning, store):
    experiment = store.experiment_id(EXPERIMENT)
    name = hashlib.sha256(b"mine").hexdigest()[:16]
    old = store.client.create_run(experiment, tags={"comparison": name}).info.run_id
    store.client.create_run(experiment, tags={"mlflow.parentRunId": old, "cell": "stale"})
    lightning(*recipe("clustering", {"k": "kmeans"}))
    found = store.client.search_runs([experiment])
    parents = [run.data.tags.get("mlflow.parentRunId") for run in found]
    assert (len(found), parents.count(None), parents.count(old)) == (5, 2, 1)


def test_rounding_breaks_no_tie():
    noisy = {"a": [0.7, 0.9], "b": np.float32([0.7, 0.9]).tolist(), "c": [0.1, 0.2]}
    cells = [(n, method, score) for method in noisy for n, score in enumerate(noisy[method])]
    results = pd.DataFrame(cells, columns=["set", "method", "nmi"]).assign(error=None)
    report = Report(results, "clustering", "nmi")
    assert report.winners == ["a", "b"]
    assert "| a | 1.50 | 2.50 |\n| b | 1.50 | 2.50 |" in report.tests()


def test_a_classification_comparison(recipe, lightning):
    methods = {
        "ours": {
            "recipe": "pcrbm-paper",
            "init_args": {"epochs": 1},
            "grid": {"consistency": [0.0, 8.0]},
        },
        "one view": {"recipe": "pcrbm-paper", "init_args": {"epochs": 1}, "each_view": True},
        "svm": "svm",
        "majority": "majority",
    }
    data = {"iris": IRIS}
    lightning(*recipe("classification", methods, folds=2, data=data))
    iris = summary().loc["iris"]
    assert list(iris.index) == ["ours", "one view 1", "one view 2", "svm", "majority"]
    assert iris.loc["one view 2", "accuracy_mean"] > iris.loc["one view 1", "accuracy_mean"] > 0.5
    assert iris.loc["majority", "log_loss_mean"] == pytest.approx(np.log(3))
    assert iris.loc["svm", ["log_loss_mean", "brier_mean"]].isna().all()
    assert iris.loc["svm", "roc_auc_mean"] > 0.95
    assert iris.loc["majority", "roc_auc_mean"] == 0.5


def test_unequal_classes_in_a_comparison(recipe, lightning, refused, monkeypatch):
    plots, draw = [], pictures.calibration
    monkeypatch.setattr(pictures, "calibration", lambda *args: plots.append(args) or draw(*args))
    methods = {
        "ours": {"recipe": "classify", "init_args": QUICK | {"threshold": 0.0}},
        "svm": {"class_path": "sklearn.svm.SVC"},
        "logistic": {"class_path": "sklearn.linear_model.LogisticRegression"},
        "majority": "majority",
    }
    cancer = {"path": "sklearn:breast_cancer", "label": "target"}
    data = {"a": cancer, "b": cancer | {"ignore": "1..5"}}
    command = recipe("classification", methods, folds=2, score="brier", data=data)
    assert "| majority | 3.00 |" in lightning(*command)
    scores, share = summary().loc["a"], pytest.approx(212 / 569, abs=1e-3)
    assert scores.loc["ours", "accuracy_mean"] == share
    assert scores.loc["majority", "average_precision_mean"] == share
    assert scores.loc["svm", "average_precision_mean"] > 0.95
    assert "calibration" not in pd.read_csv("comparisons/mine/cells.csv")

    Path("comparisons/mine/calibration.png").unlink()
    lightning(*command)  # From the finished cells.
    assert Path("comparisons/mine/calibration.png").exists()
    for _, panels in plots:
        assert list(panels["a: class 0"]) == ["ours", "logistic", "majority"]
        assert panels["a: class 0"]["ours"].sum(1)[[0, 2]].tolist() == [569, 212]

    weighted = {"a": cancer | {"sample_weight": 1}}
    assert "cannot have `sample_weight`" in refused(
        *recipe("classification", methods, data=weighted)
    )
    methods["ours"]["init_args"]["class_weight"] = {1: 3}
    assert "numbers the classes itself" in refused(*recipe("classification", methods, data=data))


def test_an_interrupted_comparison_picks_up_where_it_stopped(recipe, lightning, store, monkeypatch):
    command, calls, score = (
        recipe("clustering", {"k": "kmeans"}, seeds=[0, 1]),
        [],
        EstimatorMethod.score,
    )

    def interrupted_once(*args):
        calls.append(args)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return score(*args)

    monkeypatch.setattr(EstimatorMethod, "score", interrupted_once)
    with pytest.raises(SystemExit):
        lightning(*command)
    assert runs(store)[0].info.status == "KILLED"
    lightning(*command)
    assert len(calls) == 5
    assert [child.info.status for child in runs(store)[1]] == ["FINISHED"] * 4


def test_a_failed_cell_is_reported_and_leaves_no_mean(recipe, refused, store, monkeypatch):
    score = EstimatorMethod.score

    def failing_once(self, data, train, test, seed):
        return 1 / 0 if seed and "a" in data.views else score(self, data, train, test, seed)

    monkeypatch.setattr(EstimatorMethod, "score", failing_once)
    assert "1 of 4 cells failed" in refused(*recipe("clustering", {"k": "kmeans"}, seeds=[0, 1]))
    assert np.isnan(summary().loc[("iris", "k"), "nmi_mean"])
    report = Path("comparisons/mine/report.md").read_text()
    assert "| Mean | 1 failed |" in report
    assert "ZeroDivisionError" in report
    assert runs(store)[0].info.status == "FAILED"


def test_a_data_warning_is_given_once_for_each_set(store):
    def run():
        for message, category in [("A.", DataWarning), ("B.", DataWarning), ("C.", UserWarning)]:
            warnings.warn(message, category, stacklevel=1)
        return {"nmi": 1.0}

    params = [{"set": name, "method": "m", "seed": s, "fold": 1} for name in "xy" for s in (0, 1)]
    with pytest.warns(DataWarning) as caught:
        Comparison(store, None, "mine", fresh=True).run([Cell(p, str(p), run) for p in params])
    shown = [str(w.message) for w in caught if issubclass(w.category, UserWarning)]
    assert shown == [f"In the data set {name!r}: {text}." for name in "xy" for text in "AB"]


def test_a_cell_does_not_report_the_label_or_other_views_as_left_out(notices):
    method = {"class_path": "sklearn.cluster.KMeans", "each_view": True}
    scores_of({"view": method}, views={"a": "1..6", "b": "7..13"})
    assert "Left out" not in notices.text


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("kmean", "Did you mean 'kmeans'"),
        ({"recipe": "classify"}, "not for clustering"),
        ({"recipe": "cluster", "init_args": {"epoch": 1}}, "epoch"),
        ({"class_path": "sklearn.cluster.Nothing"}, "Nothing"),
        ({"class_path": "sklearn.cluster.KMeans", "grid": {"tol": [1]}}, "no labels to tune on"),
        ({"recipes": "cluster"}, "recipes"),
    ],
)
def test_a_wrong_method_is_refused_before_any_cell_runs(recipe, refused, store, method, message):
    assert message in refused(*recipe("clustering", {"good": "kmeans", "bad": method}))
    assert not store.client.search_runs([store.experiment_id(EXPERIMENT)])


def test_three_folds_train_and_two_test(shop_file):
    options = {"path": shop_file, "label": "label", "complete_rows": True}
    data = LabelledData.read("shop", options, Path())
    plan = Plan(task="classification", data={}, methods={}, folds=5, test_folds=2)
    assert len(data.labels) == 147
    splits = list(data.splits(plan, seed=0))
    assert all(sorted([*train, *test]) == list(range(147)) for train, test in splits)
    assert set(np.bincount(np.concatenate([test for _, test in splits]))) == {2}


@pytest.mark.parametrize("name", [name for name in RECIPES if name.startswith("compare")])
def test_a_bundled_comparison_names_methods_that_exist(name, refused):
    plan = Plan.read(read_config(name))
    assert all(build_method(key, method, plan.task) for key, method in plan.methods.items())
    assert "for lightning compare" in refused("fit", "--config", name)


@pytest.mark.filterwarnings("default:In the data set 'few'. Columns that had two values")
def test_a_recipe_is_compared_with_one_training_row_to_a_class(lightning, shop):
    shop[:6].to_csv("few.csv", index=False)
    plan = {
        "task": "classification",
        "folds": 2,
        "data": {"few": {"path": "few.csv", "label": "label"}},
        "methods": {"ours": {"recipe": "classify", "init_args": QUICK}},
    }
    Path("mine.yaml").write_text(yaml.safe_dump(plan))
    lightning("compare", "--config", "mine.yaml")
    assert summary().loc[("few", "ours"), "accuracy_mean"] > 0.5


def scores_of(methods, **options):
    data = {"wine": {"path": "sklearn:wine", "label": "target", **options}}
    cells = cells_of(Plan.read({"task": "clustering", "data": data, "methods": methods}))
    return {cell.params["method"]: cell.run()["nmi"] for cell in cells}


def test_a_methods_scaling_overrides_the_data_sets_which_overrides_the_default():
    unscaled = {"class_path": "sklearn.cluster.KMeans", "scaling": "none"}
    scores = scores_of({"unscaled": unscaled, "k-means": "kmeans"}, scaling="standard")
    assert scores["unscaled"] < 0.5 < 0.8 < scores["k-means"]
    assert scores_of({"k-means": "kmeans"}, scaling="none")["k-means"] < 0.5


def test_each_view_alone_keeps_its_own_scaling():
    method = {"class_path": "sklearn.cluster.KMeans", "each_view": True}
    views = {"a": "1..6", "b": "7..13"}
    mixed, raw, scaled = (
        scores_of({"view": method}, views=views, scaling=scaling)
        for scaling in ({"a": "standard", "b": "none"}, "none", "standard")
    )
    assert mixed == {"view 1": scaled["view 1"], "view 2": raw["view 2"]} != raw


def test_a_set_has_its_batch_size_but_no_split_of_its_own():
    options = {"path": "sklearn:wine", "label": "target", "batch_size": 7}
    data = LabelledData.read("wine", options, Path())
    assert data.datamodule(np.arange(20), labelled=False, batch_size=100).batch_size == 7
    with pytest.raises(InputError, match="cannot have `test_fraction`"):
        LabelledData.read("wine", options | {"test_fraction": 0.5}, Path())


def test_a_data_sets_rules_reach_its_fits():
    data = LabelledData.read("iris", IRIS | {"rules": False}, Path())
    assert data.datamodule(np.arange(20), labelled=False).rules is False


def test_a_recipe_that_fit_takes_serves_as_a_method(tmp_path, notices):
    (recipe := tmp_path / "mine.yaml").write_text(
        "model: {class_path: MCAE, init_args: {epochs: 1, learning_rate: 2e-2}}\n"
        "data: {batch_size: 64, ignore: alcohol}\n"
        "trainer: {max_steps: 5}"
    )
    assert scores_of({"mine": {"recipe": str(recipe)}})["mine"] > 0.6
    assert "Ignoring 'data.ignore', 'trainer.max_steps' in the recipe" in notices.text


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_stopped_comparison_says_so(recipe, lightning, store, monkeypatch, stop, code):
    monkeypatch.setattr(RBMModule, "on_train_batch_end", lambda *_: signal.raise_signal(stop))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(SystemExit, match=str(code)):
            lightning(*recipe("clustering", {"ours": {"recipe": "cluster"}}))
    finally:
        signal.signal(signal.SIGINT, before)
    parent, (child,) = runs(store)
    assert (parent.info.status, child.info.status) == ("KILLED", "KILLED")


def test_a_store_that_is_lost_is_named(recipe, refused, monkeypatch):
    def gone(*_, **__):
        raise MlflowException(f"no answer in {os.environ['MLFLOW_HTTP_REQUEST_MAX_RETRIES']} tries")

    monkeypatch.setattr(MlflowClient, "log_batch", gone)
    assert "no answer in 2 tries" in refused(*recipe("clustering", {"k-means": "kmeans"}))
