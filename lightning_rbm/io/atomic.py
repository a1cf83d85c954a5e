"""Replacing a file whole or not at all, with errors that name the user's path."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

_SCRATCH = ".partial"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` only if the block succeeds."""
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        with _errors_naming(path):
            yield path
        return
    target = Path(os.path.realpath(path))
    with scratch_folder(target.parent, path) as scratch:
        yield (unfinished := scratch / path.name)
        if target.exists():
            shutil.copymode(target, unfinished)
        unfinished.replace(target)


@contextmanager
def scratch_folder(parent: Path, destination: Path) -> Iterator[Path]:
    """Yield a temporary folder in `parent`. A failure to write there names `destination`."""
    scratch = parent / f"{_SCRATCH}{uuid4().hex[:12]}"
    with _errors_naming(destination):
        # On Windows, the files of an owner-only folder, such as `tempfile` makes, stay owner-only
        # when they are moved out. With the default mode they inherit the parent's permissions.
        scratch.mkdir(0o777 if sys.platform == "win32" else 0o700)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """Name the user's path in an OSError that names no file, or only a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno is None or (error.filename and _SCRATCH not in str(error.filename)):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from None
