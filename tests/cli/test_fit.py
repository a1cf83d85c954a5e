import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import lightning_rbm
from lightning_rbm.storage.migrations import COMMAND_KEY
from lightning_rbm.storage.recipes import RECIPES
from lightning_rbm.tracking.store import Store

QUICK = "--model.epochs=1", "--model.steps_per_epoch=10", "--run.pictures=false"
IRIS = "--data.path=sklearn:iris", "--data.label=target"


def runs(store):
    return store.client.search_runs([store.experiment_id("lightning_rbm")])


def printed(title, output):
    return re.search(rf"^{title} +(.*)$", output, re.MULTILINE)[1]


# test_density.py runs the other two.
@pytest.mark.parametrize(
    "recipe", [name for name in RECIPES if not name.startswith(("compare", "density", "regress"))]
)
def test_every_recipe_gives_one_run_and_a_model_that_predicts(
    recipe, fitted, on_shop, cluster_options, store, shop
):
    options = "-c", recipe, *on_shop
    if recipe.startswith("mc"):
        options += "--data.views=null", "--model.n_clusters=3"
    output = fitted(*cluster_options if recipe == "cluster" else options)
    (run,) = runs(store)
    assert (run.info.status, run.info.run_name) == ("FINISHED", f"{recipe} on shop.csv")
    classifies = recipe in ("classify", "pcrbm-paper")
    scores = (
        ["accuracy", "macro_f1", "log_loss", "roc_auc", "average_precision", "brier"]
        if classifies
        else ["acc", "jaccard", "fmi", "nmi", "ari", "silhouette"]
    )
    for name in scores:
        assert f"{name} {run.data.metrics[name]:.4f}" in printed("Scores", output)
    assert printed("Model", output) == "models:/shop/1"
    assert store.client.get_model_version("shop", 1).run_id == run.info.run_id
    assert len(lightning_rbm.load("models:/shop@best").predict(shop)) == len(shop)


def test_a_run_holds_what_is_needed_to_compare_and_repeat_it(clustering, lightning, store, shop):
    (run,) = runs(store)
    assert {"n_clusters": "3", "seed": "7", "model": "MCAE"}.items() <= run.data.params.items()
    fingerprint = lightning_rbm.RBMDataModule(shop, label="label").source.fingerprint
    assert run.data.tags["data_fingerprint"] == fingerprint
    for curve in ("hidden_cell_loss", "block_loss", "view_block_loss"):
        assert len(store.client.get_metric_history(run.info.run_id, curve)) == 2

    lightning("fit", "--config", store.client.download_artifacts(run.info.run_id, "config.yaml"))
    assert runs(store)[0].data.metrics == run.data.metrics


def test_load_pyfunc_encode_and_predict_agree(classifier, lightning, store, shop):
    output = classifier
    expected = lightning_rbm.load("models:/shop/1").encode(shop)
    probabilities = ["probability_loyal", "probability_thrifty", "probability_young"]
    assert list(expected)[:5] == ["prediction", *probabilities, "code_1"]

    lightning(*shlex.split(printed("Next", output))[1:])
    shop.drop(columns="label").to_csv("new.csv", index=False)
    predicted = lightning(
        "predict", "--ckpt_path", printed("Checkpoint", output), "--data.path", "new.csv"
    )
    with store.as_default():
        pyfunc = mlflow.pyfunc.load_model("models:/shop/1")
    for frame in (
        pd.read_csv("codes.csv"),
        pd.read_csv(io.StringIO(predicted)),
        pyfunc.predict(shop.iloc[:, ::-1]),
    ):
        pd.testing.assert_frame_equal(frame, expected, check_dtype=False, atol=1e-6)
    with pytest.raises(mlflow.MlflowException, match="'age'") as refusal:
        pyfunc.predict(shop.drop(columns="age"))
    assert refusal.value.get_http_status_code() == 400
    with pytest.raises(mlflow.MlflowException, match="Send the rows in chunks"):
        pyfunc.predict(np.broadcast_to(0.0, (10**8, 7)))


def test_validate_and_test_print_the_fits_scores_and_open_no_run(classifier, lightning, store):
    output, database = classifier, Path("mlflow.db").read_bytes()
    checkpoint = ("--ckpt_path", printed("Checkpoint", output))
    assert printed("Scores", lightning("test", *checkpoint)) == printed("Scores", output)
    validated = lightning("validate", "--config", "classify", *checkpoint)
    assert printed("Validation", output) in printed("Validation", validated)
    assert Path("mlflow.db").read_bytes() == database


def test_a_resume_keeps_its_run_and_options_and_ends_as_an_unbroken_fit(
    fitted, cluster_options, lightning, refused, store, shop
):
    fit = *cluster_options, "--trainer.precision=bf16-mixed", "--trainer.limit_train_batches=5"
    fit += ("--data.views=null",)
    unbroken = lightning_rbm.load(printed("Model", fitted(*fit)))
    path = printed("Checkpoint", lightning("fit", *fit, "--trainer.max_epochs=1"))
    Path("resume.yaml").write_text(f"ckpt_path: {path}")
    for checkpoint in (f"--ckpt_path={path}", "--config=resume.yaml"):
        assert "eta was None and is now 0.5" in refused("fit", checkpoint, "--model.eta", 0.5)
    resumed = lightning_rbm.load(printed("Model", lightning("fit", "--ckpt_path", path)))
    np.testing.assert_array_equal(resumed.transform(shop), unbroken.transform(shop))
    assert [run.info.status for run in runs(store)] == ["FINISHED"] * 2


@pytest.mark.parametrize("limit", [[], ["--trainer.max_epochs=2"]], ids=str)
def test_a_resume_with_no_step_left_gives_the_same_model(clustering, lightning, shop, limit):
    again = lightning("fit", "--ckpt_path=last", *limit)
    assert printed("Scores", again) == printed("Scores", clustering)
    models = (lightning_rbm.load(printed("Model", out)) for out in (clustering, again))
    pd.testing.assert_frame_equal(*(model.encode(shop) for model in models))


@pytest.mark.parametrize(("accelerator", "devices"), [("cpu", 2), ("gpu", 1)])
def test_a_resume_takes_the_devices_of_its_fit_if_it_can(
    clustering, lightning, capsys, monkeypatch, accelerator, devices
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    path = printed("Checkpoint", clustering)
    checkpoint = torch.load(path)
    checkpoint[COMMAND_KEY]["trainer"] |= {"accelerator": accelerator, "devices": 2}
    torch.save(checkpoint, path)
    with pytest.raises(SystemExit, match="0"):
        lightning("fit", "--ckpt_path", path, "--print_config")
    trainer = yaml.safe_load(capsys.readouterr().out)["trainer"]
    assert (trainer["accelerator"], trainer["devices"]) == ("cpu", devices)


def test_the_environment_names_the_store(lightning, store, empty_store, tmp_path, monkeypatch):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/runs.db").write_bytes(empty_store.read_bytes())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///team/runs.db")
    lightning("fit", "-c", "mcrrbm", "--model.n_clusters=3", *IRIS, *QUICK)
    assert (len(runs(store)), len(runs(Store()))) == (0, 1)
    assert list((tmp_path / "team/mlartifacts").rglob("encoder.json"))


def test_a_long_list_of_columns_loses_nothing(lightning, store):
    names = [f"sensor_{n:04}" for n in range(500)]
    pd.DataFrame(np.random.default_rng(0).random((20, 500)), columns=names).to_parquet(
        "wide.parquet"
    )
    views = json.dumps({"all": names})
    lightning(
        "fit",
        "-c",
        "mcrgrbm",
        "--model.n_clusters=2",
        "--run.pictures=false",
        "--data.path=wide.parquet",
        "--data.views",
        views,
        "--trainer.max_steps=2",
    )
    (run,) = runs(store)
    assert "silhouette" in run.data.metrics
    assert names[-1] not in run.data.params["views"]
    assert run.data.params["columns"] == "500"
    with store.as_default():
        config = yaml.safe_load(mlflow.artifacts.load_text(f"runs:/{run.info.run_id}/config.yaml"))
    assert config["data"]["views"]["all"] == names


@pytest.mark.system
def test_a_new_process_predicts_without_importing_lightning(clustering, shop, shop_file):
    program = (
        "import sys, lightning_rbm, pandas\n"
        f"print(*lightning_rbm.load('models:/shop/latest').predict(pandas.read_csv({str(shop_file)!r})))\n"
        "assert 'lightning' not in sys.modules"
    )
    output = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert output.stdout.split() == [
        str(c) for c in lightning_rbm.load("models:/shop/1").predict(shop)
    ]


def test_an_id_is_carried_through_as_spelled(lightning, shop):
    shop.insert(0, "Ref", [f"{n:05}" for n in range(len(shop))])
    shop.to_csv("rows.csv", index=False)
    data = "--data.path=rows.csv", "--data.id=ref", "--data.label=label"
    output = lightning("fit", "-c", "mcrgrbm", "--model.n_clusters=3", *data, *QUICK)
    model = printed("Model", output)
    for command in (("encode", model, "rows.csv"), ("predict", "--ckpt_path", "last")):
        lines = lightning(*command).splitlines()
        assert lines[0].startswith("Ref,prediction,code_1")
        assert lines[8].startswith("00007,")
    assert (
        lightning("encode", model, "rows.csv", "--data.id", "region")
        .splitlines()[1]
        .startswith("North,")
    )
    assert "Ref" not in lightning_rbm.load(model).encode(shop.drop(columns="Ref"))


def test_a_trial_run_registers_nothing(lightning, store):
    options = "--trainer.fast_dev_run=true", "--registry.name=m"
    assert "registers nothing" in lightning("fit", "-c", "pcrbm-paper", *IRIS, *QUICK, *options)
    assert (runs(store), store.client.search_registered_models()) == ([], [])


@pytest.mark.filterwarnings("default:In column 'prediction', cells that a spreadsheet would run")
def test_classes_reach_every_format_as_they_are_and_never_as_formulas(lightning, shop):
    shop["label"] = shop["label"].map({"thrifty": "=1+1", "loyal": "-1", "young": "@x"})
    shop.rename(columns={"label": "Q1: kind"}).to_csv("rows.csv", index=False)
    options = "--data.path=rows.csv", "--data.label", "Q1: kind", *QUICK
    model = printed("Model", lightning("fit", "-c", "pcrbm-paper", *options))
    escaped = shop["label"].replace({"=1+1": "'=1+1", "@x": "'@x"})
    for suffix, read, expected in (
        ("xlsx", pd.read_excel, shop["label"]),
        ("parquet", pd.read_parquet, shop["label"]),
        ("tsv", pd.read_table, escaped),
        ("csv.gz", pd.read_csv, escaped),
    ):
        lightning("encode", model, "rows.csv", "--output", f"codes.{suffix}")
        assert list(read(f"codes.{suffix}")["prediction"]) == list(expected)


def test_recipes_may_be_saved_by_powershell_and_have_emptied_sections(lightning, store, shop):
    shop.rename(columns={"spend": "2020-01-01"})[["2020-01-01", "age"]].to_parquet("rows.parquet")
    recipe = lightning("recipes", "mcrrbm").replace("0.001", "2e-3")
    Path("mine.yaml").write_text(recipe, encoding="utf-16", newline="\r\n")
    Path("empty.yaml").write_text("model:\n  init_args:\n#    eta: 1\ntrainer:\nregistry:\ndata:\n")
    views = "{2020-01-01: [2020-01-01, age]}"
    Path("rows.yaml").write_text(f"data: {{path: rows.parquet, views: {views}}}")
    configs = "-c", "mine.yaml", "-c", "rows.yaml", "-c", "empty.yaml"
    output = lightning("fit", "--model.n_clusters=3", *QUICK, *configs)
    assert printed("View", output).startswith("2020-01-01: 2 columns")
    assert {"eta": "0.1", "learning_rate": "0.002"}.items() <= runs(store)[0].data.params.items()


def test_a_range_of_counts_resumes_and_reports_its_runners_up(lightning, store, capsys):
    options = *IRIS, *QUICK, "--model.epochs=2", "--trainer.max_epochs=1"
    lightning("fit", "-c", "mcrgrbm", "--model.n_clusters=[2, 4]", *options)
    output = lightning("fit", "--ckpt_path=last")
    counts = re.findall(r"(\d+) \((.*?)\)", printed("Best counts", output))
    assert sorted(count for count, _ in counts) == ["2", "3", "4"]
    assert f"clusters {counts[0][0]}" in printed("Scores", output)
    assert [score for _, score in counts] == sorted((score for _, score in counts), reverse=True)
    config = store.client.download_artifacts(runs(store)[0].info.run_id, "config.yaml")
    with pytest.raises(SystemExit, match="0"):
        lightning("fit", "--config", config, "--print_config")
    assert yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]["n_clusters"] == [2, 4]


def test_hints_name_the_script_that_lightning_sdk_cannot_replace(lightning, refused, monkeypatch):
    Path("lightning_sdk.py").touch()
    monkeypatch.syspath_prepend(".")
    assert "lightning-rbm recipes cluster" in lightning("recipes")
    assert "run: lightning-rbm recipes" in refused("fit", *IRIS)
