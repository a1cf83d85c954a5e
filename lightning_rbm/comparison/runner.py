"""Working through a comparison's cells, each as a child run that is done only once."""

import hashlib
import json
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.entities import Metric, Param
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from tqdm import tqdm

from lightning_rbm import __version__
from lightning_rbm.comparison.cases import Case
from lightning_rbm.comparison.contestants import contestant
from lightning_rbm.comparison.plan import Plan
from lightning_rbm.errors import notices
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.tracking.store import Store


@dataclass(frozen=True)
class Cell:
    # The set, the method, the seed and the fold.
    place: dict[str, Any]
    # A digest of all that decides its result.
    key: str
    run: Callable[[], Scores]


def cells_of(plan: Plan) -> list[Cell]:
    """Reads every set and checks every method, so that a mistake shows before anything runs."""
    methods = plan.methods
    contestants = {name: contestant(name, method, plan.task) for name, method in methods.items()}
    cells = []
    for set_name, options in plan.data.items():
        whole = Case.read(set_name, options, Path(plan.folder).expanduser())
        for method_name, runner in contestants.items():
            scaled = whole.scaled(methods[method_name].scaling)
            cases = {method_name: scaled}
            if methods[method_name].each_view:
                cases = {
                    f"{method_name} {n}": scaled.only_view(v) for n, v in enumerate(whole.views, 1)
                }
            for name, case in cases.items():
                facts = [__version__, plan.folds, plan.test_folds, runner.description]
                facts += [case.fingerprint, len(case.labels), case.views, case.fit_options]
                for seed, fold, run in _repeats(plan, case, runner):
                    place = {"set": set_name, "method": name, "seed": seed, "fold": fold}
                    key = hashlib.sha256(json.dumps([place, facts]).encode()).hexdigest()[:16]
                    cells.append(Cell(place, key, run))
    return cells


def _repeats(
    plan: Plan, case: Case, runner: Any
) -> Iterator[tuple[int, int, Callable[[], Scores]]]:
    for seed in plan.seeds:
        if plan.task == "clustering":
            yield seed, 1, partial(runner.cluster, case, seed)
            continue
        for fold, (train, test) in enumerate(case.turns(plan.folds, plan.test_folds, seed), 1):
            yield seed, fold, partial(runner.classify, case, train, test, seed)


class Comparison:
    """A parent run. Unless `fresh`, it is the newest one of this name, and its cells are kept."""

    def __init__(self, store: Store, experiment: str | None, name: str, fresh: bool) -> None:
        self._store, self._client = store, store.client
        self._experiment = store.experiment_id(experiment)
        digest = hashlib.sha256(name.encode()).hexdigest()[:16]
        earlier = [] if fresh else self._search(f"tags.comparison = '{digest}'")
        parent = (
            earlier[0]
            if earlier
            else self._client.create_run(
                self._experiment, run_name=name, tags={"comparison": digest}
            )
        )
        self.id: str = parent.info.run_id
        children = self._search(f"tags.`{MLFLOW_PARENT_RUN_ID}` = '{self.id}'")
        self._children = {child.data.tags.get("cell"): child for child in children}

    def finished(self, cell: Cell) -> Scores | None:
        child = self._children.get(cell.key)
        return child.data.metrics if child and child.info.status == "FINISHED" else None

    def run(self, cells: list[Cell]) -> pd.DataFrame:
        """A row for each cell: its place, and its scores or its error."""
        self._client.update_run(self.id, status="RUNNING")
        try:
            with tqdm(cells, "Comparing", unit="cell", mininterval=1) as bar:
                rows = [cell.place | (self.finished(cell) or self._run_cell(cell)) for cell in bar]
        except (KeyboardInterrupt, SystemExit):
            self._store.try_to_end(self.id, "KILLED")
            raise
        results = pd.DataFrame(rows)
        return results if "error" in results else results.assign(error=None)

    def end(self, files: list[Path], failed: bool) -> None:
        for file in files:
            self._client.log_artifact(self.id, str(file))
        self._client.set_terminated(self.id, "FAILED" if failed else "FINISHED")

    def _run_cell(self, cell: Cell) -> dict[str, Any]:
        if unfinished := self._children.get(cell.key):
            self._client.delete_run(unfinished.info.run_id)
        run_id = self._client.create_run(
            self._experiment,
            run_name="{method} on {set}, seed {seed}, fold {fold}".format(**cell.place),
            tags={MLFLOW_PARENT_RUN_ID: self.id, "cell": cell.key},
        ).info.run_id
        self._client.log_batch(run_id, params=[Param(k, str(v)) for k, v in cell.place.items()])
        started = time.perf_counter()
        try:
            # What there is to say about a set was said when it was read.
            with warnings.catch_warnings(action="ignore"), _without_notices():
                scores = cell.run() | {"seconds": time.perf_counter() - started}
        except Exception as error:  # One method's failure, whatever it is, must not end the rest.
            message = f"{type(error).__name__}: {error}"[:1000]
            self._client.set_tag(run_id, "error", message)
            self._client.set_terminated(run_id, "FAILED")
            return {"error": message}
        except BaseException:
            self._store.try_to_end(run_id, "KILLED")
            raise
        now = int(time.time() * 1000)
        self._client.log_batch(run_id, [Metric(k, v, now, 0) for k, v in scores.items()])
        self._client.set_terminated(run_id)
        return scores

    def _search(self, condition: str) -> list[Any]:
        return list(self._client.search_runs([self._experiment], condition, max_results=50_000))


@contextmanager
def _without_notices() -> Iterator[None]:
    before, notices.disabled = notices.disabled, True
    try:
        yield
    finally:
        notices.disabled = before
