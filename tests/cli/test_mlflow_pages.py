"""What the MLflow UI shows of a fit, and where the fit is filed."""

import json
import socket
from pathlib import Path
from unittest.mock import Mock

import fsspec
import mlflow
import pandas as pd
import pytest
from mlflow.store._unity_catalog.registry.rest_store import UcModelRegistryStore
from mlflow.tracking import fluent

from lightning_rbm.tracking.run import Run


@pytest.fixture
def command(shop_file):
    options = "--data.label=label", "--model.epochs=1", "--run.pictures=false"
    return "fit", "-c", "mcrgrbm", "--model.n_clusters=3", "--data.path", shop_file, *options


def runs(store, experiment="lightning_rbm"):
    return store.client.search_runs([store.client.get_experiment_by_name(experiment).experiment_id])


def test_a_version_shows_its_schema_scores_recipe_and_data(command, lightning, store, shop):
    Path("uv.lock").write_text("version = 1")
    Path("pyproject.toml").write_text("[project]\nname = 'another'")
    lightning(*command, "--registry.name=my.segments")
    version, (run,) = store.client.get_model_version("my.segments", 1), runs(store)
    assert (version.tags["recipe"], version.tags["data"]) == ("mcrgrbm", "shop.csv")
    assert float(version.tags["nmi"]) == pytest.approx(run.data.metrics["nmi"], abs=1e-3)
    assert "Category columns: 'region'" in version.description
    model = store.client.get_logged_model(version.source.removeprefix("models:/"))
    assert model.name == "my_segments"
    assert json.loads(model.tags["mlflow.modelVersions"]) == [{"name": "my.segments", "version": 1}]
    assert "nmi" in {metric.key for metric in model.metrics}

    folder = store.download("models:/my.segments/1", "downloaded")
    assert not {"uv.lock", "pyproject.toml"} & {path.name for path in Path(folder).iterdir()}
    UcModelRegistryStore._validate_model_signature(Mock(), folder)
    served, rows = mlflow.pyfunc.load_model(folder), shop.drop(columns="label")
    answer, outputs = served.predict(rows), served.metadata.get_output_schema()
    assert dict(zip(outputs.input_names(), outputs.numpy_types(), strict=True)) == dict(
        answer.dtypes
    )
    as_text = rows.astype(str).where(rows.notna())
    for spelling in (rows.rename(columns=str.upper), rows.to_numpy(), as_text):
        pd.testing.assert_frame_equal(served.predict(spelling), answer, check_dtype=False)


def test_runs_and_models_have_names_of_their_own(command, lightning, store):
    for _ in range(2):
        lightning(*command)
    names = ["mcrgrbm on shop.csv #2", "mcrgrbm on shop.csv"]
    assert [run.info.run_name for run in runs(store)] == names
    models = store.client.search_logged_models([store.experiment_id()])
    assert {model.name for model in models} == {name.replace(".", "_") for name in names}


def test_a_failed_run_says_why(command, refused, store):
    options = "--model.optimizer=sgd", "--model.learning_rate=1e4", "--registry.name=m"
    message = refused(*command, *options, "--model.epochs=30")
    assert not store.client.search_registered_models()
    (run,) = runs(store)
    assert run.info.status == "FAILED"
    assert "The fit diverged" in message
    assert "The fit diverged" in run.data.tags["error"]
    assert "The fit diverged" in run.data.tags["mlflow.note.content"]
    Run.reopen(store, run.info.run_id)
    assert not {"error", "mlflow.note.content"} & set(runs(store)[0].data.tags)


def test_the_experiment_comes_from_the_environment(command, lightning, store, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", store.client.create_experiment("mine"))
    assert store.client.get_experiment(store.experiment_id()).name == "mine"
    lightning(*command, "--run.experiment=flag", "--run.name=my fit")
    assert not runs(store, "mine")
    (model,) = store.client.search_logged_models([store.experiment_id("flag")])
    assert [model.name] == [run.info.run_name for run in runs(store, "flag")] == ["my fit"]
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "404")
    with pytest.warns(UserWarning, match="no experiment 404"):
        assert store.client.get_experiment(store.experiment_id()).name == "lightning_rbm"


def test_the_run_comes_from_the_environment(command, lightning, store, monkeypatch):
    run_id = store.client.create_run(store.experiment_id("mine"), run_name="job").info.run_id
    store.client.log_param(run_id, "epochs", "as the job calls it")
    monkeypatch.setenv("MLFLOW_RUN_ID", run_id)
    lightning(*command)
    (job,) = runs(store, "mine")
    assert (job.info.run_name, job.info.status) == ("job", "FINISHED")
    assert "nmi" in job.data.metrics
    lightning(*command, "--model.epochs=2")
    child = runs(store, "mine")[0]
    assert (child.data.tags["mlflow.parentRunId"], child.data.params["epochs"]) == (run_id, "2")


def test_an_active_run_is_used_and_left_open(command, lightning, refused, store, monkeypatch):
    # What `set_experiment` changes, so that it is restored.
    monkeypatch.setattr(fluent, "_active_experiment_id", None)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")
    with store.as_default():
        mlflow.set_experiment("mine")
        with mlflow.start_run():
            lightning(*command)
            (run,) = runs(store, "mine")
            assert (run.info.status, "nmi" in run.data.metrics) == ("RUNNING", True)
        with mlflow.start_run():
            refused(
                *command, "--model.optimizer=sgd", "--model.learning_rate=1e30", "--model.epochs=3"
            )
            assert runs(store, "mine")[0].info.status == "RUNNING"


def test_checkpoints_go_to_a_url(command, lightning, refused, tmp_path):
    root = f"memory://{tmp_path.name}/fits"
    printed = lightning(*command, f"--trainer.default_root_dir={root}")
    (saved,) = fsspec.filesystem("memory").glob(f"{root}/checkpoints/*/*")
    assert f"Checkpoint   memory:/{saved}" in printed
    assert "nmi" in lightning("test", "--ckpt_path=last", f"--trainer.default_root_dir={root}")
    lightning(*command, f"--trainer.default_root_dir={(tmp_path / 'out').as_uri()}")
    assert len(list(tmp_path.glob("out/checkpoints/*/last.ckpt"))) == 1
    assert "nosuch" in refused(*command, "--trainer.default_root_dir=nosuch://bucket")
    assert not list(tmp_path.glob("*:"))


def test_a_busy_port_is_explained(refused):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refused("ui", "--port", port)
    assert "already in use" in message
    assert f"--port {port + 1}" in message
