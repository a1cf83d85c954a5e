"""What a Databricks workspace and Unity Catalog need beyond other MLflow stores."""

from urllib.parse import urlsplit

import mlflow

from lightning_rbm.errors import InputError


def registers_in_unity_catalog() -> bool:
    """Whether MLflow's global store registers its models in Unity Catalog."""
    return mlflow.get_registry_uri().startswith(("databricks-uc", "uc:"))


def experiment_path(uri: str, name: str) -> str:
    """Return the full `name` of an experiment in the store at `uri`.

    A workspace needs an absolute path. A plain name goes in the user's own folder, since everyone
    could read it in /Shared.
    """
    if uri.partition("://")[0] != "databricks" or name.startswith("/"):
        return name
    from databricks.sdk import WorkspaceClient  # Slow to import.

    try:
        user = WorkspaceClient(profile=urlsplit(uri).netloc or None).current_user.me().user_name
    except (OSError, ValueError) as error:
        raise InputError(
            f"Databricks does not say who you are ({error}). Give `experiment` as a path in the "
            f"workspace, such as /Users/YOUR_NAME/{name}."
        ) from None
    return f"/Users/{user}/{name}"
