"""A user's own classes, and torch's optimisers, from the command line to the served model."""

import io
import re
import shlex
import shutil
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import lightning_rbm
from lightning_rbm import InputError
from lightning_rbm.storage.recipes import read_config

QUICK = ("--model.epochs=2", "--model.steps_per_epoch=5", "--run.pictures=false")
QUICK += ("--model.n_clusters=3",)

CLOCK = """
import numpy as np
import pandas as pd

from lightning_rbm.schema import ColumnType


class TimeOfDay(ColumnType):
    features = ("sin", "cos")

    def encode(self, column):
        angle = pd.to_datetime(column.text, format="%H:%M").dt.hour * np.pi / 12
        return np.column_stack([np.sin(angle), np.cos(angle)])
"""

SMALL_WEIGHTS = """
from lightning_rbm import MCAE


class SmallWeights(MCAE):
    def __init__(self, strength: float = 0.0, **kwargs):
        super().__init__(**kwargs)
        self.save_hyperparameters()
        self.strength = strength

    def loss_terms(self, batch):
        size = sum(weight.square().sum() for weight in self.parameters())
        return super().loss_terms(batch) | {"size_loss": self.strength * size}
"""

FROZEN = """
import torch


class Frozen(torch.optim.SGD):
    def step(self, closure=None):
        open("stepped", "w").close()
        return closure and closure()
"""


@pytest.fixture
def write_module(store):
    """Write a module in the working directory, and forget it after the test."""
    names = []

    def write_module(name, source):
        file = Path(*name.split(".")).with_suffix(".py")
        file.parent.mkdir(exist_ok=True)
        file.write_text(source)
        names.extend({name, name.partition(".")[0]})

    yield write_module
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def visits(store, shop):
    shop["arrival"] = [f"{row % 24:02}:30" for row in range(len(shop))]
    shop.drop(columns="label").to_csv("visits.csv", index=False)
    return shop.drop(columns="label")


@pytest.fixture
def data(shop_file):
    return f"--data.path={shop_file}", "--data.label=label"


def printed(title, output):
    return re.search(rf"^{title} +(.*)$", output, re.MULTILINE)[1]


def largest_weight(uri):
    return max(weight.abs().max().item() for weight in lightning_rbm.load(uri).parameters())


def test_a_custom_column_type_goes_through_fit_encode_and_the_pyfunc(
    write_module, visits, lightning, refused, store
):
    write_module(module := "my_package.clock", CLOCK)
    options = "--data.path=visits.csv", f"--data.column_types={{arrival: {module}.TimeOfDay}}"
    output = lightning("fit", "-c", "cluster", *options, *QUICK, "--registry.name=m")
    encoder = lightning_rbm.load("models:/m/1")
    expected = encoder.encode(visits)
    assert not expected.equals(encoder.encode(visits.assign(arrival="12:00")))
    encoder.save("saved")

    def as_a_new_process(*args):
        del sys.modules[module]
        return lightning(*args)

    del sys.modules[module]
    with pytest.raises(InputError, match=f"{module!r} is not imported"):
        lightning_rbm.load("models:/m/1")
    assert refused("encode", "models:/m/1", "visits.csv").endswith(f"--import {module}\n")
    lightning(*shlex.split(printed("Next", output))[1:])
    predicted = as_a_new_process("predict", "--ckpt_path=last", "--import", module)
    assert as_a_new_process("register", "saved", "--registry.name=m", "--import", module)

    del sys.modules[module]
    shutil.rmtree("my_package")
    with store.as_default():
        served = mlflow.pyfunc.load_model("models:/m/2").predict(visits).to_csv(index=False)
    for result in ("codes.csv", io.StringIO(predicted), io.StringIO(served)):
        pd.testing.assert_frame_equal(pd.read_csv(result), expected, check_dtype=False, atol=1e-6)


def test_a_class_that_no_other_program_could_import_is_not_registered(
    visits, fit, store, monkeypatch
):
    script = {"__name__": "__main__"}
    exec(CLOCK, script)
    monkeypatch.setattr(sys.modules["__main__"], "TimeOfDay", script["TimeOfDay"], raising=False)
    types = {"arrival": script["TimeOfDay"]}
    encoder = fit(lightning_rbm.McrGRBM(3, epochs=1), visits, column_types=types).encoder
    with pytest.raises(InputError, match="Move the class to a module"):
        lightning_rbm.register(encoder, "m")
    assert not store.client.search_registered_models()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "No module named 'absent'"), ("clock.py", "a module's name"), ("a/b", "not 'a/b'")],
)
def test_a_module_that_cannot_be_imported_is_named(refused, shop_file, name, cause):
    assert cause in refused("encode", "models:/m/1", shop_file, "--import", name)


def test_a_custom_loss_trains_and_its_encoder_needs_no_import(
    write_module, lightning, store, shop_file, data
):
    write_module("small_weights", SMALL_WEIGHTS)
    fit = "fit", "--model=small_weights.SmallWeights", *data, *QUICK
    for strength in (0, 1000):
        lightning(*fit, f"--model.strength={strength}", "--registry.name=m")
    run = store.client.get_run(store.client.get_model_version("m", 2).run_id)
    assert run.data.metrics["size_loss"] > 0
    assert largest_weight("models:/m/2") < largest_weight("models:/m/1")

    del sys.modules["small_weights"]
    encoded = lightning("encode", "models:/m/2", shop_file)
    assert "small_weights" not in sys.modules
    assert lightning("predict", "--ckpt_path=last") == encoded


def test_a_recipe_names_a_torch_optimiser_and_scheduler(lightning, store, shop, data):
    Path("mine.yaml").write_text(
        "optimizer: {class_path: RMSprop, init_args: {lr: 1e-3, alpha: 0.9}}\n"
        "lr_scheduler:\n"
        "  class_path: torch.optim.lr_scheduler.ExponentialLR\n"
        "  init_args: {gamma: 0.5}\n"
    )
    fit = "fit", "-c", "cluster", "-c", "mine.yaml", *data, *QUICK
    output = lightning(*fit, "--registry.name=m")
    checkpoint = torch.load(printed("Checkpoint", output))
    (group,) = checkpoint["optimizer_states"][0]["param_groups"]
    assert (group["alpha"], group["initial_lr"]) == (0.9, 1e-3)
    assert group["lr"] < 1e-3

    lightning(*fit, "--registry.name=m", "--trainer.max_epochs=1")
    lightning("fit", "--ckpt_path=last")
    unbroken, resumed = (lightning_rbm.load(f"models:/m/{n}").transform(shop) for n in (1, 3))
    np.testing.assert_array_equal(resumed, unbroken)


def test_a_users_optimiser_is_found_in_the_working_directory(write_module, lightning, data):
    write_module("frozen", FROZEN)
    options = *data, "--model.optimizer=frozen.Frozen", "--trainer.fast_dev_run=true"
    lightning("fit", "-c", "cluster", *options, *QUICK)
    assert Path("stepped").exists()


@pytest.mark.parametrize(
    ("model", "moved"),
    [
        (None, {"init_args": {"optimizer": "torch.optim.SGD"}}),
        ("MCAE", {"class_path": "MCAE", "init_args": {"optimizer": "torch.optim.SGD"}}),
        ({"eta": 1}, {"eta": 1, "optimizer": "torch.optim.SGD"}),
        ({"init_args": {"optimizer": "adam"}}, {"init_args": {"optimizer": "torch.optim.SGD"}}),
    ],
)
def test_the_optimizer_section_joins_any_form_of_model_section(tmp_path, model, moved):
    (file := tmp_path / "mine.yaml").write_text(yaml.dump({"model": model, "optimizer": "SGD"}))
    assert read_config(str(file)) == {"model": moved}
