"""Run a comparison's cells, each as an MLflow child run, and skip those that finished before."""

import hashlib
import json
import re
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import pandas as pd
from mlflow.entities import ViewType
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NOTE
from tqdm import tqdm

from lightning_rbm import __version__
from lightning_rbm.comparison.methods import build_method
from lightning_rbm.comparison.plan import CALIBRATION, LabelledData, Plan
from lightning_rbm.comparison.report import Report
from lightning_rbm.errors import DataWarning, notices, warn
from lightning_rbm.tracking.run_state import ending_on_failure, reopen_run
from lightning_rbm.tracking.store import Store

# By default, a comparison's many runs are kept apart from the user's own fits.
EXPERIMENT = "lightning_rbm comparisons"
# The UI hides tags with this prefix.
_PLAN, _LINEAGE, _DROPPED = (f"mlflow.lightning_rbm.{n}" for n in ("plan", "lineage", "dropped"))


class Cell(NamedTuple):
    """One fit of a comparison. Its `key` is a hash of everything that decides its result."""

    params: dict[str, Any]
    key: str
    run: Callable[[], dict[str, Any]]


def cells_of(plan: Plan) -> list[Cell]:
    """List the `plan`'s cells. All data and methods are checked here, before anything runs."""
    methods = {name: build_method(name, method, plan.task) for name, method in plan.methods.items()}
    cells = []
    for set_name, options in plan.data.items():
        whole = LabelledData.read(set_name, options, Path(plan.folder).expanduser(), plan.task)
        for method_name, method in methods.items():
            variants = whole.variants(method_name, plan.methods[method_name])
            for (name, data), seed in product(variants.items(), plan.seeds):
                inputs = [__version__, plan.folds, plan.test_folds, method.description]
                inputs += [data.fingerprint, len(data.labels), data.views, data.options]
                inputs += [] if data.groups is None else [_hash(data.groups.tobytes().hex())]
                for fold, (train, test) in enumerate(data.splits(plan, seed), 1):
                    params = {"set": set_name, "method": name, "seed": seed, "fold": fold}
                    run = partial(method.score, data, train, test, seed)
                    cells.append(Cell(params, _hash(json.dumps([params, inputs])), run))
    return cells


class Comparison:
    """The parent MLflow run of a comparison.

    MLflow cannot remove a metric or a file from a run. So an edited plan gets a new parent run,
    which adopts the cells that still apply. The old parent and its other cells are deleted.
    With `fresh`, it starts anew instead.
    """

    id: str  # Set by `run`.

    def __init__(self, store: Store, experiment: str | None, name: str, fresh: bool) -> None:
        self._store, self._client = store, store.client
        self._experiment, self._name = store.experiment_id(experiment, EXPERIMENT), name
        search = partial(store.search_runs, self._experiment)
        runs = [] if fresh else search(f"tags.comparison = '{_hash(name)}'", ViewType.ACTIVE_ONLY)
        self._earlier = next((run for run in runs if _LINEAGE in run.data.tags), None)
        # Each new parent run inherits this tag, so that a dropped cell can be found again.
        self._lineage = self._earlier.data.tags[_LINEAGE] if self._earlier else uuid4().hex
        children = search(f"tags.`{_LINEAGE}` = '{self._lineage}'", ViewType.ALL)
        self._children = {
            child.data.tags["cell"]: child
            for child in reversed(children)
            if "cell" in child.data.tags
            and (child.info.lifecycle_stage == "active" or child.data.tags.get(_DROPPED) == "true")
        }
        self._warned: set[str] = set()

    def finished(self, cell: Cell) -> dict[str, Any] | None:
        """Return the `cell`'s scores if an earlier attempt finished it."""
        child = self._children.get(cell.key)
        if not child or child.info.status != "FINISHED":
            return None
        return child.data.metrics | {k: v for k, v in child.data.tags.items() if k == CALIBRATION}

    def run(self, cells: list[Cell], score: str = "") -> pd.DataFrame:
        """Run the unfinished cells, and return a row with the scores or the error of every cell."""
        keys = {cell.key for cell in cells}
        self._start(_hash(json.dumps([sorted(keys), score])))
        with ending_on_failure(self._store, self.id):
            if not self._client.get_run(self.id).data.params:
                grid = pd.DataFrame([cell.params for cell in cells], dtype=str)
                params = {f"{name}s": ", ".join(grid[name].unique()) for name in grid}
                self._store.log(self.id, params=params | {"score": score})
            self._adopt(keys)
            with tqdm(cells, "Comparing", unit="cell", mininterval=1) as bar:
                rows = [cell.params | (self.finished(cell) or self._run_cell(cell)) for cell in bar]
        results = pd.DataFrame(rows)
        return results if "error" in results else results.assign(error=None)

    def log_report(self, report: Report, files: list[Path]) -> None:
        """Log the report's files, its verdict and each method's mean score to the parent run."""
        for file in files:
            self._client.log_artifact(self.id, str(file))
        score = report.ranked_score
        means = report.grid(f"{score}_mean")[report.ranked.columns].mean() if report.winners else {}
        # MLflow allows few characters in a metric's name.
        scores = {f"{score} of " + re.sub(r"[^\w -]", "_", m)[:200]: means[m] for m in dict(means)}
        scores |= {f"best_{score}": means[method] for method in report.winners[:1]}
        tags = {"winner": ", ".join(report.winners), MLFLOW_RUN_NOTE: report.overview()}
        self._store.log(self.id, scores, tags=tags)

    def end(self, failed: bool) -> None:
        """End the parent run, as FAILED if `failed`."""
        self._client.set_terminated(self.id, "FAILED" if failed else "FINISHED")

    def _start(self, plan: str) -> None:
        if self._earlier and self._earlier.data.tags.get(_PLAN) == plan:
            self.id = self._earlier.info.run_id
            reopen_run(self._store, self.id)
        else:
            tags = {"comparison": _hash(self._name), _PLAN: plan, _LINEAGE: self._lineage}
            self.id = self._client.create_run(self._experiment, None, tags, self._name).info.run_id

    def _adopt(self, keys: set[str]) -> None:
        """Take over the earlier run's cells that still apply. Delete that run and the rest."""
        client = self._client
        if self._earlier and self._earlier.info.run_id != self.id:
            client.delete_run(self._earlier.info.run_id)
        for key, child in self._children.items():
            run_id, is_active = child.info.run_id, child.info.lifecycle_stage == "active"
            if key in keys and child.data.tags[MLFLOW_PARENT_RUN_ID] != self.id:
                if not is_active:
                    client.restore_run(run_id)
                self._store.log(run_id, tags={MLFLOW_PARENT_RUN_ID: self.id, _DROPPED: "false"})
            elif key not in keys and is_active:
                client.set_tag(run_id, _DROPPED, "true")
                client.delete_run(run_id)

    def _run_cell(self, cell: Cell) -> dict[str, Any]:
        if unfinished := self._children.get(cell.key):
            self._client.delete_run(unfinished.info.run_id)
        name = "{method} on {set}, seed {seed}, fold {fold}".format(**cell.params)
        tags = {MLFLOW_PARENT_RUN_ID: self.id, "cell": cell.key, _LINEAGE: self._lineage}
        run_id = self._client.create_run(self._experiment, None, tags, name).info.run_id
        with ending_on_failure(self._store, run_id):
            self._store.log(run_id, params=cell.params)
            results = self._results(cell)
            texts = {key: value for key, value in results.items() if isinstance(value, str)}
            scores = {key: value for key, value in results.items() if key not in texts}
            self._store.log(run_id, scores, tags=texts)
            self._client.set_terminated(run_id, "FAILED" if "error" in results else "FINISHED")
        return results

    def _results(self, cell: Cell) -> dict[str, Any]:
        started = time.perf_counter()
        try:
            with self._quiet(cell.params["set"]):
                return cell.run() | {"seconds": time.perf_counter() - started}
        except Exception as error:  # One method's failure must not stop the others.
            return {"error": f"{type(error).__name__}: {error}"[:1000]}

    @contextmanager
    def _quiet(self, data_set: str) -> Iterator[None]:
        """Hide what every cell would repeat, but give each `DataWarning` once for a data set."""
        before, notices.disabled = notices.disabled, True
        try:
            with warnings.catch_warnings(record=True, action="ignore") as caught:
                warnings.simplefilter("always", DataWarning)
                yield
        finally:
            notices.disabled = before
            for message in (f"In the data set {data_set!r}: {w.message}" for w in caught):
                if message not in self._warned:
                    self._warned.add(message)
                    with tqdm.external_write_mode():
                        warn(message)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
