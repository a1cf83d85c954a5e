"""Saying in one line why a store or a disk has failed. This module does not import MLflow."""

import re

# The system's words on Unix and on Windows, and SQLite's. MLflow and shutil keep only the words.
_NO_ROOM = re.compile(
    "No space left|Dis[kc] quota exceeded|not enough space on the disk|database or disk is full"
)


def is_full_disk(error: BaseException | None) -> bool:
    """Whether an `error`, or one that led to it, comes from a disk without room."""
    if error is None:
        return False
    return bool(_NO_ROOM.search(str(error))) or is_full_disk(error.__cause__ or error.__context__)


def reason(error: BaseException) -> str:
    """The cause of an `error`, without the SQL that a database adds to it."""
    if is_full_disk(error):
        # A copy that fails names its source first.
        file = (error.filename2 or error.filename) if isinstance(error, OSError) else None
        return f"No space left on device{f': {file!r}' if file else ''}. Free some disk space."
    return str(error).partition("\n[SQL: ")[0].partition("\n(Background")[0].replace("\n", " ")
