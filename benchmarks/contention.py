"""Two fits at once beside one alone, each in a process of its own with no thread setting."""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks import ROOT
from benchmarks.figures import Figure, main

TURNS = 3

# The wide table's estimator is imported before torch, and the small one's after it.
_FITS = {
    "`cluster` on wine": """
import torch
from lightning_rbm import MCAEClusterer
from sklearn.datasets import load_wine
model, rows = MCAEClusterer(3, random_state=0), load_wine().data
""",
    "one RBM on 10,000 x 784": """
from lightning_rbm import RBMTransformer
from benchmarks.figures import binary_rows
model, rows = RBMTransformer(500, max_epochs=10, random_state=0), binary_rows(10_000)
""",
}
_TIMED = """
import time
print("ready", flush=True)
input()
start = time.perf_counter()
model.fit(rows)
print(time.perf_counter() - start)
"""


def slowest(program: str, copies: int) -> float:
    """Start the fits together once every process is ready, and return the longest one's seconds."""
    settings = {name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name}
    command, pipes = [sys.executable, "-c", program + _TIMED], subprocess.PIPE
    with ExitStack() as stack:
        options = {"stdin": pipes, "stdout": pipes, "text": True, "env": settings, "cwd": ROOT}
        fits = [stack.enter_context(subprocess.Popen(command, **options)) for _ in range(copies)]
        for fit in fits:
            fit.stdout.readline()
        for fit in fits:
            print(file=fit.stdin, flush=True)
        return max(float(fit.stdout.read()) for fit in fits)


def two_at_once(_: argparse.Namespace) -> Iterator[Figure]:
    for name, program in _FITS.items():
        turns = [(slowest(program, 2), slowest(program, 1)) for _ in range(TURNS)]
        two, one = map(statistics.median, zip(*turns, strict=True))
        ratio = f"{two / one:.2f}x the time"
        yield Figure(f"Two fits at once: {name}", f"{two:.1f} s", f"one alone {one:.1f} s", ratio)


if __name__ == "__main__":
    main(__doc__, {"two_at_once": two_at_once})
