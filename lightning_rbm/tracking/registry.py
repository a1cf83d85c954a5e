"""Logging an encoder as an MLflow model, and registering it."""

import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from mlflow import MlflowClient
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from mlflow.models.model import ModelInfo
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import InputError, require
from lightning_rbm.reporting import page
from lightning_rbm.tracking import bundle, databricks, model_page
from lightning_rbm.tracking.failures import reason
from lightning_rbm.tracking.location import without_passwords
from lightning_rbm.tracking.naming import rewrite_with_names
from lightning_rbm.tracking.run_state import callers_run, create_run, ending_on_failure
from lightning_rbm.tracking.store import (
    ALREADY_EXISTS,
    STORE_ERRORS,
    Store,
    environment,
    retry_on_conflict,
    without_tracebacks,
)

# The model carries this package's code, so it needs only what the encoder imports.
_REQUIREMENTS = ("mlflow", "numpy", "pandas", "safetensors", "scipy", "torch")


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
        run_id: The run to log the model to, whose status stays as it is. By default it is MLflow's
            active run, the one in MLFLOW_RUN_ID, or else a new one.

    Returns:
        A URI for `load`, such as `models:/NAME/1`.
    """
    require(
        isinstance(encoder, Encoder),
        "Only an Encoder can be registered: a model's .encoder, or an estimator's .encoder_.",
    )
    registry, store = Registry(name, alias), Store(tracking_uri)
    try:
        with without_tracebacks():
            if run_id := run_id or callers_run(store):
                with store.holding_spare_room():
                    rewrite_with_names(encoder, store.client, run_id)
                    return publish(encoder, store, run_id, registry, finish=False)
            run_id = create_run(store, store.experiment_id(), f"register {name or 'a model'}", {})
            with ending_on_failure(store, run_id):
                store.log(run_id, encoder.card.scores if encoder.card else {})
                return publish(encoder, store, run_id, registry, finish=True)
    except MlflowException as error:
        raise InputError(without_passwords(f"MLflow: {reason(error)}")) from None


def publish(encoder: Encoder, store: Store, run_id: str, registry: Registry, finish: bool) -> str:
    """Log and register the encoder and its report, and return its URI. `finish` ends the run."""
    # Even a client with a store of its own looks a version's model up in the global one.
    with store.as_default():
        logged = _log(encoder, store, run_id, registry.name)
        # The version comes last, so that nothing can fail once it is there.
        if finish:
            store.client.set_terminated(run_id)
        if registry.name is None:
            return logged.model_uri
        number = _add_version(store, registry.name, registry.alias, logged, encoder)
    return f"models:/{registry.name}/{number}"


def source_run(uri: str) -> str | None:
    """Return the run that logged the model at a `uri`, if the default store still has it."""
    store = Store()
    with suppress(*STORE_ERRORS), store.as_default():
        run_id = mlflow.models.get_model_info(uri).run_id
        return run_id if store.has_run(run_id) else None
    return None


def custom_modules(encoder: Encoder) -> list[str]:
    """Return the names of the modules that must be imported before `encoder` can be loaded."""
    return sorted({path.rpartition(".")[0] for path in encoder.custom_classes})


def _log(encoder: Encoder, store: Store, run_id: str, name: str | None) -> ModelInfo:
    """Log the model without `start_run`, which refuses a run outside the active experiment."""
    modules, client = custom_modules(encoder), store.client
    sources, run = bundle.sources(encoder.custom_classes), client.get_run(run_id)
    # MLflow refuses these characters in the name of a logged model.
    name = re.sub(r"[/:.%\"']", "_", name or run.info.run_name or "model")[:250]
    model = client.create_logged_model(run.info.experiment_id, name, run_id, params=run.data.params)
    with (
        TemporaryDirectory() as scratch,
        warnings.catch_warnings(),
        # The working folder's uv.lock is another project's, and would replace the requirements.
        environment({"MLFLOW_UV_AUTO_DETECT": "false"}),
    ):
        # An example would put a user's row into every copy of the model.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        encoder.save(Path(scratch, "encoder"))
        if encoder.card is not None:
            report = Path(scratch, page.FILE_NAME)
            report.write_text(page.render_report(encoder), encoding="utf-8")
            client.log_artifact(run_id, str(report))
            client.log_model_artifact(model.model_id, str(report))
        code = bundle.write(sources, Path(scratch))
        return Model.log(
            None,
            mlflow.pyfunc,
            run_id=run_id,
            model_id=model.model_id,
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            # In `code_paths`, the code would come first on the path of whoever loads the model.
            artifacts={"encoder": str(Path(scratch, "encoder")), "code": str(code)},
            model_config={"imports": modules} if modules else None,
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in _REQUIREMENTS],
            signature=model_page.signature(encoder, databricks.registers_in_unity_catalog()),
        )


def _add_version(
    store: Store, name: str, alias: str | None, logged: ModelInfo, encoder: Encoder
) -> str:
    """Add a version together with its alias, or not at all, and return its number."""
    client, source = store.client, logged.model_uri
    tags = model_page.tags(encoder, logged.params or {})
    description = model_page.description(encoder)
    with store.lock():
        aliases = _registered_model(client, name).aliases
        try:
            number = client.create_model_version(
                name, source, logged.run_id, tags, description=description, model_id=logged.model_id
            ).version
            if alias is not None:
                retry_on_conflict(lambda: client.set_registered_model_alias(name, alias, number))
            # Without this tag, the UI shows the run's model as not registered.
            versions = json.dumps([{"name": name, "version": number}])
            client.set_logged_model_tags(logged.model_id, {MLFLOW_MODEL_VERSIONS: versions})
        except BaseException:
            store.free_spare_room()
            with suppress(*STORE_ERRORS):
                _roll_back(client, name, source, aliases)
            raise
    return number


def _registered_model(client: MlflowClient, name: str) -> RegisteredModel:
    try:
        return client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code not in ALREADY_EXISTS:
            raise
    return client.get_registered_model(name)


def _roll_back(client: MlflowClient, name: str, source: str, before: Mapping[str, str]) -> None:
    """Remove the new version. A call that was interrupted or unanswered may still have made it."""
    versions = mlflow.search_model_versions(filter_string=f"name = '{name}'")  # Every page.
    for number in [found.version for found in versions if found.source == source]:
        # Deleting the version would delete its alias, which applications may be loading.
        for alias in before.keys() & client.get_model_version(name, number).aliases:
            client.set_registered_model_alias(name, alias, before[alias])
        client.delete_model_version(name, number)
