"""Run a comparison's cells, each as an MLflow child run, and skip those that finished before."""

import hashlib
import json
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.entities import Metric, Param, RunTag
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from tqdm import tqdm

from lightning_rbm import __version__
from lightning_rbm.comparison.methods import build_method
from lightning_rbm.comparison.plan import CALIBRATION, LabelledData, Plan
from lightning_rbm.errors import DataWarning, notices, warn
from lightning_rbm.tracking.store import Store


@dataclass(frozen=True)
class Cell:
    """One cell of the grid of data sets, methods, seeds and folds.

    Args:
        params: Its set, method, seed and fold.
        key: A hash of everything that decides its result.
        run: Fits the method and returns its scores, and a classifier's `CALIBRATION`.
    """

    params: dict[str, Any]
    key: str
    run: Callable[[], dict[str, Any]]


def cells_of(plan: Plan) -> list[Cell]:
    """List the `plan`'s cells. All data and methods are checked here, before anything runs."""
    methods = {name: build_method(name, method, plan.task) for name, method in plan.methods.items()}
    cells = []
    for set_name, options in plan.data.items():
        whole = LabelledData.read(set_name, options, Path(plan.folder).expanduser())
        for method_name, method in methods.items():
            variants = whole.variants(method_name, plan.methods[method_name])
            for (name, data), seed in product(variants.items(), plan.seeds):
                inputs = [__version__, plan.folds, plan.test_folds, method.description]
                inputs += [data.fingerprint, len(data.labels), data.views, data.options]
                for fold, (train, test) in enumerate(data.splits(plan, seed), 1):
                    params = {"set": set_name, "method": name, "seed": seed, "fold": fold}
                    run = partial(method.score, data, train, test, seed)
                    cells.append(Cell(params, _hash(json.dumps([params, inputs])), run))
    return cells


class Comparison:
    """The parent MLflow run of a comparison.

    Args:
        store: The MLflow store.
        experiment: The experiment's name, or None for the default.
        name: The parent run's name.
        fresh: Start a new run. Otherwise resume the latest one of this name.
    """

    def __init__(self, store: Store, experiment: str | None, name: str, fresh: bool) -> None:
        self._store, self._client = store, store.client
        self._experiment = store.experiment_id(experiment)
        runs = [] if fresh else self._search(f"tags.comparison = '{_hash(name)}'")
        if not runs:
            tags = {"comparison": _hash(name)}
            runs = [self._client.create_run(self._experiment, run_name=name, tags=tags)]
        self.id: str = runs[0].info.run_id
        children = self._search(f"tags.`{MLFLOW_PARENT_RUN_ID}` = '{self.id}'")
        self._children = {child.data.tags.get("cell"): child for child in children}
        self._warned: set[str] = set()

    def finished(self, cell: Cell) -> dict[str, Any] | None:
        """Return the `cell`'s scores if an earlier attempt finished it."""
        child = self._children.get(cell.key)
        if not child or child.info.status != "FINISHED":
            return None
        return child.data.metrics | {k: v for k, v in child.data.tags.items() if k == CALIBRATION}

    def run(self, cells: list[Cell]) -> pd.DataFrame:
        """Run the unfinished `cells`. Return a row for each cell, with its scores or its error."""
        self._client.update_run(self.id, status="RUNNING")
        try:
            with tqdm(cells, "Comparing", unit="cell", mininterval=1) as bar:
                rows = [cell.params | (self.finished(cell) or self._run_cell(cell)) for cell in bar]
        except (KeyboardInterrupt, SystemExit):
            self._store.try_to_end(self.id, "KILLED")
            raise
        results = pd.DataFrame(rows)
        return results if "error" in results else results.assign(error=None)

    def end(self, files: list[Path], failed: bool) -> None:
        """Log `files` as artifacts and end the parent run, as FAILED if `failed`."""
        for file in files:
            self._client.log_artifact(self.id, str(file))
        self._client.set_terminated(self.id, "FAILED" if failed else "FINISHED")

    def _run_cell(self, cell: Cell) -> dict[str, Any]:
        if unfinished := self._children.get(cell.key):
            self._client.delete_run(unfinished.info.run_id)
        run_id = self._client.create_run(
            self._experiment,
            run_name="{method} on {set}, seed {seed}, fold {fold}".format(**cell.params),
            tags={MLFLOW_PARENT_RUN_ID: self.id, "cell": cell.key},
        ).info.run_id
        self._client.log_batch(run_id, params=[Param(k, str(v)) for k, v in cell.params.items()])
        started = time.perf_counter()
        try:
            with self._quiet(cell.params["set"]):
                scores = cell.run() | {"seconds": time.perf_counter() - started}
        except Exception as error:  # One method's failure must not stop the others.
            message = f"{type(error).__name__}: {error}"[:1000]
            self._client.set_tag(run_id, "error", message)
            self._client.set_terminated(run_id, "FAILED")
            return {"error": message}
        except BaseException:
            self._store.try_to_end(run_id, "KILLED")
            raise
        now = int(time.time() * 1000)
        metrics = [Metric(k, v, now, 0) for k, v in scores.items() if k != CALIBRATION]
        tags = [RunTag(k, str(v)) for k, v in scores.items() if k == CALIBRATION]
        self._client.log_batch(run_id, metrics, tags=tags)
        self._client.set_terminated(run_id)
        return scores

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

    def _search(self, condition: str) -> list[Any]:
        return list(self._client.search_runs([self._experiment], condition, max_results=50_000))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
