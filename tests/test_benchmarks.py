"""The benchmarks' harness, and the figures that the docs quote from it."""

import importlib
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def benchmarks(monkeypatch):
    """Import a module of benchmarks/, which is not installed with the package."""
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"benchmarks.{name}")


@pytest.mark.parametrize(
    "module",
    [
        "clustering",
        "classification",
        "density",
        "imputation",
        "sharing",
        "prediction",
        "embedding",
        "papers",
    ],
)
def test_the_summary_tables_match_the_csv_files(benchmarks, module):
    harness = benchmarks("harness")
    for name, benchmark in benchmarks(module).BENCHMARKS.items():
        table = harness.summary_table(harness.read_csv(name), benchmark)
        assert f"<!-- {name} -->\n{table}\n<!-- /{name} -->" in harness.PAGE.read_text()


@pytest.mark.parametrize(
    ("name", "method", "sets", "score", "form"),
    [
        ("clustering", "cluster", "all", "nmi", ".3f"),
        ("wider-clustering", "cluster", "all", "nmi", ".3f"),
        ("benchmarks-clustering", "cluster", "all", "nmi", ".3f"),
        ("guided", "cluster with examples", "all", "nmi", ".3f"),
        ("multi-view", "cluster", "all", "nmi", ".3f"),
        ("classification", "classify", "all", "accuracy", ".1%"),
        ("few-labels", "classify", "all", "accuracy", ".1%"),
        ("mixed-classification", "classify", "benchmarks", "roc_auc", ".3f"),
        ("regression", "regress", "benchmarks", "r2", ".3f"),
        ("gaps", "density", "benchmarks", "error", ".3f"),
        ("outliers", "density", "benchmarks", "roc_auc", ".3f"),
        ("samples", "density", "benchmarks", "roc_auc", ".3f"),
    ],
)
def test_the_readme_quotes_the_recorded_figures(benchmarks, name, method, sets, score, form):
    harness = benchmarks("harness")
    rows = harness.read_csv(name)
    mean = harness.by_set(rows[rows["method"] == method], sets, score).mean()
    assert f"**{mean:{form}}**" in (ROOT / "README.md").read_text()


def test_a_benchmark_can_be_run_in_parts(benchmarks, tmp_path, monkeypatch):
    harness, page, fits = benchmarks("harness"), tmp_path / "results.md", []
    page.write_text("<!-- trial --><!-- /trial -->")
    for name, value in {"FOLDER": tmp_path, "SCRATCH": tmp_path, "PAGE": page}.items():
        monkeypatch.setattr(harness, name, value)

    def measure(folder, name, method, seed):
        fits.append((name, method, seed))
        return {"error": len(name) + seed}

    def measured(commit, *options):
        fits.clear()
        monkeypatch.setattr(harness, "last_commit", lambda: commit)
        monkeypatch.setattr(sys, "argv", ["trial", "data", *options])
        sets, summary = ["a/x", "a/xyz", "b/x"], {"Error": ("a", "error")}
        trial = harness.Benchmark(lambda _: sets, measure, summary, ["ours"], ["peer"], seeds=2)
        harness.main(None, {"trial": trial})
        return len(fits)

    assert measured("01", "--quick", "--baselines", "--sets", "x") == 4
    assert measured("01", "--sets", "a") == 3
    assert "| ours | 4.500 | 3 | 1 to 2 | 01 |" in page.read_text()
    assert "| peer | 3.000 (1 of 2 sets) | 2 | 1 | 01 |" in page.read_text()
    assert measured("02", "--seeds", "0", "--baselines") == 4
    assert "| ours | 4.500 | 3 | 1 to 2 | 02, 01 |" in page.read_text()


@pytest.mark.parametrize("module", ["speed", "scale", "startup", "gpu", "contention", "monitoring"])
def test_the_other_benchmarks_can_be_imported(benchmarks, module):
    benchmarks(module)
