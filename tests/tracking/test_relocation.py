"""A project's folder is moved or copied, with its store."""

import shutil
import sqlite3
from pathlib import Path

import mlflow
import pytest

import lightning_rbm
from lightning_rbm.cli import main
from lightning_rbm.tracking import relocation
from lightning_rbm.tracking.store import Store

FIT = "fit -c mcrgrbm --data.path=sklearn:iris --model.epochs=1 --run.pictures=false"


def fit(*options):
    main([*FIT.split(), "--model.n_clusters=3", "--registry.name=m", *options])


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(empty_store, tmp_path, monkeypatch):
    folder = tmp_path / "my project é"
    folder.mkdir()
    shutil.copy(empty_store, folder)
    monkeypatch.chdir(folder)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return folder


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("made_by_mlflow", [False, True])
def test_the_store_follows_its_folder(project, transfer, made_by_mlflow, monkeypatch):
    if made_by_mlflow:
        Store().client.create_experiment("lightning_rbm", str(project / "mlruns" / "1"))
    fit()
    monkeypatch.chdir(new := transfer(project, project.with_name("100% new #2")))
    before = files(project)

    assert len(lightning_rbm.load("models:/m/1").classes) == 3
    fit()
    assert (files(project), project.exists()) == (before, transfer is shutil.copytree)
    shutil.rmtree(project, ignore_errors=True)
    assert len(list(Path(new).rglob("MLmodel"))) == 2
    store = Store()
    with store.as_default():
        for version in store.client.search_model_versions():
            assert mlflow.pyfunc.load_model(f"models:/m/{version.version}")
            assert store.client.list_artifacts(version.run_id)


def test_files_that_are_kept_elsewhere_stay_there(project, monkeypatch):
    shared = project.parent / "shared" / "mlartifacts"
    shared.mkdir(parents=True)
    Store().client.create_experiment("elsewhere", shared.as_uri())
    for _ in range(2):
        fit("--run.experiment=elsewhere")
    assert len(list(shared.rglob("MLmodel"))) == 2

    fit()
    (alone := project.with_name("alone")).mkdir()
    monkeypatch.chdir(Path(shutil.move("mlflow.db", alone)).parent)
    assert all(lightning_rbm.load(f"models:/m/{version}") for version in (1, 3))
    (project / "mlartifacts").rename(project / "lost")
    with pytest.raises(lightning_rbm.InputError, match=r"its files are not at .*my project é"):
        lightning_rbm.load("models:/m/3")


def test_a_moved_store_that_cannot_be_written_still_loads(project, monkeypatch):
    def read_only(*_):
        raise sqlite3.OperationalError("attempt to write a readonly database")

    fit()
    monkeypatch.chdir(shutil.move(project, project.with_name("mounted")))
    monkeypatch.setattr(relocation, "_replace", read_only)
    assert len(lightning_rbm.load("models:/m/1").classes) == 3
