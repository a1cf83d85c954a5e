"""`lightning ui`: MLflow's own, started lean and on this machine only."""

import argparse
import os
import sys
from collections.abc import Sequence

from lightning_rbm.errors import require
from lightning_rbm.tracking.location import database_file, tracking_uri, without_passwords


def run(command: str, args: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(f"lightning {command}")
    parser.add_argument("--port", type=int, default=5000, help="on localhost (default: 5000)")
    port = parser.parse_args(args).port
    uri = tracking_uri()
    if uri.startswith(("http://", "https://")):
        print(f"The store is a server with a UI of its own: {without_passwords(uri)}")
        return
    file = database_file(uri)
    require(file is None or file.exists(), f"There is no store at {file}. Run lightning fit first.")
    print(
        f"The UI will be at http://127.0.0.1:{port} in a few seconds. Ctrl+C stops it.", flush=True
    )
    print('There, choose "Model training" at the top left.', flush=True)
    # Job workers would triple the start-up time. In the environment, a password stays out of `ps`.
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    os.execve(
        sys.executable, [sys.executable, "-m", "mlflow", "ui", *options], os.environ | settings
    )
