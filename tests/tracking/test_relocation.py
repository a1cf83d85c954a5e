"""A project's folder is moved, copied or reached by another path, with its store."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import pytest

from lightning_rbm import InputError, load, register
from lightning_rbm.cli import main
from lightning_rbm.tracking.store import Store


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def recorded(database):
    """Every location in the `database` that a file is written to or read from."""
    query = """
        SELECT artifact_location FROM experiments WHERE name != 'Default'
        UNION SELECT artifact_uri FROM runs UNION SELECT artifact_location FROM logged_models
        UNION SELECT storage_location FROM model_versions
    """
    with closing(sqlite3.connect(database)) as connection:
        return {location for (location,) in connection.execute(query)}


def all_in(folder, locations):
    return all(location.startswith(f"{folder.as_uri()}/ml") for location in locations)


@pytest.fixture
def project(empty_store, tmp_path, monkeypatch):
    folder = tmp_path / "my project é"
    folder.mkdir()
    shutil.copy(empty_store, folder)
    monkeypatch.chdir(folder)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return folder


@pytest.mark.parametrize(
    ("transfer", "made_by_mlflow"), [(shutil.move, False), (shutil.copytree, True)]
)
def test_reading_changes_nothing_and_writing_mends_the_store(
    project, encoder, transfer, made_by_mlflow, monkeypatch, notices, tmp_path
):
    if made_by_mlflow:
        Store().client.create_experiment("mine", str(project / "mlruns" / "1"))
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "mine")
    register(encoder, "m", "best")
    version = Store().client.get_model_version("m", 1)
    monkeypatch.chdir(new := Path(transfer(project, project.with_name("100% new #2"))))
    Path("mlflow.db.lock").unlink(missing_ok=True)
    for weights in project.rglob("*.safetensors"):
        weights.write_text("The copy must not read the original's files.")
    original, copy = contents(project), contents(new)

    for uri in ("models:/m/1", "models:/m@best", version.source, f"runs:/{version.run_id}/m"):
        assert len(load(uri).classes) == 3
    for command in ("encode", "impute", "drift"):
        main([command, "models:/m/latest", "sklearn:iris"])
    main(["sample", "models:/m/1", "--rows=1"])
    main(["report", "models:/m/1", f"--output={tmp_path}/report.html"])
    assert contents(new) == copy
    assert "store" not in notices.text

    register(encoder, "m")
    assert notices.text.count(f"came from {project}. It has been updated to use its files in") == 1
    assert (contents(project), project.exists()) == (original, transfer is shutil.copytree)
    assert all_in(new, recorded("mlflow.db"))
    store = Store()
    with store.as_default():
        assert mlflow.pyfunc.load_model("models:/m/1")
    assert store.client.list_artifacts(version.run_id)
    assert len(list(new.rglob("MLmodel"))) == 2


def test_only_our_experiments_whose_files_are_here_are_mended(project, encoder, monkeypatch):
    client, disk = Store().client, project.with_name("disk")
    theirs = client.create_experiment("theirs", (project / "mlartifacts/7").as_uri())
    client.log_text(client.create_run(theirs).info.run_id, "kept", "notes.txt")
    for name in ("ours, on another disk", "theirs, on another disk"):
        client.create_experiment(name, (disk / "mlartifacts").as_uri())
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("MLFLOW_EXPERIMENT_NAME", "ours, on another disk")
        register(encoder, "m")
    others = recorded("mlflow.db")
    register(encoder, "m")
    disk.rename(unmounted := disk.with_name("unmounted"))
    monkeypatch.chdir(new := project.rename(project.with_name("new")))

    Store()
    assert others < recorded("mlflow.db")
    assert all_in(new, recorded("mlflow.db") - others)
    with pytest.raises(InputError, match=r"its files are not at .*disk/mlartifacts"):
        load("models:/m/1")
    unmounted.rename(disk)
    assert load("models:/m/1").n_codes == load("models:/m/2").n_codes


def test_files_that_a_copy_left_behind_are_still_found(project, encoder, monkeypatch):
    for _ in range(2):
        register(encoder, "m")
    left = Store().client.get_model_version("m", 1).source.removeprefix("models:/")
    copy = shutil.copytree(project, project.with_name("copy"), ignore=shutil.ignore_patterns(left))
    monkeypatch.chdir(copy)
    locations = [Store().client.get_model_version_download_uri("m", n) for n in "12"]
    assert all_in(project, locations[:1])
    assert all_in(copy, locations[1:])
    assert load("models:/m/1").n_codes


def test_another_path_to_the_store_is_never_recorded(project, encoder, monkeypatch):
    (link := project.with_name("link")).symlink_to(project)
    (beside := project.with_name("beside")).mkdir()

    def register_through(folder, experiment):
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", experiment)
        register(encoder, "m", tracking_uri=f"sqlite:///{folder}/mlflow.db")

    register_through(beside / ".." / project.name, "dots")
    register_through(link, "link")
    monkeypatch.setattr(Path, "resolve", Path.absolute)  # The link now looks like a second mount.
    register_through(link, "mount")
    assert all_in(project, recorded("mlflow.db"))


@pytest.mark.parametrize("options", ["", "?timeout=20"])
def test_loading_makes_no_store_of_another_file(tmp_path, options):
    with closing(sqlite3.connect(tmp_path / "sales.db")) as connection:
        connection.execute("CREATE TABLE sales (amount)")
    before = contents(tmp_path)
    for name in ("sales.db", "absent/mlflow.db"):
        with pytest.raises(InputError, match=f"There is no MLflow store at .*{name}"):
            load("models:/m/1", f"sqlite:///{tmp_path / name}{options}")
    assert contents(tmp_path) == before


def test_loading_does_not_upgrade_an_older_mlflows_tables(project):
    with closing(sqlite3.connect("mlflow.db")) as connection:
        connection.execute("DROP TABLE logged_model_tags")
        connection.execute("DROP TABLE latest_metrics")
        connection.execute("DROP TABLE experiment_tags")
        connection.execute("DROP TABLE params")
    before = contents(project)
    with pytest.raises(InputError, match="mlflow db upgrade"):
        load("models:/m/1")
    assert contents(project) == before


def test_a_store_loads_after_a_writer_was_killed(project, encoder):
    register(encoder, "m")
    with closing(sqlite3.connect("mlflow.db")) as writer:
        writer.execute("PRAGMA cache_size = 1")  # So that the file changes before the commit.
        writer.execute("UPDATE model_versions SET description = randomblob(100000)")
        killed = shutil.copytree(project, project.with_name("killed"))
    assert (killed / "mlflow.db-journal").exists()
    assert load("models:/m/1", f"sqlite:///{killed}/mlflow.db").n_codes
