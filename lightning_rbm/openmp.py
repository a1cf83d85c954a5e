"""Loading torch so that its idle threads leave their cores to other programs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# For GNU's runtime, and for Intel's and LLVM's. By default they spin for milliseconds.
_SHORT_SPIN = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0"}


@contextmanager
def short_spins() -> Iterator[None]:
    """An OpenMP runtime reads these settings once, if it is first loaded inside this context."""
    is_chosen = os.environ.keys() & {"OMP_WAIT_POLICY", *_SHORT_SPIN}
    settings = {} if is_chosen else _SHORT_SPIN
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
