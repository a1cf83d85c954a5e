"""What a release named, stored and returned, compared with the present code.

`record.py` makes the recordings. A failure here is a broken promise: never record again to fix it.
"""

import io
import json
import re
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from lightning import Callback
from sklearn.metrics import adjusted_rand_score

import lightning_rbm

HERE = Path(__file__).absolute().parent
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
record = SimpleNamespace(**runpy.run_path(str(HERE / "record.py")))


def stored(pattern):
    """Parametrise a test's `path` with the matching files of every format."""
    paths = sorted(HERE.glob(f"format_*/{pattern}"))
    assert paths, pattern
    paths = [path.parent if path.name == "encoder.json" else path for path in paths]
    return pytest.mark.parametrize("path", paths, ids=[str(p.relative_to(HERE)) for p in paths])


def recording_of(path):
    return json.loads(path.with_suffix(".json").read_text())


def assert_as_recorded(frame, recorded):
    expected = pd.read_csv(recorded)
    pd.testing.assert_frame_equal(frame, expected, check_dtype=False, atol=1e-4, rtol=1e-4)


def differences(actual, expected, where=""):
    """Where two JSON values differ. Floats may be rounded, and mappings may gain keys."""
    if isinstance(expected, dict) and isinstance(actual, dict) and set(expected) <= set(actual):
        for key in expected:
            yield from differences(actual[key], expected[key], f"{where}/{key}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif isinstance(expected, float):
        if actual != pytest.approx(expected, abs=1e-4, rel=1e-4):
            yield f"{where}: {actual!r}, recorded as {expected!r}"
    elif isinstance(expected, str) and TIME.fullmatch(expected) and TIME.fullmatch(str(actual)):
        # It is decoded from a float32 that spans years, and processors round that differently.
        if abs(pd.Timestamp(actual) - pd.Timestamp(expected)) > pd.Timedelta(seconds=30):
            yield f"{where}: {actual!r}, recorded as {expected!r}"
    elif actual != expected or type(actual) is not type(expected):
        yield f"{where}: {actual!r}, recorded as {expected!r}"


def assert_same(actual, expected):
    found = list(differences(actual, expected))
    assert not found, "\n".join([f"{len(found)} differences", *found[:10]])


def printed_frame(text):
    return pd.read_csv(io.StringIO(text))


# Names


def released_names(*, command_line):
    names = (HERE / "public_names.txt").read_text().splitlines()
    return {name for name in names if name.startswith(("lightning ", "recipe ")) == command_line}


def test_no_class_method_or_argument_is_lost_or_moved():
    present = record.python_names(lambda member: not member.startswith("_"))
    assert sorted(released_names(command_line=False) - present) == []


def test_no_command_flag_or_recipe_is_lost():
    assert sorted(released_names(command_line=True) - record.command_line_names()) == []


def test_the_current_format_has_recordings():
    assert (HERE / f"format_{record.current_format()}").is_dir()


# Encoders


def assert_gaps_filled_as_recorded(imputed, rows, recorded):
    """Release 0.1 also overwrote known cells and dropped columns, which was a fault."""
    assert list(imputed) == list(rows)
    for name, cells in rows.items():
        expected = cells.astype(object).where(cells.notna(), recorded.get(name, cells))
        if name in recorded and pd.api.types.is_numeric_dtype(cells):
            np.testing.assert_allclose(imputed[name], expected.astype(float), atol=1e-4, rtol=1e-4)
        else:
            assert imputed[name].fillna("").tolist() == expected.fillna("").tolist()


def assert_outputs_as_recorded(encoder, path, *, skip=()):
    expected = recording_of(path)
    rows = record.read_table(path.parent, expected["table"])
    calls = record.encoder_calls(encoder, rows)
    if path.parent.name == "format_1" and isinstance(rows, pd.DataFrame):
        columns = {name: next(iter(cells.values())) for name, cells in expected["impute"]["frame"]}
        assert_gaps_filled_as_recorded(encoder.impute(rows), rows, pd.DataFrame(columns))
        skip = [*skip, "impute"]
    members = [member for member in expected if member not in ("table", "onnx", *skip)]
    assert_same(
        {member: record.result_of(calls[member]) for member in members},
        {member: expected[member] for member in members},
    )


@stored("*/encoder.json")
def test_every_method_of_a_stored_encoder_returns_what_it_did(path):
    assert_outputs_as_recorded(lightning_rbm.load(path), path, skip=["sample"])


@stored("*/encoder.json")
def test_a_seed_gives_the_samples_that_it_did(path):
    sample = record.encoder_calls(lightning_rbm.load(path), None)["sample"]
    assert_same(record.result_of(sample), recording_of(path)["sample"])


@stored("*/encoder.json")
def test_saving_a_stored_encoder_again_changes_no_output(path, tmp_path):
    lightning_rbm.Encoder.load(path).save(tmp_path)
    assert_outputs_as_recorded(lightning_rbm.load(tmp_path), path)


@stored("*/encoder.json")
def test_a_stored_encoder_exports_the_onnx_graph_that_it_did(path):
    if not (expected := recording_of(path))["onnx"]:
        pytest.skip("This model could not be exported.")
    outputs = record.onnx_outputs(path, record.read_table(path.parent, expected["table"]))
    assert_same({name: record.as_json(value) for name, value in outputs.items()}, expected["onnx"])


@stored("*.yaml")
def test_a_recipes_encoder_encodes_and_imputes_its_training_rows(path):
    encoder, rows = lightning_rbm.load(path.with_suffix("")), pd.read_csv(path.parent / "rows.csv")
    assert_as_recorded(record.encoded_and_imputed(encoder, rows), path.with_suffix(".csv"))


# Recipes


def printed_config(recipe):
    return yaml.safe_load(record.command("fit", "--config", recipe, "--print_config"))


@stored("*.yaml")
def test_a_stored_recipe_keeps_its_values(path):
    assert_same(printed_config(path), yaml.safe_load(path.read_text()))


@stored("run/config.yaml")
def test_a_runs_logged_config_repeats_the_fit(path, lightning):
    assert_same(printed_config(path), yaml.safe_load(path.read_text()))
    shutil.copy(path.parents[1] / "shop.csv", ".")
    lightning("fit", "--config", path)
    rows, before = pd.read_csv("shop.csv"), pd.read_csv(path.parent / "served.csv")
    encoded = lightning_rbm.load("models:/m/1").encode(rows)
    assert list(encoded) == list(before)
    assert (encoded.prediction == rows.label).mean() > 0.95


# Registered models


@stored("run/model")
def test_a_registered_model_serves_what_it_did(path, tmp_path):
    rows, expected = path.parents[1] / "new_shop.csv", path.parent / "served.csv"
    # The model's entry point runs on the installed package, as it does once that is imported.
    model = shutil.copytree(path, tmp_path / "model")
    (model / "code").mkdir()
    served = mlflow.pyfunc.load_model(str(model))
    assert_as_recorded(served.predict(pd.read_csv(rows)), expected)
    with pytest.raises(mlflow.MlflowException, match="spend") as refusal:
        served.predict(pd.read_csv(rows).drop(columns="spend"))
    assert refusal.value.error_code == "BAD_REQUEST"

    assert_as_recorded(lightning_rbm.load(model).encode(pd.read_csv(rows)), expected)
    assert_as_recorded(printed_frame(record.command("encode", model, rows)), expected)


# Checkpoints


@stored("cluster.ckpt")
def test_a_clustering_checkpoint_predicts_what_it_did(path, lightning):
    shutil.copy(path.parent / "rows.csv", ".")
    # The recording has the output of `encode`, and then the imputed columns.
    expected = pd.read_csv(path.with_suffix(".csv")).drop(columns=["x", "y", "flag", "word"])
    predicted = printed_frame(lightning("predict", "--ckpt_path", path))
    pd.testing.assert_frame_equal(predicted, expected, check_dtype=False, atol=1e-4)


@stored("run/last.ckpt")
def test_a_classifiers_checkpoint_predicts_and_scores_what_it_did(path, lightning):
    shutil.copy(path.parents[1] / "shop.csv", ".")
    rows, expected = path.parents[1] / "new_shop.csv", path.parent / "predict.csv"
    predicted = lightning("predict", "--ckpt_path", path, "--data.path", rows)
    assert_as_recorded(printed_frame(predicted), expected)
    for command, scores in json.loads((path.parent / "scores.json").read_text()).items():
        printed = record.scores_in(lightning(command, "--ckpt_path", path))
        assert {name: printed.get(name) for name in scores} == pytest.approx(scores, abs=2e-4)

    model = lightning_rbm.ExpPCRBM.load_from_checkpoint(path)
    assert_as_recorded(model.encoder.encode(pd.read_csv(rows)), expected)


@stored("midway-*.ckpt")
def test_an_unfinished_checkpoint_gives_the_codes_that_it_did(path):
    encoder = record.model_class(path.stem).load_from_checkpoint(path).encoder
    rows, expected = pd.read_csv(path.parent / "shop.csv"), recording_of(path)["codes"]
    np.testing.assert_allclose(encoder.transform(rows[: len(expected)]), expected, atol=1e-4)


class WatchSteps(Callback):
    """Notes each step's epoch and learning rate, and the state that the first step starts from."""

    # The command line makes the instance, so the test finds it here.
    latest: ClassVar["WatchSteps"]

    def __init__(self):
        WatchSteps.latest = self
        self.epochs, self.rates, self.first_step = [], [], None

    def on_train_batch_start(self, trainer, *_):
        if self.first_step is not None:
            return
        (optimizer,) = trainer.optimizers
        self.first_step = trainer.global_step
        self.parameters = [
            (p.detach().clone(), {k: v.clone() for k, v in optimizer.state.get(p, {}).items()})
            for group in optimizer.param_groups
            for p in group["params"]
        ]

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        self.epochs.append(trainer.current_epoch)
        self.rates.append(optimizer.param_groups[0]["lr"])


def assert_continues(watched, checkpoint):
    """The fit went on from the checkpoint's weights, optimiser state, step and learning rate."""
    (optimizer,) = checkpoint["optimizer_states"]
    # The stored optimiser numbers the weights first, and then the biases.
    tensors = [t for name, t in checkpoint["state_dict"].items() if ".stacks." in name]
    tensors.sort(key=lambda tensor: tensor.ndim != 2)
    assert len(tensors) == len(optimizer["state"]) == len(watched.parameters)
    for index, tensor in enumerate(tensors):
        (state,) = (state for value, state in watched.parameters if torch.equal(value, tensor))
        torch.testing.assert_close(state, optimizer["state"][index], atol=0, rtol=0)

    assert watched.first_step == checkpoint["global_step"]
    assert watched.epochs[0] == checkpoint["epoch"] + 1
    # The cosine schedule takes its next small step down, and ends near 0.
    stored_rate = optimizer["param_groups"][0]["lr"]
    if checkpoint["lightning_rbm"]["format"] == 1:
        assert 0.9 * stored_rate < watched.rates[0] < stored_rate
    else:  # The scheduler had taken that step before the checkpoint was saved.
        assert watched.rates[0] == pytest.approx(stored_rate)
    assert watched.rates[-1] < 0.01 * stored_rate


def resume_by_command(path, lightning, trainer):
    lightning("fit", "--ckpt_path", path, f"--trainer.callbacks+={__name__}.WatchSteps")
    return lightning_rbm.load("models:/m/1")


def resume_in_python(path, lightning, trainer):
    settings = torch.load(path, weights_only=True)["hyper_parameters"]
    model = record.model_class(path.stem)(**settings)
    data = lightning_rbm.RBMDataModule(
        "shop.csv", label="label", views=record.SHOP_VIEWS, id="customer"
    )
    trainer(callbacks=[WatchSteps()], max_epochs=-1).fit(model, data, ckpt_path=path)
    return model.encoder


@stored("midway-*.ckpt")
@pytest.mark.parametrize("resume", [resume_by_command, resume_in_python])
def test_an_unfinished_fit_resumes_where_it_stopped(path, resume, lightning, trainer):
    rows, expected = pd.read_csv(shutil.copy(path.parent / "shop.csv", ".")), recording_of(path)
    encoder = resume(path, lightning, trainer)

    watched = WatchSteps.latest
    assert_continues(watched, torch.load(path, weights_only=True))
    assert watched.epochs[-1] == expected["final epoch"]
    assert watched.first_step + len(watched.epochs) == expected["final step"]

    # A later release may draw other batches, but must get most of the way to the same codes.
    start, end = np.array(expected["codes"]), np.array(expected["final codes"])
    codes = encoder.transform(rows[: len(end)])
    assert np.linalg.norm(codes - end) < 0.5 * np.linalg.norm(start - end)
    assert adjusted_rand_score(rows.label, encoder.predict(rows)) > 0.9


@stored("midway-cluster.ckpt")
def test_the_program_that_began_a_fit_resumes_it_in_several_steps(path, trainer, tmp_path):
    checkpoint, rows = torch.load(path, weights_only=True), path.parent / "shop.csv"
    settings = checkpoint["hyper_parameters"]
    readout = settings.pop("readout")
    for limit in (checkpoint["epoch"] + 2, -1):
        model, run = lightning_rbm.MCAE(**settings), trainer(max_epochs=limit)
        data = lightning_rbm.RBMDataModule(rows, "label", record.SHOP_VIEWS, id="customer")
        run.fit(model, data, ckpt_path=path)
        run.save_checkpoint(path := tmp_path / f"until_{limit}.ckpt")
    assert (run.current_epoch, model.hparams["readout"]) == (settings["epochs"], readout)


@stored("cluster.ckpt")
def test_a_capped_fit_resumes_where_it_stopped(path, lightning, trainer):
    rows = pd.read_csv(shutil.copy(path.parent / "rows.csv", "."))
    encoder = resume_by_command(path, lightning, trainer)
    assert_continues(WatchSteps.latest, torch.load(path, weights_only=True))
    before = lightning_rbm.load(path.with_suffix(""))
    assert not np.allclose(encoder.transform(rows), before.transform(rows), atol=1e-3)
