import copy
import io
import json
import shutil
import warnings
from contextlib import redirect_stderr
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import record
import torch
from lightning import Callback
from record import TABLES
from recordings import assert_as_recorded, printed_frame, recording_of, stored
from sklearn.metrics import adjusted_rand_score

import lightning_rbm
from lightning_rbm import MCAE, DataWarning, InputError, RBMDataModule
from lightning_rbm.nn.constants import with_prefix

pytestmark = pytest.mark.filterwarnings(
    "ignore:(Left out, being in no view|Column .* has categories that the model has not learnt"
    "|Resuming with the checkpoint's):lightning_rbm.DataWarning"
)


@pytest.fixture(autouse=True)
def tables(store):
    for name in ("rows.csv", "shop.csv"):
        shutil.copy(TABLES / name, ".")


WATCHING = f"--trainer.callbacks+={__name__}.WatchSteps"
RESTARTS = "from an earlier release, whose model has been replaced"


def fit_again(*options):
    """Run a resume that must say that it starts again."""
    with warnings.catch_warnings(), redirect_stderr(io.StringIO()) as printed:
        warnings.filterwarnings("always", f".*{RESTARTS}")
        record.command("fit", *options, "--registry.name=m")
    assert printed.getvalue().count(RESTARTS) == 1
    return lightning_rbm.load("models:/m/1")


def shop_data(**options):
    return RBMDataModule("shop.csv", "label", record.SHOP_VIEWS, id="customer", **options)


@stored("cluster.ckpt")
def test_a_clustering_checkpoint_predicts_what_it_did(path, lightning):
    predicted = printed_frame(lightning("predict", "--ckpt_path", path))
    expected = pd.read_csv(path.with_suffix(".csv")).filter(regex="prediction|code_")
    pd.testing.assert_frame_equal(predicted, expected, check_dtype=False, atol=1e-4)


@stored("regress-last.ckpt")
def test_a_regressions_checkpoint_predicts_and_scores_what_it_did(path, lightning):
    predicted = printed_frame(lightning("predict", "--ckpt_path", path))
    assert_as_recorded(predicted, path.with_suffix(".csv"))
    rows = pd.read_csv("shop.csv")[:60]
    rows.to_csv("some.csv", index=False)
    error = (predicted["prediction"][:60] - rows.spend).pow(2).mean() ** 0.5
    for command in ("test", "validate"):
        scores = record.scores_in(lightning(command, "--ckpt_path", path, "--data.path=some.csv"))
        assert scores["rmse"] == pytest.approx(error, abs=1e-3)


@stored("regress-midway.ckpt")
def test_an_unfinished_regression_starts_again_as_a_machine(path):
    rows, encoder = pd.read_csv("shop.csv"), fit_again("--ckpt_path", path)
    assert (encoder.model.kind, encoder.model.machine.members) == ("machine", 2)
    before = pd.read_csv(path.with_name("regress-last.csv"))["prediction"]
    assert (encoder.predict(rows) - rows.spend).std() < 1.5 * (before - rows.spend).std()


@stored("regress-last.ckpt")
def test_resuming_a_finished_regression_registers_the_model_that_it_has(path, lightning):
    lightning("fit", "--ckpt_path", path)
    encoded = lightning_rbm.load("models:/m/1").encode(pd.read_csv("shop.csv"))
    assert_as_recorded(encoded, path.with_suffix(".csv"))


@stored("run/last.ckpt")
def test_resuming_a_finished_classifier_gives_the_model_that_it_has(path, lightning, trainer):
    lightning("fit", "--ckpt_path", path, "--run.pictures=true")
    model = lightning_rbm.ExpPCRBM(hidden_sizes=[4, 3], epochs=2)
    trainer().fit(model, shop_data(test_fraction=0.3), ckpt_path=path)
    for encoder in (lightning_rbm.load("models:/m/1"), model.encoder):
        encoded = encoder.encode(pd.read_csv(TABLES / "new_shop.csv"))
        assert_as_recorded(encoded, path.parent / "predict.csv")


@stored("run/last.ckpt")
def test_a_classifiers_checkpoint_predicts_and_scores_what_it_did(path, lightning):
    rows, expected = TABLES / "new_shop.csv", path.parent / "predict.csv"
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
    rows, expected = pd.read_csv("shop.csv"), recording_of(path)["codes"]
    np.testing.assert_allclose(encoder.transform(rows[: len(expected)]), expected, atol=1e-4)


class WatchSteps(Callback):
    """Notes each step's epoch and learning rate, and the state that the first step starts from."""

    # The command line makes the instance, so the test finds it here.
    latest: ClassVar["WatchSteps"]

    def __init__(self):
        WatchSteps.latest = self
        self.epochs, self.rates, self.first_step = [], [], None

    def on_train_batch_start(self, trainer, model, *_):
        if self.first_step is not None:
            return
        (optimizer,) = trainer.optimizers
        self.first_step, self.stacks = trainer.global_step, copy.deepcopy(model.encoder.views)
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


def assert_restarts(watched, checkpoint):
    """Each member began with the checkpoint's stacks, and trained for all epochs."""
    for view, stack in enumerate(watched.stacks.values()):
        for depth, layer in enumerate(stack.layers):
            own = with_prefix(checkpoint["state_dict"], f"encoder.stacks.{view}.{depth}.")
            assert (layer.weight[:, : len(own["weight"])] == own["weight"]).all()
            assert (layer.hidden_bias == own["hidden_bias"]).all()
    first, epochs = checkpoint["epoch"] + 1, checkpoint["hyper_parameters"]["epochs"]
    assert sorted(set(watched.epochs)) == list(range(first, first + epochs))
    assert watched.rates[-1] < 0.01 * watched.rates[0]


def program_of(path):
    """The model of the program that began the fit, without the arguments that are gone."""
    settings = torch.load(path, weights_only=True)["hyper_parameters"]
    gone = "density_epochs", "density_weight", "heads", "head_steps"
    return partial(
        record.model_class(path.stem), **{n: settings[n] for n in settings.keys() - gone}
    )


def resume_by_command(path, lightning, trainer):
    lightning("fit", "--ckpt_path", path, WATCHING)
    return lightning_rbm.load("models:/m/1")


def resume_in_python(path, lightning, trainer):
    model = program_of(path)()
    trainer(callbacks=[WatchSteps()], max_epochs=-1).fit(model, shop_data(), ckpt_path=path)
    return model.encoder


@stored("midway-*.ckpt", only=lambda path: "layerwise" not in path.name)
def test_an_unfinished_default_fit_starts_again_from_its_stacks(path, lightning, trainer):
    if path.parent.name == "release_0.1":
        with pytest.warns(DataWarning, match=RESTARTS):
            encoder = resume_in_python(path, lightning, trainer)
    else:
        encoder = fit_again("--ckpt_path", path, WATCHING)
    assert_restarts(WatchSteps.latest, torch.load(path, weights_only=True))
    rows, before = pd.read_csv("shop.csv"), record.model_class(path.stem).load_from_checkpoint(path)
    assert (encoder.model.kind, encoder.schema) == ("machine", before.encoder.schema)
    assert adjusted_rand_score(rows.label, encoder.predict(rows)) > 0.9


@stored("midway-layerwise.ckpt")
def test_an_unfinished_fit_of_plain_rbms_resumes_where_it_stopped(path, lightning, trainer):
    resume = resume_in_python if path.parent.name == "release_0.1" else resume_by_command
    rows, expected = pd.read_csv("shop.csv"), recording_of(path)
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


@stored(
    "midway-cl*.ckpt", only=lambda path: ("0.1" in path.parent.name) == ("cluster" in path.name)
)
def test_a_restarted_fit_that_is_stopped_again_ends_as_an_unbroken_one(path, trainer, tmp_path):
    program = program_of(path)
    # Left to its default, which release 0.1 had otherwise.
    readout = program.keywords.pop("readout", None)
    unbroken, resumed, capped = program(), program(), trainer(max_epochs=3)
    with pytest.warns(DataWarning, match=RESTARTS):
        trainer().fit(unbroken, shop_data(), ckpt_path=path)
    with pytest.warns(DataWarning, match=RESTARTS):
        capped.fit(program(), shop_data(), ckpt_path=path)
    capped.save_checkpoint(tmp_path / "again.ckpt")
    trainer().fit(resumed, shop_data(), ckpt_path=tmp_path / "again.ckpt")
    assert (resumed.global_step, resumed.hparams.get("readout")) == (unbroken.global_step, readout)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


@stored("midway-cluster.ckpt")
def test_a_resume_refuses_a_setting_that_the_program_changes(path, trainer):
    with pytest.raises(InputError, match=r"`model.readout` was \w+ and is now kmeans"):
        trainer().fit(program_of(path)(readout="kmeans"), shop_data(), ckpt_path=path)


@stored("midway-cluster.ckpt")
def test_a_resume_keeps_the_schema_of_an_earlier_release_and_says_so(path):
    checkpoint = torch.load(path, weights_only=True)
    model = program_of(path)()
    with pytest.warns(DataWarning, match="Resuming with the checkpoint's views"):
        model.prepare_to_resume(shop_data(scaling="standard"), checkpoint)
    assert model.encoder.schema == MCAE.load_from_checkpoint(path).encoder.schema


@stored("cluster.ckpt")
@pytest.mark.filterwarnings("ignore:The table shows no cluster structure")
def test_a_capped_fit_starts_again_from_its_stacks(path):
    rows = pd.read_csv("rows.csv")
    encoder = fit_again("--ckpt_path", path, WATCHING)
    assert_restarts(WatchSteps.latest, torch.load(path, weights_only=True))
    before = lightning_rbm.load(path.with_suffix(""))
    assert not np.allclose(encoder.transform(rows), before.transform(rows), atol=1e-3)
