"""Registering from a program that has MLflow settings, runs and threads of its own."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import numpy as np
import pytest
from mlflow import MlflowClient, MlflowException
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.tracking import fluent

import lightning_rbm
from lightning_rbm import InputError
from lightning_rbm.tracking.store import Store


@pytest.fixture
def other_store(empty_store, tmp_path):
    def other_store(name):
        (tmp_path / name).mkdir()
        return f"sqlite:///{shutil.copy(empty_store, tmp_path / name)}"

    return other_store


def only_run(store):
    (run,) = store.client.search_runs([store.experiment_id()])
    return run


def test_a_store_can_be_named_in_the_call(encoder, other_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    uri = other_store("my models")
    assert lightning_rbm.register(encoder, "m", "best", tracking_uri=uri) == "models:/m/1"
    rows = encoder.sample(5, seed=0)
    loaded = lightning_rbm.load("models:/m@best", tracking_uri=uri)
    np.testing.assert_array_equal(loaded.transform(rows), encoder.transform(rows))
    run = only_run(Store(uri))
    assert (run.info.status, run.data.metrics) == ("FINISHED", encoder.card.scores)
    assert list(Path().iterdir()) == [Path("my models")]
    assert not mlflow.is_tracking_uri_set()


def test_the_store_is_in_the_working_folder_whatever_its_name(
    encoder, other_store, tmp_path, monkeypatch
):
    other_store(folder := "my%20data: why? 100% Données #1")
    monkeypatch.chdir(tmp_path / folder)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    uri = lightning_rbm.register(encoder, "m")
    assert lightning_rbm.load(uri).n_codes == encoder.n_codes
    assert list(tmp_path.rglob("*.db")) == [tmp_path / folder / "mlflow.db"]


def test_threads_keep_to_their_own_stores(encoder, store, other_store):
    uris = [other_store("a"), None, other_store("b"), None]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda uri: lightning_rbm.register(encoder, "m", tracking_uri=uri), uris))
    counts = [len(Store(uri).client.search_model_versions()) for uri in uris[:3]]
    assert counts == [1, 2, 1]
    assert not mlflow.is_tracking_uri_set()


def test_the_callers_experiment_and_run_are_used_and_left_as_they_are(encoder, store, monkeypatch):
    # What `set_experiment` changes, so that it is restored.
    monkeypatch.setattr(fluent, "_active_experiment_id", None)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")
    with store.as_default():
        mlflow.set_experiment("mine")
        with mlflow.start_run() as mine:
            lightning_rbm.register(encoder, "m")
            assert mlflow.active_run().info.run_id == mine.info.run_id
            assert store.client.get_run(mine.info.run_id).info.status == "RUNNING"
        lightning_rbm.register(encoder, "m")
    new, _ = store.client.search_runs([mine.info.experiment_id])
    for number, run in enumerate([mine, new], 1):
        version = store.client.get_model_version("m", number)
        model = store.client.get_logged_model(version.source.removeprefix("models:/"))
        assert (version.run_id, model.source_run_id) == (run.info.run_id,) * 2
        assert (model.experiment_id, model.status) == (run.info.experiment_id, "READY")


@pytest.mark.parametrize(
    ("call", "raised", "seen"),
    [
        ("create_model_version", KeyboardInterrupt(), KeyboardInterrupt),
        ("set_registered_model_alias", MlflowException("no answer"), InputError),
    ],
    ids=["interrupted", "unanswered"],
)
def test_a_call_that_fails_after_its_effect_leaves_the_registry_as_it_was(
    encoder, store, monkeypatch, call, raised, seen
):
    def done_and_then_failed(*args, **kwargs):
        monkeypatch.setattr(MlflowClient, call, real)
        real(*args, **kwargs)
        raise raised

    lightning_rbm.register(encoder, "m", "best")
    real = getattr(MlflowClient, call)
    monkeypatch.setattr(MlflowClient, call, done_and_then_failed)
    with pytest.raises(seen):
        lightning_rbm.register(encoder, "m", "best")
    assert [version.version for version in store.client.search_model_versions()] == [1]
    assert store.client.get_registered_model("m").aliases == {"best": 1}
    statuses = [run.info.status for run in store.client.search_runs([store.experiment_id()])]
    assert statuses == ["FAILED" if seen is InputError else "KILLED", "FINISHED"]


def test_registering_leaves_a_runs_status_alone(encoder, store):
    run_id = store.client.create_run(store.experiment_id()).info.run_id
    store.client.update_run(run_id, "FAILED")
    lightning_rbm.register(encoder, "m", run_id=run_id)
    assert store.client.get_run(run_id).info.status == "FAILED"


def test_loading_from_another_folder_fetches_the_encoder_alone(encoder, store, monkeypatch):
    store.client.create_experiment("lightning_rbm", str(Path("elsewhere").absolute()))
    lightning_rbm.register(encoder, "m", "best")
    logged = store.client.get_model_version("m", "1").source
    fetched, fetch = [], LocalArtifactRepository._download_file

    def record(self, remote_file_path, local_path):
        fetched.append(Path(remote_file_path).name)
        fetch(self, remote_file_path, local_path)

    monkeypatch.setattr(LocalArtifactRepository, "_download_file", record)
    for uri in ("models:/m/1", "models:/m/latest", "models:/m@best", logged):
        fetched.clear()
        assert len(lightning_rbm.load(uri).classes) == 3
        assert sorted(fetched) == ["encoder.json", "weights.safetensors"]
    assert len(lightning_rbm.load("models:/m/1/").classes) == 3
