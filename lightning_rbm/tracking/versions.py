"""Adding a version to the registry: together with its alias, or not at all."""

from collections.abc import Mapping
from contextlib import suppress

from mlflow import MlflowClient
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.models.model import ModelInfo

from lightning_rbm.tracking.store import STORE_ERRORS, Store, despite_a_race


def add_version(
    store: Store, name: str, alias: str | None, logged: ModelInfo, description: str
) -> str:
    """Returns its number."""
    client, source = store.client, logged.model_uri
    with store.lock():
        aliases = _registered_model(client, name).aliases
        try:
            number = client.create_model_version(
                name, source, logged.run_id, description=description, model_id=logged.model_id
            ).version
            if alias is not None:
                despite_a_race(lambda: client.set_registered_model_alias(name, alias, number))
        except BaseException:
            with suppress(*STORE_ERRORS):
                _take_back(client, name, source, aliases)
            raise
    return number


def _registered_model(client: MlflowClient, name: str) -> RegisteredModel:
    try:
        return client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    return client.get_registered_model(name)


def _take_back(client: MlflowClient, name: str, source: str, before: Mapping[str, str]) -> None:
    """A call that was interrupted, or whose answer was lost, may still have had its effect."""
    versions = client.search_model_versions(f"name = '{name}'")
    for number in [version.version for version in versions if version.source == source]:
        # Deleting the version would delete its alias, which applications may be loading.
        for alias in before.keys() & client.get_model_version(name, number).aliases:
            client.set_registered_model_alias(name, alias, before[alias])
        client.delete_model_version(name, number)
