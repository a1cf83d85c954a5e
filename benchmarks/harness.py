"""What the benchmarks share: their options, their store, and their place in the docs."""

import argparse
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from lightning_rbm.comparison.plan import Plan
from lightning_rbm.comparison.report import Report
from lightning_rbm.comparison.runner import Comparison, cells_of
from lightning_rbm.evaluation import markdown
from lightning_rbm.models.quiet import quiet_libraries
from lightning_rbm.tracking.store import Store

RESULTS = Path(__file__).parents[1] / "docs" / "results.md"
# Finished cells are kept here. Delete the folder to measure everything again.
SCRATCH = Path(".benchmarks")


def main(description: str | None, parts: Mapping[str, Callable[[Path], str]]) -> None:
    """Each part takes the data folder, and returns the Markdown for its place in the docs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="the data folder that docs/results.md describes")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        text = parts[name](options.folder)
        print(text, end="\n\n", flush=True)
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        before, _, after = re.split(f"{start}|{end}", RESULTS.read_text(encoding="utf-8"))
        RESULTS.write_text(f"{before}{start}\n{text}\n{end}{after}", encoding="utf-8")


def compare(name: str, folder: Path, recipe: Mapping[str, Any]) -> Report:
    plan = Plan.read({**recipe, "folder": str(folder)})
    with quiet_libraries():
        comparison = Comparison(
            Store(f"sqlite:///{SCRATCH / 'mlflow.db'}"), None, name, fresh=False
        )
        report = Report(comparison.run(cells_of(plan)), plan.task, plan.ranked_score)
        comparison.end([], failed=len(report.failures) > 0)
    if len(report.failures):
        print(report.failures.to_string())
    return report


def table(numbers: pd.DataFrame, corner: str, digits: int = 3) -> str:
    shown = numbers.map(lambda value: "" if pd.isna(value) else f"{value:.{digits}f}")
    return markdown.table(shown, corner)
