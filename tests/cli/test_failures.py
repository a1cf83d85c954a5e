"""What a fit leaves behind when it is stopped, or when what it depends on fails."""

import errno
import multiprocessing
import os
import re
import shlex
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryFile
from types import SimpleNamespace

import numpy as np
import pytest
from lightning import Trainer
from mlflow import MlflowClient, MlflowException
from sqlalchemy import Engine, event

import lightning_rbm
from lightning_rbm.cli import callbacks, main
from lightning_rbm.comparison.methods import EstimatorMethod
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
        "--data.label=label",
        *options.split(),
        "--registry.name=m",
    ]


def statuses(store):
    return [run.info.status for run in store.client.search_runs([store.experiment_id()])]


@pytest.mark.system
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


@pytest.mark.system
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


@pytest.mark.system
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


def test_a_fit_that_loses_the_race_for_rows_goes_on(command, lightning, store):
    """MLflow looks for these rows and then inserts them. Here a rival comes between the two."""
    tables, raced = ["experiments", "datasets", "registered_model_aliases"], []

    def rival(connection, cursor, statement, parameters, *_):
        for table in tables:
            if statement.startswith(f"INSERT INTO {table} ") and table not in raced:
                raced.append(table)
                with closing(sqlite3.connect("mlflow.db")) as database, database:
                    database.execute(statement, parameters).fetchall()

    event.listen(Engine, "before_cursor_execute", rival)
    try:
        lightning(*command, "--registry.alias=best")
    finally:
        event.remove(Engine, "before_cursor_execute", rival)
    assert (raced, statuses(store)) == (tables, ["FINISHED"])
    assert len(lightning_rbm.load("models:/m@best").classes) == 3


def test_a_run_that_cannot_take_files_is_marked_before_training(command, refused, store):
    Path("mlartifacts").write_text("a file where the folder should be")
    assert "mlartifacts" in refused(*command)
    assert statuses(store) == ["FAILED"]
    assert not Path("checkpoints").exists()


@pytest.mark.filterwarnings("default:The MLflow store does not answer")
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


@pytest.fixture
def disk(monkeypatch):
    """After `fill`, the database takes no write until the store's spare file has been closed."""
    disk = SimpleNamespace(is_full=False, spare=None)

    def fill(*_, **__):
        disk.is_full = True

    def spare_file(**options):
        disk.spare = TemporaryFile(**options)  # noqa: SIM115
        return disk.spare

    def write(cursor, statement, *_):
        if disk.is_full and not disk.spare.closed and statement.startswith(("INSERT", "UPDATE")):
            raise sqlite3.OperationalError("database or disk is full")

    disk.fill = fill
    monkeypatch.setattr("lightning_rbm.tracking.store.TemporaryFile", spare_file)
    event.listen(Engine, "do_execute", write)
    yield disk
    event.remove(Engine, "do_execute", write)


def no_space(path):
    Path(path).write_text("half")
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.filterwarnings("default:The MLflow store is on a full disk")
def test_a_disk_that_fills_in_training_leaves_a_failed_run_and_a_whole_checkpoint(
    command, disk, refused, lightning, store, monkeypatch
):
    def save_once(trainer, path):
        return no_space(path) if disk.is_full else disk.fill(save(trainer, path))

    def move_as_on_windows(source, target, **options):
        assert not Path(target).exists(), "This would copy over the file, which is not atomic."
        return move(source, target, **options)

    save, move = Trainer.save_checkpoint, shutil.move
    monkeypatch.setattr(shutil, "move", move_as_on_windows)
    with monkeypatch.context() as full:
        full.setattr(Trainer, "save_checkpoint", save_once)
        assert refused(*command) == "Error: No space left on device. Free some disk space.\n"
    assert statuses(store) == ["FAILED"]
    assert [path.name for path in Path("checkpoints").glob("*/*")] == ["last.ckpt"]
    disk.is_full = False
    assert "models:/m/1" in lightning("fit", "--ckpt_path", "last")


@pytest.mark.parametrize("call", ["log_inputs", "set_registered_model_alias"])
def test_a_disk_that_fills_before_or_after_training_leaves_a_failed_run_and_no_version(
    call, command, disk, refused, store, monkeypatch
):
    real = getattr(MlflowClient, call)
    monkeypatch.setattr(MlflowClient, call, lambda *args: disk.fill() or real(*args))
    message = refused(*command, "--registry.alias=best")
    assert message.splitlines()[0].endswith(": No space left on device. Free some disk space.")
    assert (list(store.client.search_model_versions()), statuses(store)) == ([], ["FAILED"])


def test_a_disk_that_fills_in_a_comparison_leaves_no_run_open(disk, refused, store, monkeypatch):
    monkeypatch.setattr(EstimatorMethod, "score", lambda *_: disk.fill() or {"nmi": 1.0})
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "lightning_rbm")
    data = "{iris: {path: 'sklearn:iris', label: target}}"
    Path("mine.yaml").write_text(f"{{task: clustering, data: {data}, methods: {{k: kmeans}}}}")
    assert "No space left on device" in refused("compare", "-c", "mine.yaml")
    assert statuses(store) == ["FAILED"] * 2


def test_a_disk_without_spare_room_gets_no_run(command, refused, store, monkeypatch):
    monkeypatch.setattr("lightning_rbm.tracking.store.TemporaryFile", lambda dir: no_space("spare"))
    assert "cannot be opened: No space left on device" in refused(*command)
    assert statuses(store) == []


def test_a_full_disk_leaves_the_old_output(classifier, refused, monkeypatch):
    Path("out").mkdir()
    Path("out/codes.csv").write_text("old")
    monkeypatch.setattr(writers, "_write_text", lambda _, stream, *__: no_space(stream.name))
    assert "No space left" in refused("encode", "models:/shop/1", "shop.csv", "-o", "out/codes.csv")
    assert [path.read_text() for path in Path("out").iterdir()] == ["old"]
