"""Where the store is. Importing this does not import MLflow."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from lightning_rbm.errors import require

_SQLITE = "sqlite:///"
# A database's user may have an @ in its name, and its password a slash.
_BEFORE_PASSWORD = r"://[^/\s:]*:"
_PASSWORD_OPTION = r"(?:password|passwd|pwd)(?:=|%3D)"


def tracking_uri(given: str | None = None) -> str:
    """The given store, or MLFLOW_TRACKING_URI, or SQLite in the working directory."""
    uri = given or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
    if file := database_file(uri):
        return sqlite_uri(file)
    require(
        # The driver would take the rest of the password for a host, and name it in its error.
        not re.match(rf"(?!https?:)[\w+]+{_BEFORE_PASSWORD}[^@]*@[^?]*@", uri),
        "The password in the tracking URI has an @. Write it as %40.",
    )
    has_password = re.search(f"{_BEFORE_PASSWORD}.*@|{_PASSWORD_OPTION}", uri, re.IGNORECASE)
    # In a message, a space must mean that the password is over.
    return uri.replace(" ", "%20") if has_password else uri


def database_file(uri: str) -> Path | None:
    plain_file = uri.startswith(_SQLITE) and "?" not in uri
    return Path(unquote(uri.removeprefix(_SQLITE))).absolute() if plain_file else None


def sqlite_uri(file: Path) -> str:
    # No more is escaped than must be, as MLflow makes the file's folders without unescaping.
    return _SQLITE + re.sub(r"%(?=[0-9a-fA-F]{2})|\?", lambda found: quote(found[0]), str(file))


def without_passwords(text: str) -> str:
    text = re.sub(rf"({_BEFORE_PASSWORD})\S*@", r"\1***@", text)
    return re.sub(rf"({_PASSWORD_OPTION})[^\s&]*", r"\1***", text, flags=re.IGNORECASE)
