"""Finding, creating and ending runs, in a store that the caller may have runs of their own in."""

import hashlib
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile

import mlflow
from mlflow.entities import ViewType
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NOTE

from lightning_rbm.reporting.markdown import escape
from lightning_rbm.tracking.location import without_passwords
from lightning_rbm.tracking.store import STORE_ERRORS, Store

_ERROR_TAG = "error"
# The UI hides tags with this prefix.
_NAME_TAG = "mlflow.lightning_rbm.name"


def is_active(run_id: str) -> bool:
    """Whether `run_id` is the run of a `mlflow.start_run` in this process."""
    active = mlflow.active_run()
    return active is not None and active.info.run_id == run_id


def callers_run(store: Store) -> str | None:
    """Return MLflow's active run, or the one in MLFLOW_RUN_ID, if the `store` has it."""
    active = mlflow.active_run()
    if run_id := active.info.run_id if active else os.environ.get("MLFLOW_RUN_ID"):
        if store.has_run(run_id):
            return run_id
        if store.is_default:
            warnings.warn(f"The store has no run {run_id}, so a new one is made.", stacklevel=1)
    return None


def create_run(store: Store, experiment_id: str, name: str, tags: Mapping[str, str]) -> str:
    """Create a run with these `tags`, and return its id. A taken `name` gets a number."""
    client, key = store.client, hashlib.sha256(name.encode()).hexdigest()[:16]
    run_id = client.create_run(experiment_id, None, {**tags, _NAME_TAG: key}, name).info.run_id
    # Counted afterwards, so that fits which start together agree on their order.
    newest_first = store.search_runs(experiment_id, f"tags.`{_NAME_TAG}` = '{key}'", ViewType.ALL)
    if earlier := [*takewhile(lambda run: run.info.run_id != run_id, newest_first[::-1])]:
        client.update_run(run_id, name=f"{name} #{len(earlier) + 1}")
    return run_id


@contextmanager
def ending_on_failure(store: Store, run_id: str) -> Iterator[None]:
    """On any exception, end the run as killed or failed, even if the disk is full by then."""
    try:
        with store.holding_spare_room():
            yield
    except (KeyboardInterrupt, SystemExit):
        try_to_end(store, run_id, "KILLED")
        raise
    except Exception as error:
        try_to_end(store, run_id, "FAILED", error)
        raise


def try_to_end(store: Store, run_id: str, status: str, error: BaseException | None = None) -> None:
    """End a run with a `status`, and the `error` as its reason. It hides no earlier error.

    MLflow's active run stays open, since it is the caller's to end.
    """
    store.free_spare_room()
    with suppress(*STORE_ERRORS):
        if not is_active(run_id):
            store.client.set_terminated(run_id, status)
        _clear_error(store, run_id)
        if error is not None:
            reason = without_passwords(f"{type(error).__name__}: {error}")[:1500]
            store.client.set_tag(run_id, _ERROR_TAG, reason)
            if MLFLOW_RUN_NOTE not in store.client.get_run(run_id).data.tags:
                store.client.set_tag(run_id, MLFLOW_RUN_NOTE, escape(reason))


def reopen_run(store: Store, run_id: str) -> None:
    """Mark a run as running again."""
    _clear_error(store, run_id)
    store.client.update_run(run_id, status="RUNNING")


def _clear_error(store: Store, run_id: str) -> None:
    """Remove the reason of a run's earlier failure. A description that the user wrote stays."""
    tags = store.client.get_run(run_id).data.tags
    if _ERROR_TAG in tags:
        store.client.delete_tag(run_id, _ERROR_TAG)
        if tags.get(MLFLOW_RUN_NOTE) == escape(tags[_ERROR_TAG]):
            store.client.delete_tag(run_id, MLFLOW_RUN_NOTE)
