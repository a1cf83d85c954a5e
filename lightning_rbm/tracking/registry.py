"""Logging an encoder as an MLflow model, and registering it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from mlflow.exceptions import MlflowException

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import InputError, listing, require
from lightning_rbm.evaluation.markdown import escape
from lightning_rbm.tracking.location import without_passwords
from lightning_rbm.tracking.store import Store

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
        run_id = run_id or store.client.create_run(store.experiment_id()).info.run_id
        return publish(encoder, store, run_id, registry)
    except MlflowException as error:
        raise InputError(without_passwords(f"MLflow: {error.message}")) from None


def publish(encoder: Encoder, store: Store, run_id: str, registry: Registry) -> str:
    """Log the encoder to the run, register it if it has a name, and return its URI."""
    with TemporaryDirectory() as scratch, store.as_default(), mlflow.start_run(run_id, nested=True):
        encoder.save(Path(scratch, "encoder"))
        logged = mlflow.pyfunc.log_model(
            name="encoder",
            python_model=str(_PACKAGE / "tracking" / "pyfunc.py"),
            artifacts={"encoder": str(Path(scratch, "encoder"))},
            code_paths=[str(_PACKAGE)],
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in _REQUIREMENTS],
            # A signature would refuse integers for floats, and arrays; the schema checks instead.
            signature=False,
        )
    if registry.name is None:
        return logged.model_uri
    with store.lock():
        try:
            store.client.create_registered_model(registry.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        number = store.client.create_model_version(
            registry.name,
            logged.model_uri,
            run_id,
            description=_description(encoder),
            model_id=logged.model_id,
        ).version
        try:
            if registry.alias is not None:
                store.client.set_registered_model_alias(registry.name, registry.alias, number)
        except BaseException:
            with suppress(MlflowException):
                store.client.delete_model_version(registry.name, number)
            raise
    return f"models:/{registry.name}/{number}"


def _description(encoder: Encoder) -> str:
    """In place of a signature, for the version's page."""
    reads = f"Reads the columns {listing(encoder.schema.columns, limit=30)}."
    gives = f"Gives {encoder.n_codes} codes"
    if encoder.readout is not None:
        gives += f", and a prediction: one of {listing(encoder.readout.classes, limit=10)}"
    return escape(f"{reads} {gives}."[:2000])
