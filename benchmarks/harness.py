"""What the quality benchmarks share: their options, their CSV files and their summary tables.

A run records each figure as soon as it has it, and skips those that are already recorded. So it
can be interrupted, and split among processes by benchmark, set, method or seed.
"""

import argparse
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

from benchmarks import ROOT, last_commit
from lightning_rbm.comparison.plan import CALIBRATION, Plan
from lightning_rbm.comparison.runner import cells_of
from lightning_rbm.reporting import markdown
from lightning_rbm.training.trainer import quiet_libraries

PAGE = ROOT / "docs" / "results.md"
FOLDER = ROOT / "docs" / "results"
SCRATCH = ROOT / ".benchmarks"
# A CSV file has these columns, and one for each score.
KEYS = ["set", "method", "seed", "commit"]
# Stands for all of a benchmark's sets. Some of them are named by their prefix, as in "wider/iris".
ALL_SETS = "all"
UNTRAINED = {"learning_rate": 0.0, "epochs": 1}

Scores = dict[str, float]


@dataclass(frozen=True)
class Benchmark:
    """One CSV file and its summary table.

    Args:
        sets: Returns the names of the data sets, given the data folder.
        measure: Returns the scores for a data folder, a set's name, a method's name and a seed.
        summary: The sets and the score that each column of the summary table shows, by heading.
        ours: The names of our methods.
        baselines: The names of the other methods, which run with the first seed only.
        seeds: How many seeds our methods run with.
    """

    sets: Callable[[Path], Iterable[str]]
    measure: Callable[[Path, str, str, int], Scores]
    summary: Mapping[str, tuple[str, str]]
    ours: Collection[str]
    baselines: Collection[str] = ()
    seeds: int = 3


def main(description: str | None, benchmarks: Mapping[str, Benchmark]) -> None:
    """Run the `benchmarks` that the command line names, and record their figures."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="the data folder that docs/results.md describes")
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    parser.add_argument("--sets", nargs="+", help="only these sets, or folders of sets")
    parser.add_argument("--methods", nargs="+", help="only these methods")
    parser.add_argument("--seeds", nargs="+", type=int, help="only these seeds")
    parser.add_argument("--quick", dest="seeds", action="store_const", const=[0], help="one seed")
    parser.add_argument("--baselines", action="store_true", help="measure the baselines too")
    parser.add_argument("--again", action="store_true", help="also measure what is recorded")
    options, commit = parser.parse_args(), last_commit()
    for name in options.only:
        benchmark = benchmarks[name]
        for run in _runs(benchmark, options):
            needed = None if run[1] in benchmark.baselines else commit
            if options.again or not recorded(name, *run, needed):
                with quiet_libraries(), warnings.catch_warnings(action="ignore"):
                    scores = benchmark.measure(options.folder, *run)
                print(name, *run, *(f"{k}={v:.3f}" for k, v in scores.items()), flush=True)
                record(name, benchmark, dict(zip(KEYS, (*run, commit), strict=True)) | scores)
        with _lock():
            print(name, summary_table(read_csv(name), benchmark), sep="\n", end="\n\n")


def _runs(benchmark: Benchmark, options: argparse.Namespace) -> Iterator[tuple[str, str, int]]:
    """Each set, method and seed that the `options` ask for. All sets get a seed before the next."""
    every = [*benchmark.ours, *benchmark.baselines]
    methods = options.methods or (every if options.baselines else benchmark.ours)
    sets = [
        name
        for name in benchmark.sets(options.folder)
        if not options.sets or any(f"/{part}/" in f"/{name}/" for part in options.sets)
    ]
    for seed, name, method in product(options.seeds or range(benchmark.seeds), sets, every):
        if method in methods and (seed == 0 or method in benchmark.ours):
            yield name, method, seed


def _lock() -> FileLock:
    SCRATCH.mkdir(exist_ok=True)
    return FileLock(SCRATCH / "lock")


def read_csv(name: str) -> pd.DataFrame:
    """Read the recorded figures of the benchmark `name`."""
    if not (path := FOLDER / f"{name}.csv").exists():
        return pd.DataFrame(columns=KEYS)
    return pd.read_csv(path, dtype={"commit": str, "seed": "Int64"})


def _is_run(rows: pd.DataFrame, data: str, method: str, seed: int) -> pd.Series:
    """A row without a seed holds a mean over several, and stands for any of them."""
    return (rows["set"] == data) & (rows["method"] == method) & (rows["seed"].fillna(seed) == seed)


def recorded(name: str, data: str, method: str, seed: int, commit: str | None) -> Scores:
    """Return a run's scores if the benchmark `name` has them, and of this `commit` if any."""
    with _lock():
        rows = read_csv(name)
    rows = rows[_is_run(rows, data, method, seed) & ((rows["commit"] == commit) | (not commit))]
    return rows.drop(columns=KEYS).iloc[0].dropna().to_dict() if len(rows) else {}


def record(name: str, benchmark: Benchmark, row: dict[str, Any]) -> None:
    """Put a run's `row` into the CSV file of the benchmark `name`, and rewrite its summary."""
    with _lock():
        rows = read_csv(name)
        is_outdated = _is_run(rows, row["set"], row["method"], row["seed"])
        is_outdated |= _is_run(rows, ALL_SETS, row["method"], row["seed"])
        rows = pd.DataFrame([*rows[~is_outdated].to_dict("records"), row]).astype({"seed": "Int64"})
        rows.sort_values(KEYS).round(5).to_csv(FOLDER / f"{name}.csv", index=False)
        write_summary(name, benchmark)


def write_summary(name: str, benchmark: Benchmark) -> None:
    """Rewrite the table of the benchmark `name` on the results page."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, after = re.split(f"{start}|{end}", PAGE.read_text(encoding="utf-8"))
    table = summary_table(read_csv(name), benchmark)
    PAGE.write_text(f"{before}{start}\n{table}\n{end}{after}", encoding="utf-8")


def by_set(rows: pd.DataFrame, sets: str, score: str) -> pd.Series:
    """Return the mean `score` over the `rows` of each set whose name or prefix is `sets`."""
    names = rows["set"].astype(str)
    is_among = (names + "/").str.startswith(f"{sets}/")
    if sets != ALL_SETS or is_among.any():
        rows = rows[is_among]
    return rows.reindex(columns=["set", score]).groupby("set")[score].mean().dropna()


def summary_table(rows: pd.DataFrame, benchmark: Benchmark) -> str:
    """Format a `benchmark`'s recorded `rows` as Markdown, with a line for each method."""
    table, each = {}, rows[rows["set"] != ALL_SETS]
    for method in dict.fromkeys([*benchmark.ours, *benchmark.baselines, *rows["method"]]):
        if (own := rows[rows["method"] == method]).empty:
            continue
        line = table[method] = {}
        for heading, (sets, score) in benchmark.summary.items():
            means, total = by_set(own, sets, score), len(by_set(each, sets, score))
            digits = 1 if score == "seconds" else 3
            line[heading] = f"{means.mean():.{digits}f}" if len(means) else ""
            if 0 < len(means) < total and ALL_SETS not in means:
                line[heading] += f" ({len(means)} of {total} sets)"
        seeds = own.groupby("set")["seed"].count()
        line["Sets"] = len(seeds.drop(ALL_SETS, errors="ignore")) or ""
        line["Seeds"] = " to ".join(str(n) for n in sorted({seeds.min(), seeds.max()} - {0}))
        line["Commit"] = ", ".join(own["commit"].dropna().unique())
    headings = [*benchmark.summary, "Sets", "Seeds", "Commit"]
    return markdown.table(pd.DataFrame(list(table.values()), list(table), headings), "Method")


def combined(
    parts: Mapping[str, Benchmark],
    methods: Collection[str],
    summary: Mapping[str, tuple[str, str]],
    seeds: int = 3,
) -> Benchmark:
    """Return a benchmark of some `methods` on the sets of all `parts`, named "part/set".

    It takes over what a part has recorded of the same commit.
    """

    def sets(folder: Path) -> list[str]:
        return [f"{name}/{data}" for name, part in parts.items() for data in part.sets(folder)]

    def measure(folder: Path, data: str, method: str, seed: int) -> Scores:
        name, data = data.split("/", 1)
        run = data, method, seed
        return recorded(name, *run, last_commit()) or parts[name].measure(folder, *run)

    return Benchmark(sets, measure, summary, methods, seeds=seeds)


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
    folds = []
    for cell in cells_of(Plan.read({**recipe, **chosen, "seeds": [seed], "folder": str(folder)})):
        if cell.params["method"] == method:
            with timed() as cost:
                scores = cell.run()
            folds.append(scores | cost)
    return pd.DataFrame(folds).drop(columns=CALIBRATION, errors="ignore").mean().dropna().to_dict()
