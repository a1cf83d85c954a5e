"""Tracking URIs, and hiding their passwords. This module does not import MLflow."""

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
    """Return the `given` URI, else MLFLOW_TRACKING_URI, else SQLite in the working directory."""
    uri = given or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
    if file := database_file(uri):
        return sqlite_uri(file)
    require(
        # The driver would take the rest of the password for a host, and name it in its error.
        not re.match(rf"(?!https?:)[\w+]+{_BEFORE_PASSWORD}[^@]*@[^?]*@", uri),
        "The password in the tracking URI has an @. Write it as %40.",
    )
    has_password = re.search(f"{_BEFORE_PASSWORD}.*@|{_PASSWORD_OPTION}", uri, re.IGNORECASE)
    # `without_passwords` takes a space for the end of the password.
    return uri.replace(" ", "%20") if has_password else uri


def database_file(uri: str) -> Path | None:
    """Return the real file of an SQLite `uri` that has no options, and None for any other."""
    plain_file = uri.startswith(_SQLITE) and "?" not in uri
    return Path(unquote(uri.removeprefix(_SQLITE))).resolve() if plain_file else None


def sqlite_uri(file: Path) -> str:
    """Return the URI of an SQLite `file`."""
    # Escape as little as possible: MLflow makes the file's folders without unescaping them.
    return _SQLITE + re.sub(r"%(?=[0-9a-fA-F]{2})|\?", lambda found: quote(found[0]), str(file))


def without_passwords(text: str) -> str:
    """Replace the password of every URI in `text` with asterisks."""
    text = re.sub(rf"({_BEFORE_PASSWORD})\S*@", r"\1***@", text)
    return re.sub(rf"({_PASSWORD_OPTION})[^\s&]*", r"\1***", text, flags=re.IGNORECASE)
