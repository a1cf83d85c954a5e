"""`lightning ui`: MLflow's UI and tracking server, on the store that fit writes to."""

import os
import socket
import sqlite3
from argparse import Namespace
from contextlib import suppress

import mlflow
from mlflow.cli import cli

from lightning_rbm.errors import InputError, require, warn
from lightning_rbm.tracking.location import database_file, tracking_uri, without_passwords
from lightning_rbm.tracking.relocation import artifact_folders, mend_locations
from lightning_rbm.tracking.store import Store, environment

_THIS_MACHINE = "127.0.0.1"


def ui(options: Namespace) -> None:
    """Run MLflow's server. It listens only on localhost unless --host is given."""
    host, port, uri = options.host, options.port, tracking_uri()
    if uri.startswith(("http://", "https://", "databricks")):
        print(f"The store is a server with a UI of its own: {without_passwords(uri)}")
        return
    file = database_file(uri)
    require(file is None or file.exists(), f"There is no store at {file}. Run lightning fit first.")
    _require_free(host, port)
    if host not in (_THIS_MACHINE, "localhost"):
        warn("The server asks for no password: whoever can reach it can read and change the store.")

    page = f"/#/experiments/{_latest_experiment(uri)}/runs?workflowType=machine_learning"
    command = ["ui", "--host", host, "--port", str(port), "--workers", "1"]
    if file:
        with suppress(sqlite3.OperationalError):  # A read-only store can still be looked at.
            mend_locations(file)
        folder = artifact_folders(file)[0].as_uri()
        command += ["--app-name", "lightning-rbm", "--artifacts-destination", folder]
        command += ["--default-artifact-root", folder]
    print(f"The runs will be at http://{host.replace('0.0.0.0', _THIS_MACHINE)}:{port}{page}")
    print("The server takes a few seconds to start. Ctrl+C stops it.", flush=True)

    # Job workers would triple the start-up time. In the environment, a password stays out of `ps`.
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    with environment(settings):
        cli.main(command, "mlflow")


def _require_free(host: str, port: int) -> None:
    require(0 < port < 2**16, "--port must be from 1 to 65535.")
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} of {host} cannot be used: {os.strerror(error.errno or 0)}. If a UI that "
            f"you started earlier has it, open or stop that. Or try --port {port % 65535 + 1}."
        ) from None


def _latest_experiment(uri: str) -> str:
    with Store(uri, read_only=True).as_default():
        runs = mlflow.search_runs(max_results=1, output_format="list", search_all_experiments=True)
    return runs[0].info.experiment_id if runs else "0"
