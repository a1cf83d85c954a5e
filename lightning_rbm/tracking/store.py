"""Opening an MLflow store safely, however many processes do so at once."""

import hashlib
import os
import re
import shutil
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any, TypeVar
from urllib.parse import unquote

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository
from sqlalchemy import NullPool, create_engine

from lightning_rbm.errors import InputError, TrainingError, require
from lightning_rbm.tracking.location import (
    database_file,
    sqlite_uri,
    tracking_uri,
    without_passwords,
)
from lightning_rbm.tracking.relocation import ARTIFACTS, Location, mend_locations

STORE_ERRORS = (MlflowException, OSError)

Result = TypeVar("Result")

# Without this tag, the UI opens an experiment on its pages for generative AI.
_KIND = {"mlflow.experimentKind": "custom_model_development"}
_GLOBAL_STORE = threading.RLock()
# How MLflow reports an insert that another process made first.
_CONFLICTS = ("RESOURCE_ALREADY_EXISTS", "BAD_REQUEST")
# For the first request: by default, an unreachable server is retried for minutes.
_PROBE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
    "PGCONNECT_TIMEOUT": "5",
}
_DATABASE_SERVERS = ("postgresql", "mysql", "mssql")


class Store:
    """An MLflow store that is known to answer.

    Args:
        uri: The tracking URI. By default, the one that MLflow is set to, or `./mlflow.db`.
        create: Whether to create an SQLite store that does not exist.

    Attributes:
        uri: The resolved tracking URI.
        client: An `MlflowClient` of the store.
        is_default: Whether it is the store that MLflow is set to.
    """

    def __init__(self, uri: str | None = None, *, create: bool = True) -> None:
        with _GLOBAL_STORE:  # Another thread may have made its own store the default for a while.
            default = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
            self.uri = tracking_uri(uri or default)
            self.is_default = uri is None or self.uri == tracking_uri(default)
        self._file = database_file(self.uri)
        self._is_server = self.uri.startswith(("http://", "https://"))
        if self._file and not self._file.exists():
            require(
                create,
                f"There is no MLflow store at {self._file}. Work in the folder of the fit, or "
                "set MLFLOW_TRACKING_URI.",
            )
            self._file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with _GLOBAL_STORE, self.lock() if create else nullcontext(), environment(_PROBE):
                if self._file and not self._file.exists():
                    _create_atomically(self._file)
                elif self.uri.startswith(_DATABASE_SERVERS):
                    create_engine(self.uri, poolclass=NullPool).connect().close()
                self.client = MlflowClient(self.uri)
                self.client.search_registered_models(max_results=1)
                if self._file:
                    mend_locations(self._file)
        except Exception as error:  # Each kind of store has errors of its own.
            message = f"The MLflow store {self.uri} cannot be opened: {str(error).splitlines()[0]}"
            raise InputError(without_passwords(message)) from None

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
        """Find or create an experiment, and return its id.

        Args:
            name: By default, that of `mlflow.set_experiment`, MLFLOW_EXPERIMENT_ID or
                MLFLOW_EXPERIMENT_NAME.
            default: The name if none of these gives one.
        """
        name = name or self._callers_experiment() or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        experiment = retry_on_conflict(lambda: self._experiment(name or default))
        require(
            experiment.lifecycle_stage == "active",
            f"The experiment {experiment.name!r} is deleted, but keeps its name. Give another in "
            f"`experiment`, or run: mlflow experiments restore -x {experiment.experiment_id}",
        )
        self._require_reachable(Location.parse(experiment.artifact_location or ""))
        return experiment.experiment_id

    def download(self, uri: str, folder: str) -> str:
        """Download the model at `uri` into `folder`, and return its local path."""
        with self.as_default():
            local = mlflow.artifacts.download_artifacts(uri, dst_path=folder)
            # MLflow takes a folder that does not exist for an empty one.
            if uri.startswith("models:/") and not Path(local, "MLmodel").exists():
                recorded = ModelsArtifactRepository.get_underlying_uri(uri)
                if moved := self._moved_files(Location.parse(recorded)):
                    with suppress(*STORE_ERRORS):
                        local = mlflow.artifacts.download_artifacts(moved, dst_path=folder)
                require(
                    Path(local, "MLmodel").exists(),
                    without_passwords(
                        f"The store has {uri}, but its files are not at {unquote(recorded)}. To "
                        f"move a project, move {ARTIFACTS} together with mlflow.db."
                    ),
                )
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
            mlflow.set_tracking_uri(self.uri)
            try:
                yield
            finally:
                mlflow.set_tracking_uri(None if before == from_environment else before)  # type: ignore[arg-type]
                if from_environment is not None:
                    os.environ["MLFLOW_TRACKING_URI"] = from_environment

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

    def _require_reachable(self, location: Location | None) -> None:
        if location and self._is_server and not location.folder.exists():
            raise InputError(
                f"The server says to keep this experiment's files in {location.folder}, which is "
                "not on this machine. Start it with lightning ui, which sends files over HTTP, or "
                "give a new `experiment`."
            )

    def _moved_files(self, location: Location | None) -> str | None:
        """Where a `location` is now, if the store is read-only or served by MLflow alone."""
        if location and self._file:
            return (self._file.parent / location.within).as_uri()
        if location and self._is_server and location.within.parts[0] == ARTIFACTS:
            return f"mlflow-artifacts:/{'/'.join(location.within.parts[1:])}"
        return None

    def _experiment(self, name: str) -> Experiment:
        if experiment := self.client.get_experiment_by_name(name):
            return experiment
        folder = (self._file.parent / ARTIFACTS).as_uri() if self._file else None
        return self.client.get_experiment(self.client.create_experiment(name, folder, _KIND))


def _create_atomically(file: Path) -> None:
    """Make the tables elsewhere first: MLflow can never open a file that has only some of them."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        made = Path(scratch, "new.db")
        MlflowClient(sqlite_uri(made)).search_registered_models(max_results=1)
        Path(shutil.copyfile(made, f"{file}.partial")).replace(file)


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
    """Limit MLflow's retries, which take minutes, and turn its errors into `TrainingError`."""
    retries = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
    try:
        with environment({retries: os.environ.get(retries, "2")}):
            yield
    except MlflowException as error:
        raise TrainingError(f"MLflow: {error.message}") from None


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
