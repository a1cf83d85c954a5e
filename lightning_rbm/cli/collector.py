"""Keeping the garbage collector away from the libraries' objects, which live until the end."""

import atexit
import gc
from contextlib import suppress
from io import BufferedRandom, BufferedWriter, TextIOWrapper

_BUFFERED_FILES = frozenset({TextIOWrapper, BufferedWriter, BufferedRandom})


def collect_less() -> None:
    """Make full collections rare, and make only one at exit. Only for a process that is ours."""
    # The imports would start several, and free nothing. Young garbage goes as soon as before.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    # Registered before the libraries' handlers, so it runs after them.
    atexit.register(_freeze)


def _freeze() -> None:
    # Nothing frozen is ever closed, and a user's callback may have left a file open.
    gc.collect()
    for file in [found for found in gc.get_objects() if type(found) in _BUFFERED_FILES]:
        with suppress(OSError, ValueError):
            file.flush()
    gc.freeze()
