"""Keeping an SQLite store's files with it when its folder is moved or copied.

MLflow records absolute locations. They stay absolute, so that MLflow alone can read the store.
"""

import os
import re
import sqlite3
from collections.abc import Iterator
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
SELECT experiment_id, artifact_location FROM experiments
WHERE name GLOB 'lightning_rbm*' OR experiment_id IN (
    SELECT experiment_id FROM runs JOIN tags USING (run_uuid)
    WHERE key = 'lightning_rbm_version' OR key GLOB 'mlflow.lightning_rbm.*'
)
"""
# Each table's column of locations, for runs and for models.
_FILES = {"runs": "artifact_uri", "logged_models": "artifact_location"}


class Location(NamedTuple):
    """A recorded location within a project's folder.

    Attributes:
        folder: The project's folder.
        within: The rest of the location.
    """

    folder: Path
    within: Path

    @property
    def path(self) -> Path:
        """The whole location."""
        return self.folder / self.within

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


def artifact_folders(database: Path) -> list[Path]:
    """Every known path of the folder beside a `database`, with the one to record first.

    If the folder is mounted in two places, that is the one which the store already uses.
    """
    here = database.parent / ARTIFACTS
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        recorded = connection.execute("SELECT DISTINCT artifact_location FROM experiments")
        locations = [Location.parse(text or "") for (text,) in recorded]
    known = [found.path for found in locations if found and _is_same(found.path, here)]
    # Paths through links or `..` come last.
    return sorted([*known, here], key=lambda path: path.parent != path.parent.resolve())


def mend_locations(database: Path) -> None:
    """Point our experiments in a moved or copied `database` at their files beside it."""
    here, mended = database.parent, set()
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        experiments: dict[str, list[int]] = {}
        for experiment, text in connection.execute(_OUR_EXPERIMENTS):
            experiments.setdefault(text or "", []).append(experiment)
        for text, sharing in experiments.items():
            old = Location.parse(text)
            if not old or old.folder == here or _is_same(old.path, here / old.within):
                continue
            rows = [row for experiment in sharing for row in _rows(connection, experiment)]
            # A missing folder alone is no sign of a move: its disk may not be mounted now.
            if not any((here / row.location.within).exists() for row in rows):
                continue
            _repoint(connection, rows, here)
            connection.executemany(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                [((here / old.within).as_uri(), experiment) for experiment in sharing],
            )
            mended.add(old.folder)
    for folder in sorted(mended):
        notices.warning(
            "This store came from %s. It has been updated to use its files in %s.", folder, here
        )


class _Row(NamedTuple):
    table: str
    rowid: int
    recorded: str
    location: Location


def _rows(connection: sqlite3.Connection, experiment: int) -> Iterator[_Row]:
    for table, column in _FILES.items():
        query = f"SELECT rowid, {column} FROM {table} WHERE experiment_id = ?"
        for rowid, text in connection.execute(query, [experiment]):
            if location := Location.parse(text or ""):
                yield _Row(table, rowid, text, location)


def _repoint(connection: sqlite3.Connection, rows: list[_Row], here: Path) -> None:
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


def _is_same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False
