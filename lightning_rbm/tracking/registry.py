"""Logging an encoder as an MLflow model, and registering it."""

import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from mlflow import MlflowClient
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.models.model import ModelInfo
from mlflow.types import ParamSchema, ParamSpec

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import InputError, listing, require
from lightning_rbm.reporting.markdown import escape
from lightning_rbm.tracking.location import without_passwords
from lightning_rbm.tracking.serving import PARAMS
from lightning_rbm.tracking.store import STORE_ERRORS, Store, retry_on_conflict

_PACKAGE = Path(__file__).parents[1]
# The model carries this package's code, so it needs only what the encoder imports.
_REQUIREMENTS = ("mlflow", "numpy", "pandas", "safetensors", "scipy", "torch")
_PARAM_TYPES = {str: "string", float: "double", int: "long"}


@dataclass
class Registry:
    """Where to register the model.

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
            f"`name` cannot be {self.name!r}. Use letters, digits, spaces and . _ -",
        )
        if self.alias is not None:
            require(self.name is not None, "`alias` needs `name`.")
            require(
                bool(re.fullmatch(r"(?!(latest|v\d+)$)[\w-]{1,255}", self.alias, re.A | re.I)),
                f"`alias` cannot be {self.alias!r}. Use letters, digits, _ and -; "
                "MLflow reserves 'latest' and names like 'v1'.",
            )


def register(
    encoder: Encoder,
    name: str | None,
    alias: str | None = None,
    *,
    tracking_uri: str | None = None,
    run_id: str | None = None,
) -> str:
    """Log an encoder as an MLflow model, and register it as a new version.

    The model carries this package's code, and the modules that define any custom classes of the
    encoder. For a module inside a package, the whole package is copied.

    Args:
        encoder: A fitted model's `encoder`, or an estimator's `encoder_`.
        name: The registered model's name. With None, the model is logged but not registered.
        alias: An alias to point at the new version, such as "champion".
        tracking_uri: The MLflow store. By default, the one that MLflow is set to, or `./mlflow.db`.
        run_id: The run to log the model to. By default, a new one.

    Returns:
        A URI for `load`, such as `models:/NAME/1`.
    """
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
    """Log `encoder` to a run of `store`, register it as `registry` says, and return its URI."""
    # Even a client with a store of its own looks a version's model up in the global one.
    with store.as_default():
        logged = _log(encoder, store, run_id)
        # The version comes last, so that nothing can fail once it is there.
        if run_id != ((active := mlflow.active_run()) and active.info.run_id):
            store.client.set_terminated(run_id)
        if registry.name is None:
            return logged.model_uri
        number = _add_version(store, registry.name, registry.alias, logged, _describe(encoder))
    return f"models:/{registry.name}/{number}"


def custom_modules(encoder: Encoder) -> list[str]:
    """Return the names of the modules that must be imported before `encoder` can be loaded."""
    return sorted({path.rpartition(".")[0] for path in encoder.custom_classes})


def _code_paths(modules: list[str]) -> list[str]:
    """This package, and the file or the top-level package of each module."""
    paths = [str(_PACKAGE)]
    for name in modules:
        top = sys.modules.get(name.partition(".")[0])
        found = next(iter(getattr(top, "__path__", [])), getattr(top, "__file__", None))
        require(
            name != "__main__" and found is not None,
            f"The encoder uses a class from {name!r}, which another program could not import. "
            "Move the class to a module of its own, and fit again.",
        )
        paths.append(str(found))
    return list(dict.fromkeys(paths))


@contextmanager
def _new_run(store: Store) -> Iterator[str]:
    run_id = store.client.create_run(store.experiment_id()).info.run_id
    try:
        yield run_id
    except BaseException:
        store.try_to_end(run_id, "FAILED")
        raise


def _log(encoder: Encoder, store: Store, run_id: str) -> ModelInfo:
    """Log the model without `start_run`, which refuses a run outside the active experiment."""
    modules = custom_modules(encoder)
    code_paths = _code_paths(modules)
    run = store.client.get_run(run_id)
    model = store.client.create_logged_model(
        run.info.experiment_id, "encoder", run_id, params=run.data.params
    )
    params = [ParamSpec(name, _PARAM_TYPES[type(value)], value) for name, value in PARAMS.items()]
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        # An example would put a user's row into every copy of the model.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        encoder.save(Path(scratch, "encoder"))
        return Model.log(
            None,
            mlflow.pyfunc,
            run_id=run_id,
            model_id=model.model_id,
            python_model=str(_PACKAGE / "tracking" / "pyfunc.py"),
            artifacts={"encoder": str(Path(scratch, "encoder"))},
            code_paths=code_paths,
            model_config={"imports": modules} if modules else None,
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in _REQUIREMENTS],
            # Typed inputs would refuse integers for floats, and arrays; the schema checks instead.
            signature=ModelSignature(params=ParamSchema(params)),
        )


def _describe(encoder: Encoder) -> str:
    """The version's description. It lists the inputs and outputs, as the signature has none."""
    reads = f"Reads the columns {listing(encoder.schema.columns, limit=30)}."
    gives = f"Gives {encoder.n_codes} codes"
    if encoder.readout is not None:
        gives += f", and a prediction: one of {listing(encoder.readout.classes, limit=10)}"
    elif encoder.predicts_numbers:
        gives += ", and a prediction: a number, with a lower and an upper bound"
    if encoder.density is not None:
        gives += ". It also fills gaps, scores outliers and draws samples"
    return escape(f"{reads} {gives}."[:2000])


def _add_version(
    store: Store, name: str, alias: str | None, logged: ModelInfo, description: str
) -> str:
    """Add a version together with its alias, or not at all, and return its number."""
    client, source = store.client, logged.model_uri
    with store.lock():
        aliases = _registered_model(client, name).aliases
        try:
            number = client.create_model_version(
                name, source, logged.run_id, description=description, model_id=logged.model_id
            ).version
            if alias is not None:
                retry_on_conflict(lambda: client.set_registered_model_alias(name, alias, number))
        except BaseException:
            with suppress(*STORE_ERRORS):
                _roll_back(client, name, source, aliases)
            raise
    return number


def _registered_model(client: MlflowClient, name: str) -> RegisteredModel:
    try:
        return client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    return client.get_registered_model(name)


def _roll_back(client: MlflowClient, name: str, source: str, before: Mapping[str, str]) -> None:
    """Remove the new version. A call that was interrupted or unanswered may still have made it."""
    versions = client.search_model_versions(f"name = '{name}'")
    for number in [found.version for found in versions if found.source == source]:
        # Deleting the version would delete its alias, which applications may be loading.
        for alias in before.keys() & client.get_model_version(name, number).aliases:
            client.set_registered_model_alias(name, alias, before[alias])
        client.delete_model_version(name, number)
