"""`lightning fit` of 150 rows in a new process, beside a scikit-learn script."""

import compileall
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from sklearn.datasets import load_iris

from benchmarks import ROOT
from benchmarks.figures import Cells, Timing, ratio
from benchmarks.fits import Cost

TURNS = 3

_FIT = "fit -c cluster --data.path iris.csv --data.label target --model.n_clusters 3"
_CREATE_STORE = """
import mlflow
mlflow.MlflowClient("sqlite:///mlflow.db").search_registered_models(max_results=1)
"""
_SCRIPT = """
import pandas, sklearn.metrics, sklearn.mixture
rows = pandas.read_csv("iris.csv")
labels = rows.pop("target")
found = sklearn.mixture.GaussianMixture(3, n_init=3, random_state=0).fit_predict(rows)
print("nmi", sklearn.metrics.normalized_mutual_info_score(labels, found))
"""


def python(folder: Path, code: Path, *args: str) -> tuple[float, str]:
    """Run Python on one thread with the package in `code`. Returns its CPU seconds and output."""
    settings = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "OMP_NUM_THREADS": "1"}
    settings["PYTHONPATH"] = os.pathsep.join([str(code), str(ROOT)])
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


def _cost(folder: Path, code: Path, *args: str) -> Cost:
    taken, printed = python(folder, code, *args)
    return Cost(taken, "NMI", float(re.findall(r"nmi (\S+)", printed)[0]))


def fit_command(folder: Path, code: Path) -> Callable[[], Cost]:
    """Put iris and an MLflow store into a folder, and return a function that runs the fit there."""
    compileall.compile_dir(code / "lightning_rbm", quiet=1)  # As an installation does.
    load_iris(as_frame=True).frame.to_csv(folder / "iris.csv", index=False)
    if not (folder / "mlflow.db").exists():
        python(folder, code, "-c", _CREATE_STORE)
    return partial(_cost, folder, code, "-m", "lightning_rbm", *_FIT.split(), "--registry.name=m")


def median_costs(works: Sequence[Callable[[], Cost]], turns: int) -> list[Cost]:
    """Run the works in turns, and return the run of each that took the median time."""
    runs = [[work() for work in works] for _ in range(turns)]
    return [sorted(own)[turns // 2] for own in zip(*runs, strict=True)]


def command(_: Path) -> Cells:
    with TemporaryDirectory() as scratch:
        works = fit_command(Path(scratch), ROOT), partial(_cost, Path(scratch), ROOT, "-c", _SCRIPT)
        ours, theirs = median_costs(works, TURNS)
    return str(ours), f"a scikit-learn script {theirs}", ratio(ours.seconds, theirs.seconds)


TIMINGS = {"speed-command": Timing("`lightning fit` of 150 rows", command)}
