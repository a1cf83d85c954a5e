"""Run the commands and programs that the docs show, and compare what they print."""

import importlib
import inspect
import re
import runpy
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from lightning import Trainer

from lightning_rbm import MCAE, ExpPCRBM, RBMDataModule, RegressionRBM, load
from lightning_rbm.cli import main
from lightning_rbm.tracking import run
from lightning_rbm.training.resuming import settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
# A block of code, and the output that the page shows right after it, if any.
BLOCK = re.compile(r"```(sh|python|yaml)\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
# A block that starts with a comment such as "# mine.yaml" is a file for the reader to save.
FILE_NAME = re.compile(r"# (\w+\.(?:py|yaml))\n")
DECIMAL = re.compile(r"(-?\d+\.\d+)")
# Every other page runs several full fits, as its reader would, and so is a system test.
SHORT_PAGES = {"README", "python", "options"}


@pytest.fixture
def project(monkeypatch, store):
    """A reader's folder. No page shows a run's pictures, and they are slow to draw."""
    shutil.copy(ROOT / "examples/customers.csv", ".")
    runpy.run_path(str(ROOT / "examples/make_survey.py"))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(run, "write_artifacts", lambda *_: None)
    with store.as_default():
        yield


@pytest.fixture
def short_fits(monkeypatch):
    start = Trainer.__init__

    def capped(self, **options):
        start(self, **options)
        self.fit_loop.epoch_loop.max_steps = 60

    capped.__signature__, capped.__doc__ = inspect.signature(start), start.__doc__
    monkeypatch.setattr(Trainer, "__init__", capped)


def commands(text):
    lines = text.replace("\\\n", " ").replace("$(BIN)/", "").splitlines()
    words = (shlex.split(line) for line in lines if line.strip().startswith("lightning "))
    return [command[1:] for command in words if command[1] != "ui"]


def lines(output):
    """The lines of an output, without the padding, run ids and paths that vary."""
    output = re.sub(r"sqlite:\S+|[0-9a-f]{32}", "...", output)
    return [" ".join(line.split()) for line in output.splitlines() if line.strip()]


def tolerance(decimal):
    """What another CPU may change: one of 25 scored rows, 3% of a large number, or the rounding."""
    size, last_digit = abs(float(decimal)), 10 ** -len(decimal.partition(".")[2])
    return max(min(0.04, 2 * size), 0.03 * size, 1.5 * last_digit)


def reads_alike(shown, printed):
    """Text and whole numbers must be equal, and decimals close."""
    shown, printed = DECIMAL.split(shown), DECIMAL.split(printed)
    return shown[::2] == printed[::2] and all(
        abs(float(expected) - float(found)) <= tolerance(expected)
        for expected, found in zip(shown[1::2], printed[1::2], strict=True)
    )


def check_output(shown, printed, *, is_excerpt=False):
    """Each line that a page shows must have been printed, in that order."""
    remaining = iter(lines(printed))
    for line in lines(shown):
        assert any(reads_alike(line, other) for other in remaining), f"{line}\nis not in\n{printed}"
    assert is_excerpt or len(lines(shown)) == len(lines(printed)), f"There is more in\n{printed}"


@pytest.fixture
def follow(project, capsys, request):
    """Do what a page says, check each output that it shows, and return the standard error."""

    def follow(text):
        names, errors = {}, ""
        for language, code, shown in BLOCK.findall(text):
            capsys.readouterr()
            if file := FILE_NAME.match(code):
                Path(file[1]).write_text(code)
                importlib.invalidate_caches()
                if language == "python":
                    request.addfinalizer(partial(sys.modules.pop, Path(file[1]).stem, None))
            elif language == "sh":
                for command in commands(code):
                    main(command)
            else:
                assert language == "python", "A YAML block needs a file name, to be tested."
                exec(code, names)
            printed = capsys.readouterr()
            check_output(shown, printed.out, is_excerpt=language == "sh")
            errors += printed.err
        return errors

    return follow


@pytest.mark.filterwarnings("ignore:Joined on .* 50 lack that view")  # In tables.md.
@pytest.mark.filterwarnings("ignore:Column .channel. has categories")  # In applications.md.
@pytest.mark.filterwarnings("ignore:Left out as personal identifiers")  # In privacy.md.
@pytest.mark.filterwarnings("ignore:Checkpoint directory .* is not empty")  # In extending.md.
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page, id=page.name, marks=[pytest.mark.system] * (page.stem not in SHORT_PAGES)
        )
        for page in PAGES
        if BLOCK.search(page.read_text()) and page != TUTORIAL
    ],
)
def test_a_page_prints_what_it_shows(page, follow):
    follow(page.read_text())


@pytest.mark.parametrize(
    "printed",
    [
        "accuracy 0.76\n[0 1] no",
        "accuracy -0.81\n[0 1] no",
        "accuracy nan\n[0 1] no",
        "accuracy 0.81\n[1 1] no",
        "accuracy 0.81\n[0 1] yes",
        "[0 1] no\naccuracy 0.81",
        "accuracy 0.81",
        "accuracy 0.81\n[0 1] no\nand more",
    ],
)
def test_a_page_that_shows_another_output_fails(printed, follow):
    page = "```python\nprint({!r})\n```\n\n```text\naccuracy 0.81\n[0 1] no\n```"
    follow(page.format("accuracy  0.82\n[0 1] no"))
    with pytest.raises(AssertionError, match=r"is not in|There is more"):
        follow(page.format(printed))


@pytest.mark.system
@pytest.mark.filterwarnings("always::lightning_rbm.DataWarning")
def test_the_tutorial_goes_as_it_says(follow):
    runpy.run_path(str(ROOT / "examples/make_subscribers.py"))
    errors = follow(TUTORIAL.read_text())
    assert re.findall(r"(\w+)_segments.csv.\nWarning: These rows differ", errors) == ["march"]

    march = pd.read_csv("march.csv")
    segments = load("models:/segments@champion").encode(march)
    march["spend"] = march["spend"].str.replace(r"[$,]", "", regex=True).astype(float)
    medians = march[["spend", "age"]].groupby([segments["prediction"], segments["name"]]).median()
    expected = [(0, "Occasional"), (3, "Students"), (1, "Regulars"), (2, "Big spenders")]
    assert list(medians.sort_values("spend").index) == expected
    assert "spend is at least $" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.system
def test_make_run_and_the_examples(project, short_fits, lightning, capsys, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for command in commands((ROOT / "Makefile").read_text()):
        lightning(*command)
    lightning("export", "models:/tumours@champion", "--output", "tumours.onnx")
    expected = {
        "backbone": r"fine-tuned: accuracy 0\.9",
        "load_from_registry": r"digits: 10 clusters(?s:.*)tumours: accuracy (0\.9|1)",
        "make_subscribers": r"Wrote january",
        "make_survey": r"Wrote survey",
        "mlflow_only": r"cluster: \d",
        "run_onnx": r"onnx: \[0, 1, 1\]",
        "scikit_learn": r"accuracy from 9 labels: 0\.[7-9]",
        "serve_over_http": r"served: \[0, 1, 1\]",
    }
    for example in sorted((ROOT / "examples").glob("*.py")):
        if example.stem == "score_on_spark":
            continue  # It needs Java, and tracking/test_spark.py runs it.
        runpy.run_path(str(example))
        assert re.search(expected[example.stem], capsys.readouterr().out)


def test_every_option_is_in_the_reference():
    page = (ROOT / "docs/options.md").read_text()
    options = {
        *settings(MCAE()),
        *settings(ExpPCRBM()),
        *settings(RegressionRBM()),
        *inspect.signature(RBMDataModule).parameters,
    }
    assert [name for name in options if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            words = [re.sub(r"[^\w -]", "", heading.lower()) for heading in headings]
            assert anchor in [heading.replace(" ", "-") for heading in words]
