"""Keeping an SQLite store's files with it when its folder is moved or copied.

MLflow records absolute locations. They stay absolute, so that MLflow alone can read the store.
"""

import os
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
# An experiment is ours if it has our name, or a run with one of our tags.
_OUR_EXPERIMENTS = """
SELECT artifact_location, group_concat(experiment_id) FROM experiments
WHERE name GLOB 'lightning_rbm*' OR experiment_id IN (
    SELECT experiment_id FROM runs JOIN tags USING (run_uuid)
    WHERE key = 'lightning_rbm_version' OR key GLOB 'mlflow.lightning_rbm.*'
) GROUP BY artifact_location
"""
# Each table's column of locations, for runs and for models.
_FILES = {"runs": "artifact_uri", "logged_models": "artifact_location"}


class Location(NamedTuple):
    """A recorded location: a project's folder, and the path within it."""

    folder: Path
    within: Path

    @property
    def path(self) -> Path:
        """The whole location."""
        return self.folder / self.within

    @classmethod
    def parse(cls, location: str | None) -> "Location | None":
        """Take a `location` apart, or return None if it is in no project's folder."""
        if not (found := _IN_PROJECT.fullmatch(location or "")):
            return None
        recorded, within = found.groups()
        if recorded.startswith("file:"):
            folder = url2pathname(urlsplit(recorded).path) or "/"
            return cls(Path(folder), Path(unquote(within)))
        return None if re.match(r"[\w-]{2,}:", recorded) else cls(Path(recorded), Path(within))


def artifact_folders(database: Path) -> list[Path]:
    """Every known path of the folder beside a `database`, with the one to record first.

    If the folder is mounted in two places, that is the one which the store already uses.
    """
    here = database.parent / ARTIFACTS
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        recorded = connection.execute("SELECT DISTINCT artifact_location FROM experiments")
        locations = [Location.parse(text) for (text,) in recorded]
    known = [found.path for found in locations if found and _is_same(found.path, here)]
    # Paths through links or `..` come last.
    return sorted([*known, here], key=lambda path: path.parent != path.parent.resolve())


def mend_locations(database: Path) -> None:
    """Point our experiments in a moved or copied `database` at their files beside it."""
    here, mended = database.parent, set()
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for text, experiments in connection.execute(_OUR_EXPERIMENTS).fetchall():
            old = Location.parse(text)
            if not old or old.folder == here or _is_same(old.path, here / old.within):
                continue
            if _repoint(connection, experiments, here):
                connection.execute(
                    "UPDATE experiments SET artifact_location = ? "
                    f"WHERE experiment_id IN ({experiments})",
                    [(here / old.within).as_uri()],
                )
                mended.add(old.folder)
    for folder in sorted(mended):
        notices.warning(
            "This store came from %s. It has been updated to use its files in %s.", folder, here
        )


def _repoint(connection: sqlite3.Connection, experiments: str, here: Path) -> bool:
    """Update the runs and models of some experiments, given by their ids, if they have moved."""
    where = f"WHERE experiment_id IN ({experiments})"
    rows = [
        (table, rowid, text, location)
        for table, column in _FILES.items()
        for rowid, text in connection.execute(f"SELECT rowid, {column} FROM {table} {where}")
        if (location := Location.parse(text))
    ]
    # A missing folder alone is no sign of a move: its disk may not be mounted now.
    if not any((here / location.within).exists() for *_, location in rows):
        return False
    for table, rowid, old, location in rows:
        # Unlike `Path.exists`, this does not raise for a folder that another user owns.
        if os.path.exists(location.path) and not (here / location.within).exists():  # noqa: PTH110
            continue  # These files were left behind.
        new = (here / location.within).as_uri()
        connection.execute(f"UPDATE {table} SET {_FILES[table]} = ? WHERE rowid = ?", [new, rowid])
        for column in ("storage_location", "source"):
            connection.execute(
                f"UPDATE model_versions SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                {"old": old, "new": new},
            )
    return True


def _is_same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False
