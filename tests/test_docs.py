"""The commands and programs that the docs show, run as they stand but for their length."""

import inspect
import re
import runpy
import shlex
from pathlib import Path

import pytest
from lightning import Trainer

from lightning_rbm import MCAE, ExpPCRBM, RBMDataModule
from lightning_rbm.models.checkpoints import settings
from lightning_rbm.tracking import run

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    *(f"docs/{page}.md" for page in ("fitting", "comparing", "applications", "python")),
]


@pytest.fixture
def brief(monkeypatch, store):
    start = Trainer.__init__

    def capped(self, **options):
        start(self, **options)
        self.fit_loop.epoch_loop.max_steps = 60

    capped.__signature__, capped.__doc__ = inspect.signature(start), start.__doc__
    monkeypatch.setattr(Trainer, "__init__", capped)
    monkeypatch.setattr(run, "write_artifacts", lambda *_: None)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with store.as_default():
        yield


def commands(text):
    lines = text.replace("\\\n", " ").replace("$(BIN)/", "").splitlines()
    words = (shlex.split(line) for line in lines if line.strip().startswith("lightning "))
    return [command[1:] for command in words if command[1] != "ui"]


@pytest.mark.parametrize("page", PAGES)
def test_a_page(page, brief, lightning, shop):
    shop.to_csv("customers.csv", index=False)
    blocks = re.findall(r"```(sh|python|yaml)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    names = {}
    for language, text in blocks:
        if language == "python":
            exec(text, names)
        elif language == "yaml":
            Path("mine.yaml").write_text(text.replace("folds: 5", "folds: 2"))
            assert "| Mean |" in lightning("compare", "--config", "mine.yaml")
        for command in commands(text) if language == "sh" else []:
            lightning(*command)


def test_make_run_and_the_examples(brief, lightning, capsys):
    for command in commands((ROOT / "Makefile").read_text()):
        lightning(*command)
    lightning("export", "models:/tumours@champion", "--output", "tumours.onnx")
    expected = {
        "backbone": r"fine-tuned: accuracy 0\.9",
        "load_from_registry": r"digits: 10 clusters(?s:.*)tumours: accuracy (0\.9|1)",
        "mlflow_only": r"cluster: \d",
        "run_onnx": r"onnx: \[0, 1, 1\]",
        "scikit_learn": r"accuracy from 9 labels: 0\.[7-9]",
        "serve_over_http": r"served: \[0, 1, 1\]",
    }
    for example in sorted((ROOT / "examples").glob("*.py")):
        runpy.run_path(str(example))
        assert re.search(expected[example.stem], capsys.readouterr().out)


def test_every_option_is_in_the_reference():
    page = (ROOT / "docs/options.md").read_text()
    options = {
        *settings(MCAE()),
        *settings(ExpPCRBM()),
        *inspect.signature(RBMDataModule).parameters,
    }
    assert [name for name in options if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *(ROOT / "docs").glob("*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            words = [re.sub(r"[^\w -]", "", heading.lower()) for heading in headings]
            assert anchor in [heading.replace(" ", "-") for heading in words]
