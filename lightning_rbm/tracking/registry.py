"""Logging an encoder as an MLflow model, and registering it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.models.model import ModelInfo

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import InputError, listing, require
from lightning_rbm.evaluation.markdown import escape
from lightning_rbm.tracking.location import without_passwords
from lightning_rbm.tracking.store import Store
from lightning_rbm.tracking.versions import add_version

_PACKAGE = Path(__file__).parents[1]
# The model carries this package's code, so it needs only what the encoder imports.
_REQUIREMENTS = ("mlflow", "numpy", "pandas", "safetensors", "scipy", "torch")


@dataclass
class Registry:
    """The model registry.

    Args:
        name: Register the encoder as a new version under this name.
        alias: Point this alias at the new version.
    """

    name: str | None = None
    alias: str | None = None

    def __post_init__(self) -> None:
        # MLflow would refuse these only after the fit, or make a URI that cannot be loaded.
        require(
            self.name is None or bool(re.fullmatch(r"\w[\w .-]{0,255}", self.name)),
            f"--registry.name cannot be {self.name!r}. Use letters, digits, spaces and . _ -",
        )
        if self.alias is not None:
            require(self.name is not None, "--registry.alias needs --registry.name.")
            require(
                bool(re.fullmatch(r"(?!(latest|v\d+)$)[\w-]{1,255}", self.alias, re.A | re.I)),
                f"--registry.alias cannot be {self.alias!r}. Use letters, digits, _ and -; "
                "MLflow keeps 'latest' and names like 'v1' for itself.",
            )


def register(
    encoder: Encoder,
    name: str | None,
    alias: str | None = None,
    *,
    tracking_uri: str | None = None,
    run_id: str | None = None,
) -> str:
    """Register an encoder as a new version, in this run or a new one, and return its URI."""
    require(
        isinstance(encoder, Encoder),
        "Only an Encoder can be registered: a model's .encoder, or an estimator's .encoder_.",
    )
    registry, store = Registry(name, alias), Store(tracking_uri)
    try:
        if run_id is not None:
            return publish(encoder, store, run_id, registry)
        with _new_run(store) as run_id:
            return publish(encoder, store, run_id, registry)
    except MlflowException as error:
        raise InputError(without_passwords(f"MLflow: {error.message}")) from None


def publish(encoder: Encoder, store: Store, run_id: str, registry: Registry) -> str:
    """Log the encoder to the run, register it if it has a name, and return its URI."""
    # Even a client with a store of its own looks a version's model up in the global one.
    with store.as_default():
        logged = _log(encoder, store, run_id)
        # The version comes last, so that nothing can fail once it is there.
        if run_id != ((active := mlflow.active_run()) and active.info.run_id):
            store.client.set_terminated(run_id)
        if registry.name is None:
            return logged.model_uri
        number = add_version(store, registry.name, registry.alias, logged, _describe(encoder))
    return f"models:/{registry.name}/{number}"


@contextmanager
def _new_run(store: Store) -> Iterator[str]:
    run_id = store.client.create_run(store.experiment_id()).info.run_id
    try:
        yield run_id
    except BaseException:
        store.try_to_end(run_id, "FAILED")
        raise


def _log(encoder: Encoder, store: Store, run_id: str) -> ModelInfo:
    """Not by `start_run`, which refuses a run outside the caller's `set_experiment`."""
    run = store.client.get_run(run_id)
    model = store.client.create_logged_model(
        run.info.experiment_id, "encoder", run_id, params=run.data.params
    )
    with TemporaryDirectory() as scratch:
        encoder.save(Path(scratch, "encoder"))
        return Model.log(
            None,
            mlflow.pyfunc,
            run_id=run_id,
            model_id=model.model_id,
            python_model=str(_PACKAGE / "tracking" / "pyfunc.py"),
            artifacts={"encoder": str(Path(scratch, "encoder"))},
            code_paths=[str(_PACKAGE)],
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in _REQUIREMENTS],
            # A signature would refuse integers for floats, and arrays; the schema checks instead.
            signature=False,
        )


def _describe(encoder: Encoder) -> str:
    """In place of a signature, for the version's page."""
    reads = f"Reads the columns {listing(encoder.schema.columns, limit=30)}."
    gives = f"Gives {encoder.n_codes} codes"
    if encoder.readout is not None:
        gives += f", and a prediction: one of {listing(encoder.readout.classes, limit=10)}"
    return escape(f"{reads} {gives}."[:2000])
