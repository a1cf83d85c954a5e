"""`lightning fit` and `lightning encode` of 150 rows, beside an earlier commit and the libraries.

What is ours is a command's CPU time, less its training and less the floor: importing the libraries
that it cannot do without, and opening MLflow's database.
"""

import argparse
import compileall
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.datasets import load_iris

from benchmarks import ROOT
from benchmarks.figures import Figure, main

EARLIER, TURNS = "50aa945", 3

_COMMANDS = {
    "fit": "fit -c cluster --data.path iris.csv --data.label target --model.n_clusters 3 "
    "--registry.name m --trainer.callbacks+=stopwatch.Stopwatch",
    "encode": "encode models:/m/1 iris.csv -o codes.csv",
}
_LIBRARIES = {"fit": "torch, lightning, mlflow", "encode": "torch, pandas, mlflow"}
_FLOOR = """
import {}
mlflow.MlflowClient("sqlite:///mlflow.db").search_registered_models(max_results=1)
"""
_STOPWATCH = """
import time, lightning

class Stopwatch(lightning.Callback):
    def setup(self, trainer, pl_module, stage):
        self.start = time.process_time()

    def teardown(self, trainer, pl_module, stage):
        print("Training took", time.process_time() - self.start)
"""


def python(folder: Path, code: Path, *args: str) -> tuple[float, str]:
    """Run Python in `folder` with the package in `code`. Returns its CPU seconds and its output."""
    settings = os.environ | {"PYTHONPATH": str(code), "MLFLOW_DISABLE_TELEMETRY": "true"}
    settings.pop("MLFLOW_TRACKING_URI", None)
    start = os.times()
    done = subprocess.run(
        [sys.executable, *args], cwd=folder, env=settings, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    end = os.times()
    taken = end.children_user + end.children_system - start.children_user - start.children_system
    return taken, done.stdout


def floor(folder: Path, command: str) -> float:
    return python(folder, ROOT, "-c", _FLOOR.format(_LIBRARIES[command]))[0]


def parts(folder: Path, code: Path, command: str, libraries: float) -> tuple[float, float, float]:
    """Return the seconds of a whole `command`, of its training, and of what is ours."""
    whole, printed = python(folder, code, "-m", "lightning_rbm", *_COMMANDS[command].split())
    training = float(printed.split("Training took")[1].split()[0]) if command == "fit" else 0.0
    return whole, training, whole - training - libraries


def commands(_: argparse.Namespace) -> Iterator[Figure]:
    turns: dict[str, list[list[tuple[float, float, float]]]] = {name: [] for name in _COMMANDS}
    floors: dict[str, list[float]] = {name: [] for name in _COMMANDS}
    with TemporaryDirectory() as scratch, TemporaryDirectory() as earlier:
        folder, codes = Path(scratch), (ROOT, Path(earlier))
        archive = subprocess.check_output(["git", "archive", EARLIER, "lightning_rbm"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=earlier, check=True)
        for code in codes:  # As an installation does.
            compileall.compile_dir(code / "lightning_rbm", quiet=1)
        load_iris(as_frame=True).frame.to_csv(folder / "iris.csv", index=False)
        (folder / "stopwatch.py").write_text(_STOPWATCH)
        floor(folder, "encode")  # MLflow creates its database.
        for _turn in range(TURNS):
            for name in _COMMANDS:
                floors[name].append(libraries := floor(folder, name))
                turns[name].append([parts(folder, code, name, libraries) for code in codes])
    for name in _COMMANDS:
        now, before = np.median(turns[name], 0)
        yield Figure(
            f"`lightning {name}`, 150 x 4",
            _describe(*now),
            f"{EARLIER}: {before[0]:.1f} CPU seconds. The libraries {np.median(floors[name]):.1f}",
            f"takes {now[0] / before[0]:.2f}x the time",
        )


def _describe(whole: float, training: float, ours: float) -> str:
    trains = f"{training:.1f} training, " if training else ""
    return f"{whole:.1f} CPU seconds: {trains}{ours:.1f} ours"


if __name__ == "__main__":
    main(__doc__, {"commands": commands})
