"""Serve the classifier that `make run` registers, and send it rows over HTTP."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import requests
from sklearn.datasets import load_breast_cancer

with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    port = probe.getsockname()[1]

# What you would type: mlflow models serve -m models:/tumours@champion --env-manager local
command = ["models", "serve", "-m", "models:/tumours@champion", "--env-manager", "local"]
path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
server = subprocess.Popen(
    [sys.executable, "-m", "mlflow", *command, "--port", str(port)],
    env=os.environ | {"PATH": path},
    start_new_session=True,
)
try:
    rows = load_breast_cancer(as_frame=True).data.iloc[18:21].to_csv(index=False)
    while server.poll() is None:
        try:
            answer = requests.post(
                f"http://127.0.0.1:{port}/invocations", rows, headers={"Content-Type": "text/csv"}
            )
        except requests.ConnectionError:
            time.sleep(0.5)  # It is still starting.
            continue
        print("served:", [row["prediction"] for row in answer.json()["predictions"]])
        break
finally:
    os.killpg(server.pid, signal.SIGTERM)
    server.wait()
