"""Keeping an SQLite store's files with it when its folder is moved or copied.

MLflow records absolute locations. They stay absolute, so that MLflow alone can read the store.
"""

import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from lightning_rbm.errors import notices

ARTIFACTS = "mlartifacts"

# Beside the database, this package keeps files in the first folder, and MLflow in the second.
_IN_PROJECT = re.compile(rf"(.*)[/\\]((?:{ARTIFACTS}|mlruns)(?:[/\\].*)?)")
# Each table's column of locations, for runs and for models.
_FILES = {"runs": "artifact_uri", "logged_models": "artifact_location"}
_COLUMNS = [
    *_FILES.items(),
    ("experiments", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
]


class Location(NamedTuple):
    """A recorded location within a project's folder.

    Attributes:
        folder: The project's folder.
        within: The rest of the location.
    """

    folder: Path
    within: Path

    @classmethod
    def parse(cls, location: str) -> "Location | None":
        """Take a `location` apart, or return None if it is in no project's folder."""
        if not (found := _IN_PROJECT.fullmatch(location)):
            return None
        recorded, within = found.groups()
        if recorded.startswith("file:"):
            folder = url2pathname(urlsplit(recorded).path) or "/"
            return cls(Path(folder), Path(unquote(within)))
        return None if re.match(r"[\w-]{2,}:", recorded) else cls(Path(recorded), Path(within))


def mend_locations(database: Path) -> None:
    """Point a `database` that has been moved or copied at the files beside it."""
    here = database.parent
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        experiments = connection.execute("SELECT experiment_id, artifact_location FROM experiments")
        for experiment, text in experiments.fetchall():
            old = Location.parse(text or "")
            if old and old.folder != here and _has_moved(connection, experiment, old, database):
                try:
                    with connection:
                        _replace(connection, text, (here / old.within).as_uri())
                except sqlite3.OperationalError:  # A read-only store can still be loaded from.
                    return
                if (here / old.within).exists():
                    notices.info("The store has moved to %s, and now uses the files there.", here)


def _has_moved(
    connection: sqlite3.Connection, experiment: int, old: Location, database: Path
) -> bool:
    """False for files that the user keeps elsewhere, or that were left behind."""
    query = " UNION ALL ".join(
        f"SELECT {column} FROM {table} WHERE experiment_id = :id"
        for table, column in _FILES.items()
    )
    found = (
        Location.parse(text or "") for (text,) in connection.execute(query, {"id": experiment})
    )
    folders = [location.within for location in found if location]
    if any((database.parent / within).exists() for within in folders):
        return True
    was_project = not old.folder.exists() or (old.folder / database.name).exists()
    return was_project and not any((old.folder / within).exists() for within in folders)


def _replace(connection: sqlite3.Connection, old: str, new: str) -> None:
    for table, column in _COLUMNS:
        connection.execute(
            f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
            f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
            {"old": old, "new": new},
        )
