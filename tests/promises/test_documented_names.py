"""The names that the manual shows are the ones that later releases keep."""

import inspect
import re
from functools import cache

import numpy as np
import pytest
from record import HERE, command

import lightning_rbm
from lightning_rbm import MCAE, DensityRBM, Encoder, ExpPCRBM, RBMDataModule, RegressionRBM
from lightning_rbm.storage.recipes import RECIPES

ROOT = HERE.parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def section(page, heading):
    text = (ROOT / "docs" / page).read_text()
    return re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", text, re.MULTILINE | re.DOTALL)[1]


def table_rows(text, header):
    """For each row of the tables that have this first header, the code spans of each cell."""
    tables = re.findall(rf"^\| {re.escape(header)} \|.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    assert tables, header
    lines = "".join(tables).splitlines()
    return [[re.findall(r"`([^`]+)`", cell) for cell in line.split("|")[1:]] for line in lines]


def first_column(text, header):
    return [span for first, *_ in table_rows(text, header) for span in first]


def assert_has(owner, shown):
    """`shown` is a member such as `a.b`, or a call with its arguments and their defaults."""
    path, _, listed = shown.removesuffix(")").partition("(")
    for name in path.split("."):
        owner = getattr(owner, name)
    if listed:
        own = [p for p in inspect.signature(owner).parameters.values() if p.name != "self"]
        plain = [str(p.replace(annotation=p.empty)) for p in own]
        assert plain[: listed.count(",") + 1] == re.sub(r"\*, ", "", listed).split(", "), shown


def arguments(cls):
    bases = [base for base in cls.mro() if base.__module__.startswith("lightning_rbm")]
    takes_more = "kwargs" in inspect.signature(cls).parameters
    return {
        n for base in (bases if takes_more else [cls]) for n in inspect.signature(base).parameters
    }


@cache
def flags_of(name):
    training = name in ("fit", "validate", "test", "predict")
    text = command(name, "--help") + (command(name, "--help_all") if training else "")
    return set(re.findall(r"--[\w.]*\w", text))


def test_the_package_exports_what_the_manual_says_and_no_more():
    page = (ROOT / "docs/python.md").read_text()
    listed = [*first_column(page, "Estimator"), *first_column(page, "Class")]
    listed.remove("ValueError")
    in_prose = set(re.findall(r"`(\w+)[`(]", page))
    imported = re.findall(r"\blightning_rbm\.([A-Z]\w+)", "".join(p.read_text() for p in PAGES))
    assert {*listed, *imported} <= set(lightning_rbm.__all__)
    assert set(lightning_rbm.__all__) - in_prose <= {"Encoder"}  # It has a section instead.
    assert all(getattr(lightning_rbm, name) for name in lightning_rbm.__all__)


def test_the_functions_and_the_members_of_an_encoder_and_a_model():
    text = section("python.md", "Encoder")
    functions = re.findall(r"^`((?:load|register)\(.*?\))`", text, re.MULTILINE)
    assert len(functions) == 2
    for shown in functions:
        assert_has(lightning_rbm, shown)
    for shown in first_column(text, "Member"):
        assert_has(Encoder, shown)
    model = MCAE()
    model.prepare_to_fit(RBMDataModule(np.random.default_rng(0).normal(size=(20, 2))))
    for shown in first_column(section("python.md", "LightningModules"), "Member of a model"):
        assert_has(model, shown)


@pytest.mark.parametrize(
    ("name", "own", "members"),
    [(*row[0], *row[1:3]) for row in table_rows(section("python.md", "Estimators"), "Estimator")],
)
def test_an_estimators_arguments_and_members(name, own, members):
    estimator = getattr(lightning_rbm, name)(max_epochs=1, random_state=0, verbose=False)
    assert {*own, "model_options", "data_options"} <= estimator.get_params().keys()
    labels = np.arange(40) % 2
    estimator.fit(np.random.default_rng(0).normal(size=(40, 2)) + 20 * labels[:, None], labels)
    for shown in {*members, "transform", "encoder_"} - {"n"}:
        assert_has(estimator, shown)


@pytest.mark.parametrize(
    ("heading", "header", "owners"),
    [
        ("Data", "`--data.`", [RBMDataModule]),
        ("Every model", "`--model.`", [MCAE, ExpPCRBM, RegressionRBM, DensityRBM]),
        ("Clustering", "`--model.`", [MCAE]),
        ("Classification", "`--model.`", [ExpPCRBM]),
        ("Classification and regression", "`--model.`", [ExpPCRBM, RegressionRBM]),
    ],
)
def test_the_options_of_the_data_and_the_models(heading, header, owners):
    for owner in owners:
        assert set(first_column(section("options.md", heading), header)) <= arguments(owner)


def test_the_recipes():
    assert sorted(first_column(section("options.md", "Recipes"), "Recipe")) == sorted(RECIPES)


def test_each_command_has_the_flags_that_its_row_names():
    for shown, described, *_ in table_rows(section("options.md", "Commands"), "Command"):
        for name in (words.split()[0] for words in shown):
            assert set(re.findall(r"--[\w.]*\w", " ".join(described))) <= flags_of(name)


def test_every_flag_in_the_manual_belongs_to_a_command():
    text = "".join(page.read_text() for page in PAGES)
    shown = set(re.findall(r"--(?:data|model|registry|run|trainer)\.\w+", text))
    of_models = {f"--model.{n}" for m in (MCAE, ExpPCRBM, DensityRBM) for n in arguments(m)}
    unknown = shown - flags_of("fit") - flags_of("register") - of_models
    assert unknown == {"--model.sparsity"}  # A user's.
