import json
import shutil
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

pytestmark = pytest.mark.filterwarnings(
    "ignore:(Left out, being in no view|Column .* has categories that the model has not learnt"
    "|Resuming with the checkpoint's):lightning_rbm.DataWarning"
)


@pytest.fixture(autouse=True)
def tables(store):
    for name in ("rows.csv", "shop.csv"):
        shutil.copy(TABLES / name, ".")


def shop_data(**options):
    return RBMDataModule("shop.csv", "label", record.SHOP_VIEWS, id="customer", **options)


@stored("cluster.ckpt")
def test_a_clustering_checkpoint_predicts_what_it_did(path, lightning):
    predicted = printed_frame(lightning("predict", "--ckpt_path", path))
    expected = pd.read_csv(path.with_suffix(".csv")).filter(regex="prediction|code_")
    pd.testing.assert_frame_equal(predicted, expected, check_dtype=False, atol=1e-4)


@stored("regress-last.ckpt")
def test_a_regressions_checkpoint_predicts_what_it_did(path, lightning):
    predicted = printed_frame(lightning("predict", "--ckpt_path", path))
    assert_as_recorded(predicted, path.with_suffix(".csv"))


@stored("regress-midway.ckpt")
def test_an_unfinished_regression_ends_where_its_release_did(path, lightning):
    lightning("fit", "--ckpt_path", path, "--run.pictures=false")
    expected = pd.read_csv(path.with_name("regress-last.csv"))["prediction"]
    predicted = lightning_rbm.load("models:/m/1").predict(pd.read_csv("shop.csv"))
    np.testing.assert_allclose(predicted, expected, atol=0.01 * expected.std())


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
    trainer(callbacks=[WatchSteps()], max_epochs=-1).fit(model, shop_data(), ckpt_path=path)
    return model.encoder


@stored("midway-*.ckpt")
def test_an_unfinished_fit_resumes_where_it_stopped(path, lightning, trainer):
    resume = resume_by_command if path.stem == "midway-classify" else resume_in_python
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


@stored("midway-cluster.ckpt")
def test_the_program_that_began_a_fit_resumes_it_in_several_steps(path, trainer, tmp_path):
    checkpoint = torch.load(path, weights_only=True)
    settings = checkpoint["hyper_parameters"]
    readout = settings.pop("readout")
    for limit in (checkpoint["epoch"] + 2, -1):
        model, run = MCAE(**settings), trainer(max_epochs=limit)
        run.fit(model, shop_data(), ckpt_path=path)
        run.save_checkpoint(path := tmp_path / f"until_{limit}.ckpt")
    assert (run.current_epoch, model.hparams["readout"]) == (settings["epochs"], readout)
    assert (model.encoder.density is None) == (readout == "graph")  # Release 0.1 had none.


@stored("midway-cluster.ckpt")
def test_a_resume_refuses_a_setting_that_the_program_changes(path, trainer):
    settings = torch.load(path, weights_only=True)["hyper_parameters"] | {"readout": "kmeans"}
    with pytest.raises(InputError, match=r"`model.readout` was \w+ and is now kmeans"):
        trainer().fit(MCAE(**settings), shop_data(), ckpt_path=path)


@stored("midway-cluster.ckpt")
def test_a_resume_keeps_the_schema_of_an_earlier_release_and_says_so(path):
    checkpoint = torch.load(path, weights_only=True)
    model = MCAE(**checkpoint["hyper_parameters"])
    with pytest.warns(DataWarning, match="Resuming with the checkpoint's views"):
        model.prepare_to_resume(shop_data(scaling="standard"), checkpoint)
    assert model.encoder.schema == MCAE.load_from_checkpoint(path).encoder.schema


@stored("cluster.ckpt")
@pytest.mark.filterwarnings("ignore:The table shows no cluster structure")
def test_a_capped_fit_resumes_where_it_stopped(path, lightning, trainer):
    rows = pd.read_csv("rows.csv")
    encoder = resume_by_command(path, lightning, trainer)
    assert_continues(WatchSteps.latest, torch.load(path, weights_only=True))
    before = lightning_rbm.load(path.with_suffix(""))
    assert not np.allclose(encoder.transform(rows), before.transform(rows), atol=1e-3)
