"""The benchmarks' harness, and the figures that the docs quote from it."""

import importlib
import math
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def benchmarks(monkeypatch):
    """Import a module of benchmarks/, which is not installed with the package."""
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"benchmarks.{name}")


def test_the_summary_tables_match_the_csv_files(benchmarks):
    harness = benchmarks("harness")
    for name, benchmark in benchmarks("__main__").QUALITY.items():
        table = harness.summary_table(harness.read_csv(name), benchmark)
        assert f"<!-- {name} -->\n{table}\n<!-- /{name} -->" in harness.PAGE.read_text()


@pytest.mark.parametrize(
    ("name", "method", "sets", "score", "form"),
    [
        ("clustering", "cluster", "fresh", "nmi", ".3f"),
        ("guided", "cluster with examples", "fresh", "nmi", ".3f"),
        ("mixed-classification", "classify", "fresh", "roc_auc", ".3f"),
        ("gaps", "density", "fresh", "error", ".3f"),
        ("samples", "density", "fresh", "roc_auc", ".3f"),
        ("clustering", "cluster", "benchmarks", "nmi", ".3f"),
        ("multi-view", "cluster", "benchmarks", "nmi", ".3f"),
        ("mixed-classification", "classify", "benchmarks", "roc_auc", ".3f"),
        ("classification", "classify", "", "accuracy", ".1%"),
        ("regression", "regress", "benchmarks", "r2", ".3f"),
        ("outliers", "density", "benchmarks", "roc_auc", ".3f"),
    ],
)
def test_the_readme_quotes_the_recorded_figures(benchmarks, name, method, sets, score, form):
    harness = benchmarks("harness")
    rows = harness.read_csv(name)
    mean = harness.by_set(rows[rows["method"] == method], sets, score).mean()
    assert f"**{mean:{form}}**" in (ROOT / "README.md").read_text()


class Trial:
    """The command, with two small benchmarks and a speed benchmark that record into a folder."""

    def __init__(self, benchmarks, folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        harness, figures = benchmarks("harness"), benchmarks("figures")
        self.command, self.folder, self.page = benchmarks("__main__"), folder, folder / "page.md"
        self.fits: list[tuple[str, str, int] | str] = []
        self.limit = math.inf
        names = "trial", "reuse", "figures"
        self.page.write_text("".join(f"<!-- {name} --><!-- /{name} -->" for name in names))
        for name, value in {"FOLDER": folder, "SCRATCH": folder, "PAGE": self.page}.items():
            monkeypatch.setattr(harness, name, value)
        monkeypatch.setattr(figures, "PAGE", self.page)
        sets, summary = ["a/x", "a/xyz", "b/x"], {"Error": ("a", "error")}
        trial = harness.Benchmark(lambda _: sets, self.fit, summary, ["ours", "part"], ["peer"], 2)
        reuse = harness.combined({"trial": trial}, ["ours"], {"Mean": ("", "error")}, "b/")
        monkeypatch.setattr(self.command, "QUALITY", {"trial": trial, "reuse": reuse})
        monkeypatch.setattr(self.command, "SPEED", {"speed": figures.Timing("Work", self.time)})

    def fit(self, folder: Path, name: str, method: str, seed: int) -> dict[str, float]:
        if len(self.fits) >= self.limit:
            raise KeyboardInterrupt
        self.fits.append((name, method, seed))
        return {"error": len(name) + seed}

    def time(self, folder: Path) -> tuple[str, str, str]:
        self.fits.append("speed")
        return "1 s", "2 s", "half"

    def run(self, *options: str) -> int:
        """Return how many figures the command measures."""
        self.fits.clear()
        self.command.main([str(self.folder), *options])
        return len(self.fits)


@pytest.fixture
def trial(benchmarks, tmp_path, monkeypatch):
    return Trial(benchmarks, tmp_path, monkeypatch)


def test_a_benchmark_can_be_run_in_parts(trial):
    assert trial.run("--seeds", "0", "--sets", "x") == 6
    assert trial.run("--sets", "a", "--methods", "ours") == 4
    assert "| ours | 4.500 | 3 | 1 to 2 |" in trial.page.read_text()
    assert "| peer | 3.000 (1 of 2 sets) | 2 | 1 |" in trial.page.read_text()
    trial.run()
    assert trial.fits == [("a/xyz", "peer", 0), ("b/x", "ours", 1), "speed"]
    assert "| ours | 4.500 | 3 | 2 |" in trial.page.read_text()
    assert "| Work | 1 s | 2 s | half |" in trial.page.read_text()
    assert trial.run() == 0


def test_a_benchmark_reuses_the_record_of_another(trial):
    assert trial.run("--only", "trial") == 12
    assert trial.run("--only", "reuse") == 0
    assert "| ours | 3.000 | 1 | 1 |" in trial.page.read_text()


def test_only_the_selected_figures_are_discarded(trial):
    trial.run()
    page = trial.page.read_text()
    trial.run("--discard", "--methods", "baselines", "--sets", "b")
    assert trial.fits == [("b/x", "peer", 0)]
    trial.run("--discard", "--only", "speed")
    assert trial.fits == ["speed"]
    assert trial.page.read_text() == page


def test_an_interrupted_run_resumes_without_discarding_again(trial):
    total, page = trial.run(), trial.page.read_text()
    trial.limit = 5
    with pytest.raises(KeyboardInterrupt):
        trial.run("--discard")
    trial.limit = math.inf
    assert trial.run() == total - 5
    assert trial.page.read_text() == page


def test_a_published_figure_is_never_discarded(trial):
    (trial.folder / "trial.csv").write_text("set,method,seed,error\na/x,published,0,7\n")
    trial.run("--discard")
    assert "| published | 7.000 (1 of 2 sets) | 1 |  |" in trial.page.read_text()


def test_a_missing_library_fails_the_run_after_the_other_figures(trial, benchmarks):
    absent = benchmarks("figures").Timing("Absent", lambda _: importlib.import_module("no_such"))
    trial.command.SPEED = {"absent": absent} | trial.command.SPEED
    with pytest.raises(SystemExit, match="Skipped Absent"):
        trial.run()
    assert trial.fits[-1] == "speed"


def test_the_gpu_benchmarks_can_be_imported(benchmarks):
    benchmarks("gpu")
