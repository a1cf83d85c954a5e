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

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"

_START, _END = "<!-- figures -->", "<!-- /figures -->"
_HEADER = ["| Work | Ours | Beside | Result | Machine |", "|---|---|---|---|---|"]


class Figure(NamedTuple):
    work: str
    ours: str
    beside: str = ""
    result: str = ""


def main(
    description: str | None,
    parts: Mapping[str, Callable[[argparse.Namespace], Iterable[Figure]]],
    device: str = "",
) -> None:
    """Each figure takes the place of the row that has its work and its machine."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, nargs="?", help="the data folder, for `letter`")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    machine = f"{device}{_processor()}, {torch.get_num_threads()} threads"
    for name in options.only:
        for figure in parts[name](options):
            row = f"| {' | '.join([*figure, machine])} |"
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
    """Each one's median seconds. Taking turns spreads a machine's changes of pace over all."""
    times = [{name: seconds(work) for name, work in works.items()} for _ in range(turns)]
    return {name: statistics.median(turn[name] for turn in times) for name in works}


def binary_rows(n_rows: int, width: int = 784) -> np.ndarray:
    """Each row is drawn from one of 20 patterns, with a fifth of its cells on."""
    rng = np.random.default_rng(0)
    chances = rng.random((20, width)) ** 4
    return (rng.random((n_rows, width)) < chances[rng.integers(20, size=n_rows)]).astype(np.float32)


def clustered_rows(
    n_rows: int, width: int = 20, spread: float = 1.0, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Rows in 20 round Gaussian clouds, and their clouds. Every seed has the same centres."""
    centres = spread * np.random.default_rng(0).standard_normal((20, width), np.float32)
    rng = np.random.default_rng([1, seed])
    clouds = rng.integers(20, size=n_rows)
    return centres[clouds] + rng.standard_normal((n_rows, width), np.float32), clouds


def _key(row: str) -> tuple[str, str]:
    cells = row.split("|")
    return cells[1], cells[-2]


def _processor() -> str:
    about = Path("/proc/cpuinfo")
    found = about.exists() and re.search(r"model name\s*: (.*)", about.read_text())
    name = found[1] if found else platform.processor()
    words = re.sub(r"\((R|TM)\)|Processor|CPU|@", "", name).split()
    # A virtual machine may give every generation the same name.
    return " ".join([*words, torch.backends.cpu.get_cpu_capability()])
