"""What the quality benchmarks share: their options, their CSV files and their summary tables."""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import ROOT, last_commit
from lightning_rbm.comparison.plan import Plan
from lightning_rbm.comparison.report import Report
from lightning_rbm.comparison.runner import Comparison, cells_of
from lightning_rbm.reporting import markdown
from lightning_rbm.tracking.store import Store
from lightning_rbm.training.trainer import quiet_libraries

PAGE = ROOT / "docs" / "results.md"
FOLDER = ROOT / "docs" / "results"
# Finished fits are cached here, so that an interrupted benchmark resumes.
CACHE = Path(".benchmarks")
COLUMNS = ["set", "method", "score", "mean", "std"]
# The name of the rows that hold the mean over a benchmark's data sets.
ALL_SETS = "all"


@dataclass(frozen=True)
class Options:
    """What the command line asked for.

    Args:
        folder: The data folder.
        baselines: Whether to measure the baselines as well as our methods.
        methods: The only methods to measure, if any are named.
        quick: Whether to run the first seed only.
    """

    folder: Path
    baselines: bool = False
    methods: Sequence[str] = ()
    quick: bool = False

    def select(self, ours: Mapping[str, Any], baselines: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of `ours` and `baselines` that are to be measured."""
        if self.methods:
            return {n: method for n, method in {**ours, **baselines}.items() if n in self.methods}
        return {**ours, **baselines} if self.baselines else dict(ours)

    def seeds(self, count: int) -> list[int]:
        """Return the seeds to run, of a benchmark that has `count`."""
        return list(range(1 if self.quick else count))


@dataclass(frozen=True)
class Benchmark:
    """One CSV file and its summary table.

    Args:
        measure: Returns the figures, as a frame with `COLUMNS`.
        summary: The set and the score that each column of the summary table shows, by heading.
    """

    measure: Callable[[Options], pd.DataFrame]
    summary: Mapping[str, tuple[str, str]]


def main(description: str | None, benchmarks: Mapping[str, Benchmark]) -> None:
    """Run the `benchmarks` that the command line names, and record their figures."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="the data folder that docs/results.md describes")
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    parser.add_argument("--baselines", action="store_true", help="measure the baselines again too")
    parser.add_argument("--methods", nargs="+", default=(), help="measure only these methods")
    parser.add_argument("--quick", action="store_true", help="run one seed, and write nothing")
    arguments = vars(parser.parse_args())
    names, options = arguments.pop("only"), Options(**arguments)
    for name in names:
        figures = benchmarks[name].measure(options).assign(commit=last_commit())
        if figures.empty:
            parser.error(f"{name} has none of the methods {options.methods}")
        if not options.quick:
            figures = update_csv(FOLDER / f"{name}.csv", figures)
        table = summary_table(figures, benchmarks[name].summary)
        print(name, table, sep="\n", end="\n\n", flush=True)
        if not options.quick:
            start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
            before, _, after = re.split(f"{start}|{end}", PAGE.read_text(encoding="utf-8"))
            PAGE.write_text(f"{before}{start}\n{table}\n{end}{after}", encoding="utf-8")


def read_csv(path: Path) -> pd.DataFrame:
    """Read the recorded figures in `path`."""
    return pd.read_csv(path, dtype={"commit": str})


def update_csv(path: Path, figures: pd.DataFrame) -> pd.DataFrame:
    """Replace the rows in `path` of each method in `figures`, and return all of the file's rows."""
    recorded = read_csv(path) if path.exists() else figures
    methods = [*recorded["method"], *figures["method"]]
    merged = pd.concat([recorded[~recorded["method"].isin(figures["method"])], figures])
    merged = merged.sort_values("method", key=lambda m: m.map(methods.index), kind="stable")
    merged.round(5).to_csv(path, index=False)
    return read_csv(path)


def summary_table(figures: pd.DataFrame, columns: Mapping[str, tuple[str, str]]) -> str:
    """Format `figures` as Markdown, with a row for each method and the given `columns`."""
    rows = {}
    for method, own in figures.groupby("method", sort=False):
        means = own.set_index(["set", "score"])["mean"].dropna().map("{:.3f}".format)
        rows[method] = {heading: means.get(key, "") for heading, key in columns.items()}
        rows[method]["Commit"] = own["commit"].fillna("").iloc[0]
    return markdown.table(pd.DataFrame(rows).T, "Method")


def compare(options: Options, recipe: Mapping[str, Any]) -> pd.DataFrame:
    """Run a `lightning compare` recipe, and return each set's figures and their means."""
    if not recipe["methods"]:
        return pd.DataFrame(columns=COLUMNS)
    plan = Plan.read({**recipe, "folder": str(options.folder)})
    with quiet_libraries():
        store = Store(f"sqlite:///{CACHE / 'mlflow.db'}")
        comparison = Comparison(store, None, f"{plan.task} at {last_commit()}", fresh=False)
        report = Report(comparison.run(cells_of(plan)), plan.task, plan.ranked_score)
        comparison.end(failed=len(report.failures) > 0)
    if len(report.failures):
        raise RuntimeError(f"Some fits failed:\n{report.failures.to_string()}")
    figures = [
        (row["set"], row["method"], score, row[f"{score}_mean"], row[f"{score}_std"])
        for score in report.scores
        for _, row in report.summary.iterrows()
        if score != "seconds"
    ]
    return with_means(pd.DataFrame(figures, columns=COLUMNS).dropna(subset="mean"))


def with_means(figures: pd.DataFrame) -> pd.DataFrame:
    """Append to `figures` each method's mean of each score over the sets."""
    means = figures.groupby(["method", "score"], sort=False, as_index=False)["mean"].mean()
    return pd.concat([figures, means.assign(set=ALL_SETS)], ignore_index=True)
