"""What the speed benchmarks share: timing, generated tables, and their rows in docs/speed.md."""

import argparse
import platform
import re
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks import ROOT, last_commit

PAGE = ROOT / "docs" / "speed.md"

_START, _END = "<!-- figures -->", "<!-- /figures -->"
_HEADER = [
    "| Work | Ours | Compared with | Result | Machine | Commit |",
    "|---|---|---|---|---|---|",
]


class Figure(NamedTuple):
    work: str
    ours: str
    other: str = ""
    result: str = ""


def main(
    description: str | None,
    parts: Mapping[str, Callable[[argparse.Namespace], Iterable[Figure]]],
    device: str = "",
) -> None:
    """Run the `parts`. Each figure replaces the row that has the same work and machine."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, nargs="?", help="the data folder, for `letter`")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    machine = f"{device}{_processor()}, {torch.get_num_threads()} threads"
    for name in options.only:
        for figure in parts[name](options):
            row = f"| {' | '.join([*figure, machine, last_commit()])} |"
            print(row, flush=True)
            before, table, after = re.split(f"{_START}|{_END}", PAGE.read_text(encoding="utf-8"))
            rows = {_key(old): old for old in table.strip().splitlines()[2:]} | {_key(row): row}
            table = "\n".join([_START, *_HEADER, *rows.values(), _END])
            PAGE.write_text(before + table + after, encoding="utf-8")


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


def _key(row: str) -> tuple[str, str]:
    cells = row.split("|")
    return cells[1], cells[-3]


def _processor() -> str:
    about = Path("/proc/cpuinfo")
    found = about.exists() and re.search(r"model name\s*: (.*)", about.read_text())
    name = found[1] if found else platform.processor()
    words = re.sub(r"\((R|TM)\)|Processor|CPU|@", "", name).split()
    # A virtual machine may give every generation the same name.
    return " ".join([*words, torch.backends.cpu.get_cpu_capability()])
