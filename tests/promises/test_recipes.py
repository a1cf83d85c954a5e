import shutil

import pandas as pd
import pytest
import record
import yaml
from recordings import assert_same, stored

import lightning_rbm
from lightning_rbm.storage.recipes import RECIPES, read_config, stamped

# What today's defaults replace: the options that are gone, and the old defaults beside them.
REPLACED = {
    "cluster": {"eta", "learning_rate"},
    "classify": {"heads", "hidden_units", "epochs", "learning_rate"},
    "density": {"hidden_size", "components", "members", "epochs"},
    "regress": {"hidden_size", "components", "members", "epochs"},
}


def printed_config(recipe):
    return yaml.safe_load(record.command("fit", "--config", recipe, "--print_config"))


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "mine.yaml").write_text(text)
        return read_config(str(tmp_path / "mine.yaml"))

    return read


@stored("recipes/*.yaml", only=lambda path: not path.name.startswith("compare"))
def test_a_stored_recipe_keeps_its_values_or_says_which_are_replaced(path, notices):
    printed, replaced = printed_config(path), REPLACED.get(path.stem, set())
    for section, values in yaml.safe_load(path.read_text()).items():
        found, values = (part.get("init_args", part) for part in (printed[section], values))
        assert all(found[name] == values[name] for name in values.keys() - replaced)
    assert printed["model"]["class_path"] in path.read_text()
    assert ("earlier release" in notices.text) == bool(replaced)
    assert all(repr(name) in notices.text for name in replaced)


@stored("recipes/compare-*.yaml")
def test_a_stored_comparison_keeps_its_values(path):
    assert_same(read_config(str(path)), yaml.safe_load(path.read_text()))


@stored("run/config.yaml")
@pytest.mark.filterwarnings("ignore:Left out, being in no view:lightning_rbm.DataWarning")
def test_a_runs_logged_config_repeats_the_fit(path, lightning, notices):
    logged = yaml.safe_load(path.read_text())
    options = logged["model"]["init_args"]
    replaced = {"heads", "head_steps", "density_weight", "density_epochs"}
    replaced |= {"hidden_units", "eta", "consistency", "learning_rate", "weight_decay"}
    logged["model"]["init_args"] = {name: options[name] for name in options.keys() - replaced}
    assert_same(printed_config(path), logged)
    assert "Today's defaults take the place of its" in notices.text

    rows = pd.read_csv(shutil.copy(record.TABLES / "shop.csv", "."))
    lightning("fit", "--config", path)
    encoded = lightning_rbm.load("models:/m/1").encode(rows)
    assert list(encoded) == list(pd.read_csv(path.parent / "served.csv"))
    assert (encoded.prediction == rows.label).mean() > 0.95


@pytest.mark.parametrize(
    ("old", "current"),
    [
        ("data: {scaling: robust}", "data: {scaling: auto}"),
        ("data: {scaling: {a: clipped, b: none}}", "data: {scaling: {a: auto, b: none}}"),
        ("model: {heads: kernel, head_steps: 5, epochs: 3}", "model: {epochs: 3}"),
        ("model: {density_epochs: 0, eta: 0.03}", "model: {eta: 0.03}"),
        (
            "model: {class_path: MCAE, init_args: {density_epochs: 0, eta: 0.03, epochs: 3}}",
            "model: {class_path: MCAE, init_args: {epochs: 3}}",
        ),
        (
            "model: {class_path: McrRBM, init_args: {density_epochs: 0, eta: 0.03}}",
            "model: {class_path: McrRBM, init_args: {eta: 0.03}}",
        ),
        (
            "model: {class_path: lightning_rbm.RBMModule, init_args: {push: 1, epochs: 3}}",
            "model: {class_path: lightning_rbm.RBMModule, init_args: {epochs: 3}}",
        ),
        (
            "methods: {a: {recipe: regress, model: {components: 3, epochs: 3}}}",
            "methods: {a: {recipe: regress, model: {epochs: 3}}}",
        ),
    ],
)
def test_a_users_recipe_loses_only_what_is_gone(old, current, read, notices):
    assert read(old) == yaml.safe_load(current)
    assert "earlier release" in notices.text


@pytest.mark.parametrize(
    "text",
    [
        *(path.read_text() for path in RECIPES.values()),
        "model: {class_path: ExpPCRBM, init_args: {hidden_units: bernoulli, epochs: 8, eta: 0.1}}",
        "model: {class_path: mine.Mixed, init_args: {components: 3, hidden_size: 4}}",
        stamped("model: {class_path: mine.Dense, init_args: {density_weight: 3}}"),
    ],
    ids=[*RECIPES, "old defaults", "own class", "stamped"],
)
def test_a_recipe_for_today_is_left_alone(text, read, notices):
    assert read(text) == yaml.safe_load(text)
    assert not notices.text
