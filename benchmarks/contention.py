"""Two fits at once beside one alone, each in a process of its own with no thread setting."""

import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks import ROOT
from benchmarks.figures import Cells, Timing, ratio

TURNS = 3

# The package is imported before torch, so that it can shorten the spin of idle threads.
_FIT = """
from lightning_rbm import RBMTransformer
from benchmarks.figures import binary_rows
model, rows = RBMTransformer(500, max_epochs=10, random_state=0), binary_rows(10_000)
import time
print("ready", flush=True)
input()
start = time.perf_counter()
model.fit(rows)
print(time.perf_counter() - start)
"""


def slowest(copies: int) -> float:
    """Start the fits together once every process is ready, and return the longest one's seconds."""
    settings = {name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name}
    command, pipes = [sys.executable, "-c", _FIT], subprocess.PIPE
    with ExitStack() as stack:
        options = {"stdin": pipes, "stdout": pipes, "text": True, "env": settings, "cwd": ROOT}
        fits = [stack.enter_context(subprocess.Popen(command, **options)) for _ in range(copies)]
        for fit in fits:
            fit.stdout.readline()
        for fit in fits:
            print(file=fit.stdin, flush=True)
        return max(float(fit.stdout.read()) for fit in fits)


def two_at_once(_: Path) -> Cells:
    turns = [(slowest(2), slowest(1)) for _turn in range(TURNS)]
    two, one = map(statistics.median, zip(*turns, strict=True))
    return f"{two:.1f} s", f"one alone {one:.1f} s", ratio(two, one)


TIMINGS = {"speed-two-fits": Timing("Two fits at once: one RBM on 10,000 x 784", two_at_once)}
