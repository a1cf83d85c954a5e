"""Where the store is. Importing this does not import MLflow."""

import os
import re
from pathlib import Path

_SQLITE = "sqlite:///"


def tracking_uri(given: str | None = None) -> str:
    """The given store, or MLFLOW_TRACKING_URI, or SQLite in the working directory."""
    uri = given or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
    file = database_file(uri)
    return uri if file is None else f"{_SQLITE}{file}"


def database_file(uri: str) -> Path | None:
    plain_file = uri.startswith(_SQLITE) and "?" not in uri
    return Path(uri.removeprefix(_SQLITE)).absolute() if plain_file else None


def without_passwords(text: str) -> str:
    return re.sub(r"(://[^/\s:@]*:)[^\s/]*@", r"\1***@", text)
