"""What the quality benchmarks share: their CSV files and their summary tables.

A run records each figure as soon as it has it, and skips those that are already recorded. So it
can be interrupted, and split among processes by benchmark, set, method or seed.
"""

import re
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from benchmarks import ROOT
from benchmarks.fits import one_thread
from lightning_rbm.comparison.plan import CALIBRATION, Plan
from lightning_rbm.comparison.runner import cells_of
from lightning_rbm.reporting import markdown
from lightning_rbm.training.trainer import quiet_libraries

PAGE = ROOT / "docs" / "results.md"
FOLDER = ROOT / "docs" / "results"
SCRATCH = ROOT / ".benchmarks"
# A CSV file has these columns, and one for each score.
KEYS = ["set", "method", "seed"]
# The prefix that selects every set, as "wider" selects "wider/adult".
ALL_SETS = ""
UNTRAINED = {"learning_rate": 0.0, "epochs": 1}

Scores = dict[str, float]


@dataclass(frozen=True)
class Benchmark:
    """One CSV file and its summary table.

    Args:
        sets: Returns the names of the data sets, given the data folder.
        measure: Returns the scores for a data folder, a set's name, a method's name and a seed.
        summary: The sets and the score that each column of the summary table shows, by heading.
        ours: The names of our default recipes and their variants.
        baselines: The names of the other methods, which include the papers' recipes.
        seeds: How many seeds the first of our methods runs with. All others run with one.
    """

    sets: Callable[[Path], Iterable[str]]
    measure: Callable[[Path, str, str, int], Scores]
    summary: Mapping[str, tuple[str, str]]
    ours: Collection[str]
    baselines: Collection[str] = ()
    seeds: int = 1

    @property
    def methods(self) -> list[str]:
        return [*self.ours, *self.baselines]


@dataclass(frozen=True)
class Selection:
    """The sets, methods and seeds that the command line asks for. An empty one selects all."""

    sets: Collection[str] = ()
    methods: Collection[str] = ()
    seeds: Collection[int] = ()

    def includes(self, benchmark: Benchmark, data: str, method: str, seed: int) -> bool:
        group = "ours" if method in benchmark.ours else "baselines"
        return (
            method in benchmark.methods  # A published figure cannot be measured again.
            and (not self.sets or any(f"/{part}/" in f"/{data}/" for part in self.sets))
            and (not self.methods or method in self.methods or group in self.methods)
            and (not self.seeds or seed in self.seeds)
        )


def measure_missing(name: str, benchmark: Benchmark, folder: Path, selection: Selection) -> None:
    """Measure and record the selected figures of a benchmark that are not recorded yet."""
    seeds, methods = selection.seeds or range(benchmark.seeds), benchmark.methods
    for seed, data, method in product(seeds, benchmark.sets(folder), methods):
        run = data, method, seed
        is_wanted = selection.includes(benchmark, *run) and (seed == 0 or method == methods[0])
        if not is_wanted or recorded(name, *run):
            continue
        with one_thread(), quiet_libraries(), warnings.catch_warnings(action="ignore"):
            scores = benchmark.measure(folder, *run)
        print(name, *run, *(f"{k}={v:.3f}" for k, v in scores.items()), flush=True)
        row = dict(zip(KEYS, run, strict=True)) | scores
        with lock():
            rows = pd.DataFrame([*read_csv(name).to_dict("records"), row])
            write(name, benchmark, rows.drop_duplicates(KEYS, keep="last"))


def discard(name: str, benchmark: Benchmark, selection: Selection) -> None:
    """Remove the selected figures of a benchmark from its CSV file and its table."""
    with lock():
        rows = read_csv(name)
        is_kept = [not selection.includes(benchmark, *run) for run in rows[KEYS].to_numpy()]
        write(name, benchmark, rows.loc[is_kept])


def lock() -> FileLock:
    """Return the lock that a process holds while it reads or writes recorded figures."""
    SCRATCH.mkdir(exist_ok=True)
    return FileLock(SCRATCH / "lock")


def read_csv(name: str) -> pd.DataFrame:
    """Read the recorded figures of a benchmark."""
    path = FOLDER / f"{name}.csv"
    return pd.read_csv(path) if path.exists() else pd.DataFrame(columns=KEYS)


def recorded(name: str, data: str, method: str, seed: int) -> Scores:
    """Return the scores that a benchmark has recorded for one run, or none."""
    with lock():
        rows = read_csv(name).set_index(KEYS)
    run = data, method, seed
    return rows.loc[run].dropna().to_dict() if run in rows.index else {}


def write(name: str, benchmark: Benchmark, rows: pd.DataFrame) -> None:
    """Replace a benchmark's CSV file, and its table on the results page."""
    rows.sort_values(KEYS).round(5).to_csv(FOLDER / f"{name}.csv", index=False)
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, after = re.split(f"{start}|{end}", PAGE.read_text(encoding="utf-8"))
    table = summary_table(read_csv(name), benchmark)
    PAGE.write_text(f"{before}{start}\n{table}\n{end}{after}", encoding="utf-8")


def by_set(rows: pd.DataFrame, sets: str, score: str) -> pd.Series:
    """Return the mean of a score for each set whose name or prefix is `sets`."""
    if sets != ALL_SETS:
        rows = rows[(rows["set"] + "/").str.startswith(f"{sets}/")]
    return rows.reindex(columns=["set", score]).groupby("set")[score].mean().dropna()


def summary_table(rows: pd.DataFrame, benchmark: Benchmark) -> str:
    """Format a benchmark's recorded rows as Markdown, with a line for each method."""
    table = {}
    for method in dict.fromkeys([*benchmark.methods, *rows["method"]]):
        if (own := rows[rows["method"] == method]).empty:
            continue
        line = table[method] = {}
        for heading, (sets, score) in benchmark.summary.items():
            means, total = by_set(own, sets, score), len(by_set(rows, sets, score))
            digits = 1 if score == "seconds" else 3
            line[heading] = f"{means.mean():.{digits}f}" if len(means) else ""
            if 0 < len(means) < total:
                line[heading] += f" ({len(means)} of {total} sets)"
        seeds = own.groupby("set").size()
        counts = " to ".join(map(str, sorted({seeds.min(), seeds.max()})))
        line |= {"Sets": len(seeds), "Seeds": counts if method in benchmark.methods else ""}
    headings = [*benchmark.summary, "Sets", "Seeds"]
    return markdown.table(pd.DataFrame(list(table.values()), list(table), headings), "Method")


def combined(
    parts: Mapping[str, Benchmark],
    methods: Collection[str],
    summary: Mapping[str, tuple[str, str]],
    prefix: str = ALL_SETS,
) -> Benchmark:
    """Return a benchmark of some methods on the sets of several others, named "part/set".

    It has the sets whose names start with `prefix`, and reuses what a part has recorded.
    """

    def sets(folder: Path) -> list[str]:
        every = ((name, data) for name, part in parts.items() for data in part.sets(folder))
        return [f"{name}/{data}" for name, data in every if data.startswith(prefix)]

    def measure(folder: Path, data: str, method: str, seed: int) -> Scores:
        name, data = data.split("/", 1)
        run = data, method, seed
        return recorded(name, *run) or parts[name].measure(folder, *run)

    return Benchmark(sets, measure, summary, methods)


@contextmanager
def timed() -> Iterator[Scores]:
    """Yield scores that will hold the CPU seconds of the block."""
    scores, start = {}, time.process_time()
    yield scores
    scores["seconds"] = time.process_time() - start


def compare(recipe: Mapping[str, Any], folder: Path, data: str, method: str, seed: int) -> Scores:
    """Return the mean over folds of one set, method and seed of a `lightning compare` recipe."""
    # A method that runs on each view alone has the view's number after its name.
    name = method if method in recipe["methods"] else method.rpartition(" ")[0]
    chosen = {"data": {data: recipe["data"][data]}, "methods": {name: recipe["methods"][name]}}
    cells = cells_of(Plan.read({**recipe, **chosen, "seeds": [seed], "folder": str(folder)}))
    folds = [cell.run() for cell in cells if cell.params["method"] == method]
    return pd.DataFrame(folds).drop(columns=CALIBRATION, errors="ignore").mean().dropna().to_dict()
