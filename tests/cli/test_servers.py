"""Real MLflow and PostgreSQL servers, on localhost."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock

import mlflow
import pandas as pd
import pytest
import requests

import lightning_rbm
from lightning_rbm import ExpPCRBM
from lightning_rbm.tracking.store import Store

http = requests.Session()
http.trust_env = False


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def server(*command, folder=None):
    port = free_port()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = subprocess.Popen(
        [sys.executable, "-m", *command, "--port", str(port)],
        env=environment,
        cwd=folder,
        start_new_session=True,
    )
    try:
        for _ in range(900):
            assert process.poll() is None
            with suppress(requests.ConnectionError):
                if http.get(f"http://127.0.0.1:{port}/health").ok:
                    break
            time.sleep(0.2)
        yield f"127.0.0.1:{port}"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.system
def test_a_fit_on_a_tracking_server(
    lightning, store, shop, shop_file, monkeypatch, capsys, tmp_path
):
    options = ("--backend-store-uri", store.uri, "--workers", "1", "--host", "127.0.0.1")
    with server("mlflow", "server", *options) as address:
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@{address}")
        output = lightning(
            "fit",
            "-c",
            "mcrgrbm",
            "--data.path",
            shop_file,
            "--data.label=label",
            "--model.epochs=1",
            "--registry.name=m",
            "--run.pictures=false",
        )
        assert len(lightning_rbm.load("models:/m/1").predict(shop)) == len(shop)
        (run,) = Store().client.search_runs([Store().experiment_id()])
        assert run.info.status == "FINISHED"
        assert "secret" not in output + lightning("ui")
    assert list(tmp_path.glob("mlartifacts/**/encoder.json"))
    written = (path for path in tmp_path.rglob("*") if path.is_file())
    assert not [path for path in written if b"me:secret" in path.read_bytes()]


@pytest.fixture
def whole_cycle(lightning, shop, shop_file):
    def whole_cycle():
        """Fit, name, watch and refit in the present store, which has no model `m` yet."""
        fit = "fit", "-c", "cluster", "--data.path", shop_file, "--data.label=label"
        fit += "--model.n_clusters=3", "--model.epochs=1", "--run.pictures=false"
        lightning(*fit, "--registry.name=m")
        lightning("name", "models:/m/1", "0=東京", "--registry.alias=champion")
        assert lightning("drift", "models:/m@champion", shop_file).startswith("0 of")
        lightning(*fit, "--registry.name=m", "--model.align_to=models:/m@champion")
        store = Store()
        with store.as_default():
            assert "東京" in set(mlflow.pyfunc.load_model("models:/m/3").predict(shop)["name"])
        run = store.client.get_run(store.client.get_model_version("m", 3).run_id)
        assert (run.info.status, run.info.run_name) == ("FINISHED", "cluster on shop.csv #2")
        page = store.client.download_artifacts(run.info.run_id, "report.html")
        assert "東京" in Path(page).read_text(encoding="utf-8")
        return run

    return whole_cycle


@pytest.fixture
def become_client(monkeypatch, tmp_path):
    def become_client(address):
        (tmp_path / "client").mkdir()
        monkeypatch.chdir(tmp_path / "client")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")

    return become_client


@pytest.fixture
def moved_project(lightning, empty_store, tmp_path, monkeypatch):
    (first := tmp_path / "first").mkdir()
    shutil.copy(empty_store, first)
    monkeypatch.chdir(first)
    options = "--model.epochs=1", "--run.pictures=false", "--registry.name=local"
    lightning("fit", "-c", "mcrgrbm", "--data.path=sklearn:iris", "--data.label=target", *options)
    monkeypatch.chdir(tmp_path)
    return first.rename(tmp_path / "moved é")


@pytest.mark.system
def test_mlflows_own_server_with_proxied_artifacts(
    moved_project, become_client, whole_cycle, refused, monkeypatch
):
    options = "--backend-store-uri=sqlite:///mlflow.db", "--workers=1", "--host=127.0.0.1"
    with server("mlflow", "server", *options, folder=moved_project) as address:
        become_client(address)
        assert lightning_rbm.load("models:/local/1").n_codes
        assert "lightning ui" in refused(
            "fit", "-c", "cluster", "--data.path=sklearn:iris", "--data.label=target"
        )
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "remote")
        assert whole_cycle().info.artifact_uri.startswith("mlflow-artifacts:/")
    assert len(list(moved_project.glob("mlartifacts/**/MLmodel"))) == 4
    assert not moved_project.with_name("first").exists()


@pytest.mark.system
def test_the_ui_serves_a_moved_store_to_remote_clients(
    moved_project, become_client, whole_cycle, monkeypatch
):
    with server("lightning_rbm", "ui", folder=moved_project) as address:
        become_client(address)
        store = Store()
        location = store.client.get_model_version_download_uri("local", "1")
        assert location.startswith("mlflow-artifacts:/")
        with store.as_default():
            assert mlflow.pyfunc.load_model("models:/local/1")
        assert whole_cycle().info.artifact_uri.startswith("mlflow-artifacts:/")
    assert [path.name for path in Path().iterdir()] == ["checkpoints"]
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.chdir(moved_project)
    assert lightning_rbm.load("models:/m/3").names == {0: "東京"}


@pytest.fixture
def postgresql():
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    if not found:
        pytest.skip("PostgreSQL is not installed.")
    programs, port = Path(found).resolve().parent, free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *options):
            command = [programs / program, "--pgdata", f"{folder}/data", *options]
            subprocess.run(command, check=True, user=user, cwd=folder)

        run(
            "initdb", "--auth=trust", "--username=me", "--encoding=UTF8", "--no-locale", "--no-sync"
        )
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield f"postgresql+psycopg://me:secret@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.mark.system
def test_a_store_in_postgresql(postgresql, whole_cycle, lightning, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", postgresql)
    whole_cycle()
    for methods in ("{k: kmeans, one: one_cluster}", "{k: kmeans}"):
        data = "{iris: {path: 'sklearn:iris', label: target}}"
        Path("mine.yaml").write_text(f"{{task: clustering, data: {data}, methods: {methods}}}")
        assert "that of 'k'" in lightning("compare", "-c", "mine.yaml")


def test_a_server_that_is_not_there_is_named_before_training(refused, shop_file, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{free_port()}")
    message = refused("fit", "-c", "cluster", "--data.path", shop_file, "--data.label=label")
    assert "http://me:***@127.0.0.1" in message
    assert "secret" not in message
    assert not Path("checkpoints").exists()


def test_a_database_that_refuses_is_asked_only_once(refused, shop_file, monkeypatch):
    def connect(*_, **__):
        tries.append(1)
        raise OSError("password authentication failed")

    tries = []
    monkeypatch.setitem(
        sys.modules, "pymysql", Mock(connect=connect, paramstyle="format", Error=KeyError)
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "mysql+pymysql://me:top/secret@127.0.0.1/db")
    message = refused("fit", "-c", "cluster", "--data.path", shop_file, "--data.label=label")
    assert "me:***@127.0.0.1/db cannot be opened: password authentication failed" in message
    assert len(tries) == 1


@pytest.mark.system
def test_a_served_model_agrees_with_encode(fit, store, shop_with_ids):
    shop = shop_with_ids
    shop["region"] = shop["region"].map({"North": "007", "South": "1", "Île": "2.50"})
    shop["customer_id"] += 10**17
    shop["plan"] = 10**17 + shop["member"]
    options = {"label": "label", "categorical": "region", "id": "customer_id"}
    encoder = fit(ExpPCRBM(epochs=1), shop, **options).encoder
    assert "plan" in encoder.schema.columns
    uri = lightning_rbm.register(encoder, "m")
    rows = shop.iloc[5:12, ::-1].reset_index(drop=True)
    folder = store.download(uri, "downloaded")

    with server("mlflow", "models", "serve", "-m", folder, "--env-manager", "local") as address:

        def ask(**request):
            return http.post(f"http://{address}/invocations", **request)

        def ask_csv(frame):
            return ask(
                data=frame.to_csv(index=False).encode(), headers={"Content-Type": "text/csv"}
            )

        as_json = f'{{"dataframe_split": {rows.to_json(orient="split", index=False)}}}'
        for answer in (
            ask_csv(rows),
            ask(data=as_json, headers={"Content-Type": "application/json"}),
        ):
            served = pd.DataFrame(answer.json()["predictions"])
            pd.testing.assert_frame_equal(
                served, encoder.encode(rows), check_dtype=False, atol=1e-6
            )
            assert served["customer_id"].tolist() == rows["customer_id"].tolist()
        # Beside a gap, MLflow turns long integers into floats before the model sees them.
        with_gap = rows.astype({"plan": "Int64"}).mask(rows.eq(rows["plan"][0]))
        assert "send them as text" in ask_csv(with_gap).text
        for bad in (rows.drop(columns="spend"), rows.assign(spend="lots")):
            answer = ask_csv(bad)
            assert (answer.status_code, "'spend'" in answer.text) == (400, True)
