"""Opening an MLflow store safely, however many processes do so at once."""

import hashlib
import logging
import os
import re
import shutil
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, gettempdir
from typing import IO, Any, TypeVar
from urllib.parse import quote, unquote

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH, MAX_TAG_VAL_LENGTH
from sqlalchemy import NullPool, create_engine, inspect, make_url

from lightning_rbm.errors import InputError, TrainingError, require
from lightning_rbm.io.atomic import atomic_write
from lightning_rbm.tracking import databricks
from lightning_rbm.tracking.failures import reason
from lightning_rbm.tracking.location import (
    database_file,
    sqlite_uri,
    tracking_uri,
    without_passwords,
)
from lightning_rbm.tracking.relocation import ARTIFACTS, Location, artifact_folders, mend_locations

STORE_ERRORS = (MlflowException, OSError)
# The second code is Unity Catalog's.
ALREADY_EXISTS = ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS")

Result = TypeVar("Result")

# Without this tag, the UI opens an experiment on its pages for generative AI.
_KIND = {"mlflow.experimentKind": "custom_model_development"}
_GLOBAL_STORE = threading.RLock()
# How MLflow reports an insert that another process made first.
_CONFLICTS = (*ALREADY_EXISTS, "BAD_REQUEST")
# For the first request: by default, an unreachable server is retried for minutes.
_PROBE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
    "PGCONNECT_TIMEOUT": "5",
}
_DATABASE_SERVERS = ("postgresql", "mysql", "mssql")
# Enough for SQLite's journal, and for the new pages of a few tags.
_SPARE_BYTES = 2**18


class Store:
    """An MLflow store that is known to answer.

    Args:
        uri: The tracking URI. By default, the one that MLflow is set to, or `./mlflow.db`.
        read_only: Write nothing. Otherwise a missing SQLite store is created, and one that has
            been moved is pointed at its files.
    """

    def __init__(self, uri: str | None = None, *, read_only: bool = False) -> None:
        with _GLOBAL_STORE:  # Another thread may have made its own store the default for a while.
            default = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
            self.uri = tracking_uri(uri or default)
            self.is_default = uri is None or self.uri == tracking_uri(default)
        self._file = database_file(self.uri)
        self._is_server = self.uri.startswith(("http://", "https://"))
        self._spare_room: IO[bytes] | None = None
        try:
            with _GLOBAL_STORE, environment(_PROBE), without_tracebacks():
                if read_only:
                    self._connect(_for_reading(self.uri))
                else:
                    self._open_for_writing()
        except InputError:
            raise
        except Exception as error:  # Each kind of store has errors of its own.
            message = f"The MLflow store {self.uri} cannot be opened: {reason(error)}"
            if read_only and "readonly database" in message:  # MLflow tried to add its new tables.
                message = f"The store is older than MLflow. Run: mlflow db upgrade {self.uri}"
            raise InputError(without_passwords(message)) from None

    @contextmanager
    def holding_spare_room(self) -> Iterator[None]:
        """Keep some room on an SQLite store's disk, in which a failure can still be recorded."""
        if self._file is None or self._spare_room is not None:
            yield
            return
        try:
            with TemporaryFile(dir=self._file.parent) as self._spare_room:
                self._spare_room.write(os.urandom(_SPARE_BYTES))  # Zeros might be compressed.
                self._spare_room.flush()
                yield
        finally:
            self._spare_room = None

    def free_spare_room(self) -> None:
        """Give up the room that `holding_spare_room` keeps."""
        if self._spare_room is not None:
            self._spare_room.close()

    def lock(self) -> AbstractContextManager[Any]:
        """Return the lock to hold while creating tables or model versions in a database."""
        if self._file:
            return FileLock(f"{self._file}.lock")
        if self._is_server:
            return nullcontext()
        # One lock for each user, since a user could not open another's lock file.
        key = f"{os.path.expanduser('~')} {without_passwords(self.uri)}"  # noqa: PTH111
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        return FileLock(Path(gettempdir(), f"lightning_rbm-{digest}.lock"))

    def experiment_id(self, name: str | None = None, default: str = "lightning_rbm") -> str:
        """Find or create the named experiment, or else the one that MLflow is set to."""
        name = name or self._callers_experiment() or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        name = databricks.experiment_path(self.uri, name or default)
        experiment = retry_on_conflict(lambda: self._experiment(name))
        require(
            experiment.lifecycle_stage == "active",
            f"The experiment {experiment.name!r} is deleted, but keeps its name. Give another in "
            f"`experiment`, or run: mlflow experiments restore -x {experiment.experiment_id}",
        )
        location = Location.parse(experiment.artifact_location)
        if location and self._is_server and not location.folder.exists():
            raise InputError(
                f"The server says to keep this experiment's files in {location.folder}, which is "
                "not on this machine. Start it with lightning ui, which sends files over HTTP, or "
                "give a new `experiment`."
            )
        return experiment.experiment_id

    def has_run(self, run_id: str) -> bool:
        """Whether the run is in this store, and is not deleted."""
        with suppress(MlflowException):
            return self.client.get_run(run_id).info.lifecycle_stage == "active"
        return False

    def log(
        self,
        run_id: str,
        metrics: Mapping[str, float] = {},
        params: Mapping[str, object] = {},
        tags: Mapping[str, object] = {},
    ) -> None:
        """Log to a run in one request. Text is cut to the length that MLflow stores."""
        self.client.log_batch(
            run_id,
            [Metric(name, value, int(time.time() * 1000), 0) for name, value in metrics.items()],
            [Param(name, str(value)[:MAX_PARAM_VAL_LENGTH]) for name, value in params.items()],
            [RunTag(name, str(value)[:MAX_TAG_VAL_LENGTH]) for name, value in tags.items()],
        )

    def search_runs(self, experiment_id: str, condition: str, view: int) -> list[Run]:
        """Return the runs that meet a `condition`, newest first, from every page of results."""
        with self.as_default():
            runs = mlflow.search_runs([experiment_id], condition, view, 10**9, output_format="list")
        return list(runs)

    def folder_beside(self, uri: str) -> Path | None:
        """Return the folder of the model at `uri`, if it lies beside an SQLite store.

        After a move or a copy, that is not the folder which the store has recorded.
        """
        if self._file is None or not (location := Location.parse(self._recorded_location(uri))):
            return None
        folder = self._file.parent / location.within
        return folder if (folder / "MLmodel").is_file() else None

    def download(self, uri: str, folder: str) -> str:
        """Download the model at `uri` into `folder`, and return its local path."""
        with self.as_default():
            local = mlflow.artifacts.download_artifacts(uri, dst_path=folder)
            # MLflow takes a folder that does not exist for an empty one.
            if not uri.startswith("models:/") or Path(local, "MLmodel").exists():
                return local
            location = Location.parse(recorded := self._recorded_location(uri))
            if location and self._is_server and location.within.parts[0] == ARTIFACTS:
                # A plain `mlflow server` in the project's folder serves the files here.
                proxied = f"mlflow-artifacts:/{'/'.join(location.within.parts[1:])}"
                with suppress(*STORE_ERRORS):
                    local = mlflow.artifacts.download_artifacts(proxied, dst_path=folder)
        problem = f"The store has {uri}, but its files are not at {unquote(recorded)}."
        advice = f"To move a project, move {ARTIFACTS} together with mlflow.db."
        require(Path(local, "MLmodel").exists(), without_passwords(f"{problem} {advice}"))
        return local

    def download_part(self, uri: str, part: str, folder: str) -> str | None:
        """Download only the subfolder `part` of a `models:/` `uri`. Returns None if it has none."""
        if not re.fullmatch(r"models:/[^/@]+([/@][^/]+)?", uri):
            return None
        with self.as_default():
            files = ModelsArtifactRepository(uri)
            return files.download_artifacts(part, folder) if files.list_artifacts(part) else None

    @contextmanager
    def as_default(self) -> Iterator[None]:
        """Make this MLflow's global store for a while, for functions that take no client."""
        with _GLOBAL_STORE:
            before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
            from_environment = os.environ.get("MLFLOW_TRACKING_URI")
            mlflow.set_tracking_uri(self._connection)
            try:
                yield
            finally:
                mlflow.set_tracking_uri(None if before == from_environment else before)  # type: ignore[arg-type]
                if from_environment is not None:
                    os.environ["MLFLOW_TRACKING_URI"] = from_environment

    def _connect(self, uri: str) -> None:
        self._connection, self.client = uri, MlflowClient(uri)
        self.client.search_registered_models(max_results=1)

    def _open_for_writing(self) -> None:
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
        with self.lock():
            if self._file and not self._file.exists():
                _create_atomically(self._file)
            elif self.uri.startswith(_DATABASE_SERVERS):
                create_engine(self.uri, poolclass=NullPool).connect().close()
            self._connect(self.uri)
            if self._file:
                mend_locations(self._file)
                # On a disk without this room, a run could be opened and never be ended.
                with self.holding_spare_room():
                    pass

    def _recorded_location(self, uri: str) -> str:
        if found := re.fullmatch(r"runs:/(\w+)/(.+?)/?", uri):
            outputs, name = self.client.get_run(found[1]).outputs, found[2]
            ids = [output.model_id for output in outputs.model_outputs] if outputs else []
            logged = map(self.client.get_logged_model, ids)
            return next((model.artifact_location for model in logged if model.name == name), "")
        with self.as_default():
            is_model = uri.startswith("models:/")
            return ModelsArtifactRepository.get_underlying_uri(uri.rstrip("/")) if is_model else ""

    def _callers_experiment(self) -> str | None:
        """`mlflow.set_experiment` sets this variable too. An id means nothing in another store."""
        if not self.is_default or not (number := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return None
        try:
            return self.client.get_experiment(number).name
        except MlflowException:
            message = f"The store has no experiment {number}, so MLFLOW_EXPERIMENT_ID is not used."
            warnings.warn(message, stacklevel=1)
            return None

    def _experiment(self, name: str) -> Experiment:
        if experiment := self.client.get_experiment_by_name(name):
            return experiment
        folder = artifact_folders(self._file)[0].as_uri() if self._file else None
        return self.client.get_experiment(self.client.create_experiment(name, folder, _KIND))


def _for_reading(uri: str) -> str:
    """A URI with which MLflow cannot write. It would create whatever file or table is missing."""
    if not uri.startswith(("sqlite", *_DATABASE_SERVERS)):
        return uri
    url = make_url(uri)
    is_file = uri.startswith("sqlite") and "uri" not in url.query
    advice = "Work in the folder of the fit, or set MLFLOW_TRACKING_URI."
    missing = without_passwords(f"There is no MLflow store at {url.database if is_file else uri}.")
    require(not is_file or Path(url.database or "").is_file(), f"{missing} {advice}")
    # This connection may write, so that SQLite can undo the last transaction of a killed process.
    has_tables = inspect(create_engine(url, poolclass=NullPool)).has_table("experiments")
    require(has_tables, f"{missing} {advice}")
    if not is_file:
        return uri
    # With slashes, MLflow would take this for a relative path and make its folders.
    url = url.set(database=f"file:{quote(str(url.database), safe='')}")
    return url.update_query_dict({"mode": "ro", "uri": "true"}).render_as_string()


def _create_atomically(file: Path) -> None:
    """Make the tables elsewhere first: MLflow can never open a file that has only some of them."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        made = Path(scratch, "new.db")
        MlflowClient(sqlite_uri(made)).search_registered_models(max_results=1)
        with atomic_write(file) as partial:
            shutil.copyfile(made, partial)


def retry_on_conflict(find_or_insert: Callable[[], Result]) -> Result:
    """Call `find_or_insert`, and once more if another machine inserted the same row first."""
    try:
        return find_or_insert()
    except MlflowException as error:
        if error.error_code not in _CONFLICTS:
            raise
    return find_or_insert()


@contextmanager
def failing_fast() -> Iterator[None]:
    """Limit MLflow's retries, which take minutes, and make each error a short `TrainingError`."""
    retries = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
    try:
        with environment({retries: os.environ.get(retries, "2")}), without_tracebacks():
            yield
    except MlflowException as error:
        raise TrainingError(f"MLflow: {reason(error)}") from None


@contextmanager
def without_tracebacks() -> Iterator[None]:
    """MLflow logs a database's error with its traceback, and then raises it as well."""

    def is_shown(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logger = logging.getLogger("mlflow.store.db.utils")
    logger.addFilter(is_shown)
    try:
        yield
    finally:
        logger.removeFilter(is_shown)


@contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    """Set environment variables for a while. MLflow reads its timeouts only from there."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
