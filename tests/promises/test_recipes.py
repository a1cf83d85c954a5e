import shutil

import pandas as pd
import pytest
import record
import yaml
from recordings import assert_same, stored

import lightning_rbm
from lightning_rbm.storage.recipes import read_config


def printed_config(recipe):
    return yaml.safe_load(record.command("fit", "--config", recipe, "--print_config"))


@stored("recipes/*.yaml", only=lambda path: not path.name.startswith("compare"))
def test_a_stored_recipe_keeps_its_values(path):
    printed = printed_config(path)
    for section, values in yaml.safe_load(path.read_text()).items():
        found, values = (part.get("init_args", part) for part in (printed[section], values))
        assert {name: found[name] for name in values} == values
    assert printed["model"]["class_path"] in path.read_text()


@stored("recipes/compare-*.yaml")
def test_a_stored_comparison_keeps_its_values(path):
    assert_same(read_config(str(path)), yaml.safe_load(path.read_text()))


@stored("run/config.yaml")
@pytest.mark.filterwarnings("ignore:Left out, being in no view:lightning_rbm.DataWarning")
def test_a_runs_logged_config_repeats_the_fit(path, lightning):
    assert_same(printed_config(path), yaml.safe_load(path.read_text()))
    rows = pd.read_csv(shutil.copy(record.TABLES / "shop.csv", "."))
    lightning("fit", "--config", path)
    encoded = lightning_rbm.load("models:/m/1").encode(rows)
    assert list(encoded) == list(pd.read_csv(path.parent / "served.csv"))
    assert (encoded.prediction == rows.label).mean() > 0.95
