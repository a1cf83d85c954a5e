"""How many threads a piece of work gets.

Threads synchronise after every operation. Small operations gain nothing from a second thread, and
on a busy machine each one waits for a thread that has lost its core. The number depends on the size
of the work and never on the machine's load, since it changes how sums are rounded.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import joblib
import torch
from threadpoolctl import LibController, ThreadpoolController

# Work whose matrix products have fewer multiplications is as quick on one thread.
_PARALLEL_MULTIPLICATIONS = 2**23
# A pass over a table multiplies each cell about so many times.
_MULTIPLICATIONS_PER_CELL = 64


@contextmanager
def torch_threads(multiplications: int) -> Iterator[None]:
    """Lower torch's thread count to what this much work can use. It is never raised."""
    before = torch.get_num_threads()
    limit = _usable_cores() if multiplications >= _PARALLEL_MULTIPLICATIONS else 1
    with ExitStack() as restoring:
        if limit < before:
            restoring.callback(torch.set_num_threads, before)
            torch.set_num_threads(limit)
        yield


@contextmanager
def table_work(n_cells: int) -> Iterator[None]:
    """Set up the libraries for work on a table of `n_cells`, and restore the user's settings.

    NumPy, SciPy and scikit-learn get no more threads than torch, and new tensors are float32.
    """
    with ExitStack() as restoring:
        restoring.enter_context(torch_threads(n_cells * _MULTIPLICATIONS_PER_CELL))
        for pool in _thread_pools():
            if (before := pool.num_threads or 1) > torch.get_num_threads():
                restoring.callback(pool.set_num_threads, before)
                pool.set_num_threads(torch.get_num_threads())
        if (dtype := torch.get_default_dtype()) != torch.float32:
            restoring.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        yield


@cache
def _usable_cores() -> int:
    """Unlike torch, joblib knows a container's CPU quota."""
    return joblib.cpu_count()


@cache
def _thread_pools() -> list[LibController]:
    """Finding them is slow. The models' imports have loaded them all by now."""
    return ThreadpoolController().lib_controllers
