"""What the speed benchmarks share: timing, generated tables, and their rows in docs/speed.md."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks import ROOT
from benchmarks.harness import lock

PAGE = ROOT / "docs" / "speed.md"

_START, _END = "<!-- figures -->", "<!-- /figures -->"
_HEADER = ["| Work | Ours | Compared with | Result | Machine |", "|---|---|---|---|---|"]

# Our time and quality, the same of what it is compared with, and their ratio.
Cells = tuple[str, str, str]


class Figure(NamedTuple):
    work: str
    ours: str
    other: str = ""
    result: str = ""


class Timing(NamedTuple):
    """A speed benchmark: its row's name, and a function of the data folder that fills the row."""

    work: str
    measure: Callable[[Path], Cells]


def recorded() -> dict[str, str]:
    """Return the rows of the page's table, by their work."""
    rows = _page()[1].strip().splitlines()[2:]
    return {row.split("|")[1].strip(): row for row in rows}


def record(figure: Figure, device: str = "") -> None:
    """Add a figure to the page's table, in place of any row for the same work."""
    machine = f"{device}{_processor()}, {torch.get_num_threads()} threads"
    row = f"| {' | '.join([*figure, machine])} |"
    print(row, flush=True)
    with lock():
        _write(recorded() | {figure.work: row})


def discard(work: str) -> None:
    """Remove the row for some work from the page's table."""
    with lock():
        _write({name: row for name, row in recorded().items() if name != work})


def _page() -> list[str]:
    return re.split(f"{_START}|{_END}", PAGE.read_text(encoding="utf-8"))


def _write(rows: Mapping[str, str]) -> None:
    before, _, after = _page()
    table = "\n".join([_START, *_HEADER, *rows.values(), _END])
    PAGE.write_text(before + table + after, encoding="utf-8")


def ratio(ours: float, other: float) -> str:
    """Format our time as a multiple of another."""
    return f"{ours / other:.2f}x the time"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(works: Mapping[str, Callable[[], object]], turns: int) -> dict[str, float]:
    """Return each one's median seconds. They alternate, so that a slow spell affects all alike."""
    times = [{name: seconds(work) for name, work in works.items()} for _ in range(turns)]
    return {name: statistics.median(turn[name] for turn in times) for name in works}


def binary_rows(n_rows: int, width: int = 784) -> np.ndarray:
    """Draw each row from one of 20 patterns, with a fifth of its values set to 1."""
    rng = np.random.default_rng(0)
    probabilities = rng.random((20, width)) ** 4
    return (rng.random((n_rows, width)) < probabilities[rng.integers(20, size=n_rows)]).astype(
        np.float32
    )


def clustered_rows(
    n_rows: int, width: int = 20, spread: float = 1.0, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows from 20 Gaussian clusters, and their labels. All seeds share the centres."""
    centres = spread * np.random.default_rng(0).standard_normal((20, width), np.float32)
    rng = np.random.default_rng([1, seed])
    labels = rng.integers(20, size=n_rows)
    return centres[labels] + rng.standard_normal((n_rows, width), np.float32), labels


def _processor() -> str:
    about = Path("/proc/cpuinfo")
    found = about.exists() and re.search(r"model name\s*: (.*)", about.read_text())
    name = found[1] if found else platform.processor()
    words = re.sub(r"\((R|TM)\)|Processor|CPU|@", "", name).split()
    # A virtual machine may give every generation the same name.
    return " ".join([*words, torch.backends.cpu.get_cpu_capability()])
