"""What a fit leaves behind when it is stopped, or when what it depends on fails."""

import errno
import multiprocessing
import os
import re
import shlex
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from lightning import Trainer
from mlflow import MlflowClient, MlflowException
from sqlalchemy import Engine, event

import lightning_rbm
from lightning_rbm.cli import callbacks, main
from lightning_rbm.io import writers
from lightning_rbm.tracking.store import Store
from lightning_rbm.training.module import RBMModule

# Forked, so that a process need not import everything again.
processes = multiprocessing.get_context("fork")


@pytest.fixture
def command(shop_file, monkeypatch):
    monkeypatch.setattr(callbacks, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    options = "--model.epochs=2 --model.persistent=true --model.n_clusters=3 --run.pictures=false"
    return [
        "fit",
        "-c",
        "mcae-paper",
        f"--data.path={shop_file}",
        *options.split(),
        "--registry.name=m",
    ]


def statuses(store):
    return [run.info.status for run in store.client.search_runs([store.experiment_id()])]


@pytest.mark.parametrize(
    ("stop", "code", "status"),
    [
        (signal.SIGTERM, 143, "KILLED"),
        (signal.SIGINT, 130, "KILLED"),
        (signal.SIGKILL, -9, "RUNNING"),
    ],
)
def test_a_killed_fit_resumes_to_the_same_weights(
    stop, code, status, command, lightning, store, shop
):
    def killed_in_the_second_layer():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        RBMModule.on_train_batch_end = lambda self, *_: (
            self.global_step == 7 and os.kill(os.getpid(), stop)
        )
        main(command)

    process = processes.Process(target=killed_in_the_second_layer, daemon=True)
    process.start()
    process.join(timeout=300)
    assert (process.exitcode, statuses(store)) == (code, [status])
    assert not store.client.search_registered_models()

    lightning("fit", "--ckpt_path", "last")
    assert statuses(store) == ["FINISHED"]
    lightning(*command)
    resumed, unbroken = (lightning_rbm.load(f"models:/m/{version}") for version in (1, 2))
    np.testing.assert_array_equal(resumed.transform(shop), unbroken.transform(shop))


def test_a_fit_killed_while_it_makes_the_store_leaves_none_half_made(
    command, tmp_path, monkeypatch
):
    def kill_halfway(connection, cursor, statement, *_):
        if "CREATE TABLE _alembic_tmp_" in statement:
            os.kill(os.getpid(), signal.SIGKILL)

    def killed():
        event.listen(Engine, "after_cursor_execute", kill_halfway)
        main(command)

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    process = processes.Process(target=killed, daemon=True)
    process.start()
    process.join(timeout=300)
    assert process.exitcode == -signal.SIGKILL
    main(command)
    assert statuses(Store()) == ["FINISHED"]


@pytest.mark.parametrize("uri", ["", "sqlite:///{}/new.db?timeout=20"], ids=["file", "database"])
def test_eight_fits_at_once_on_a_new_store(uri, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(tmp_path))
    fits = [processes.Process(target=main, args=[command], daemon=True) for _ in range(8)]
    for fit in fits:
        fit.start()
    for fit in fits:
        fit.join(timeout=300)
    assert [fit.exitcode for fit in fits] == [0] * 8
    versions = Store().client.search_model_versions("name = 'm'")
    assert sorted(int(version.version) for version in versions) == list(range(1, 9))
    assert len({version.run_id for version in versions}) == 8


@pytest.mark.parametrize("table", ["experiments", "datasets", "registered_model_aliases"])
def test_a_fit_that_loses_the_race_for_a_row_goes_on(table, command, lightning, store):
    """MLflow looks for these rows and then inserts them. Here a rival comes between the two."""
    raced = []

    def rival(connection, cursor, statement, parameters, *_):
        if statement.startswith(f"INSERT INTO {table} ") and not raced:
            raced.append(table)
            with closing(sqlite3.connect("mlflow.db")) as database, database:
                database.execute(statement, parameters).fetchall()

    event.listen(Engine, "before_cursor_execute", rival)
    try:
        lightning(*command, "--registry.alias=best")
    finally:
        event.remove(Engine, "before_cursor_execute", rival)
    assert (raced, statuses(store)) == ([table], ["FINISHED"])
    assert len(lightning_rbm.load("models:/m@best").classes) == 3


def test_a_run_that_cannot_take_files_is_marked_before_training(command, refused, store):
    Path("mlartifacts").write_text("a file where the folder should be")
    assert "mlartifacts" in refused(*command)
    assert statuses(store) == ["FAILED"]
    assert not Path("checkpoints").exists()


def test_a_store_that_is_lost_in_a_fit_costs_no_model(
    command, refused, lightning, store, monkeypatch
):
    def gone(*_, **__):
        raise MlflowException("no answer from http://me:secret@server")

    def lose_the_store(*_):
        for call in ("log_batch", "get_run", "set_terminated"):
            outage.setattr(MlflowClient, call, gone)

    with monkeypatch.context() as outage:
        outage.setattr(RBMModule, "on_train_batch_end", lose_the_store)
        message = refused(*command, "--registry.alias=best")
    assert "secret" not in message
    later = shlex.split(re.search("register it later: lightning (.*)", message)[1])
    assert lightning(*later) == "models:/m/1\n"
    assert statuses(store) == ["FINISHED"]
    assert len(lightning_rbm.load("models:/m@best").classes) == 3


def test_a_version_whose_alias_fails_is_taken_back(command, refused, store, monkeypatch):
    def denied(*_):
        raise MlflowException("denied")

    monkeypatch.setattr(MlflowClient, "set_registered_model_alias", denied)
    assert "denied" in refused(*command, "--registry.alias=best")
    assert (list(store.client.search_model_versions()), statuses(store)) == ([], ["FAILED"])


def disk_full(path):
    Path(path).write_text("half")
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_leaves_the_last_whole_checkpoint(command, refused, lightning, monkeypatch):
    save = Trainer.save_checkpoint
    with monkeypatch.context() as full:
        full.setattr(
            Trainer,
            "save_checkpoint",
            lambda self, path: disk_full(path) if self.current_epoch else save(self, path),
        )
        assert "No space left" in refused(*command)
    assert [path.name for path in Path("checkpoints").glob("*/*")] == ["last.ckpt"]
    assert "models:/m/1" in lightning("fit", "--ckpt_path", "last")


def test_a_full_disk_leaves_the_old_output(command, refused, lightning, shop_file, monkeypatch):
    lightning(*command)
    Path("out").mkdir()
    Path("out/codes.csv").write_text("old")
    monkeypatch.setattr(writers, "_write_text", lambda _, stream, *__: disk_full(stream.name))
    assert "No space left" in refused(
        "encode", "models:/m/1", shop_file, "--output", "out/codes.csv"
    )
    assert [path.read_text() for path in Path("out").iterdir()] == ["old"]


def test_an_altered_checkpoint_is_refused(command, refused, lightning):
    lightning(*command)
    (path,) = Path("checkpoints").glob("*/last.ckpt")
    path.write_bytes(path.read_bytes().replace(b"spend", b"spent"))
    assert f"{path} is cut short, altered" in refused("predict", "--ckpt_path", path)
