"""Lightning's callbacks and tools, and what a fit leaves alone."""

import copy
import signal
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback
from lightning.pytorch import callbacks
from lightning.pytorch.tuner import Tuner
from torch.optim.swa_utils import get_ema_avg_fn

from lightning_rbm import (
    MCAE,
    PCRBM,
    ExpPCRBM,
    FitResult,
    InputError,
    MCAEClusterer,
    McrRBM,
    PCRBMClassifier,
    RBMDataModule,
    RBMModule,
    RBMTransformer,
)

SHORT = {"hidden_sizes": [8], "epochs": 3, "steps_per_epoch": 4, "seed": 0}
MODELS = {
    "MCAE": partial(MCAE, 3, readout="kmeans", **SHORT),
    "McrRBM": partial(McrRBM, 3, **SHORT),
    "PCRBM": partial(PCRBM, head_steps=5, **SHORT),
    "ExpPCRBM": partial(ExpPCRBM, **SHORT),
}
CHAINS = {name: {"persistent": True, "sampling": "all"} for name in ("McrRBM", "PCRBM")}


def assert_same_state(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["MCAE", "McrRBM", "ExpPCRBM"])
def test_early_stopping_watches_a_held_out_loss(name, trainer, shop):
    model = MODELS[name](epochs=9)
    run = trainer(callbacks=callbacks.EarlyStopping("val_loss", min_delta=1e6, patience=1))
    run.fit(model, RBMDataModule(shop, "label"))
    assert run.current_epoch == 2
    assert len(model.data.split.val) == 15
    assert not set(model.data.split.val) & set(model.data.split.train)
    assert model.encoder.predict(shop).shape == (150,)


@pytest.mark.parametrize("name", ["MCAE", "McrRBM", "ExpPCRBM"])
def test_the_held_out_loss_follows_the_weights_alone(name, trainer, shop):
    class Watch(Callback):
        def on_train_epoch_end(self, trainer, model):
            losses.append(float(trainer.callback_metrics["val_loss"]))

    losses = []
    for rate in (0, 0.02):
        model = MODELS[name](learning_rate=rate, **CHAINS.get(name, {}))
        trainer(callbacks=Watch()).fit(model, RBMDataModule(shop, "label", val_fraction=0.2))
    assert len(model.data.split.val) == 30
    assert len(set(losses[:3])) == 1
    assert len(set(losses[3:])) == 3


@pytest.mark.parametrize("name", MODELS)
def test_validation_does_not_change_the_weights(name, trainer, shop, weights):
    def trained(**options):
        model = MODELS[name](**CHAINS.get(name, {}))
        trainer(**options).fit(model, RBMDataModule(shop, "label", val_fraction=0.2))
        return weights(model)

    assert torch.equal(trained(), trained(limit_val_batches=0))


@pytest.mark.parametrize("name", ["MCAE", "McrRBM"])
def test_labels_do_not_choose_a_clusterings_validation_rows(name, fit, shop):
    labelled = fit(MODELS[name](), shop, label="label", val_fraction=0.2)
    assert_same_state(labelled, fit(MODELS[name](), shop.drop(columns="label"), val_fraction=0.2))


def test_fine_tuning_unfreezes_a_layer_on_schedule(trainer, shop, weights):
    class FirstLayerLater(callbacks.BaseFinetuning):
        def freeze_before_training(self, model):
            self.freeze(model.encoder.model.stacks[0].layers[0])

        def finetune_function(self, model, epoch, optimizer):
            first = model.encoder.model.stacks[0].layers[0]
            history.append(weights(first))
            if epoch == 1:
                self.unfreeze_and_add_param_group(first, optimizer)

        def on_train_epoch_end(self, trainer, model):
            rates.append([group["lr"] for group in trainer.optimizers[0].param_groups])

    history, rates = [], []
    run = trainer(callbacks=FirstLayerLater())
    run.fit(MODELS["MCAE"](hidden_sizes=[8, 4]), RBMDataModule(shop, "label"))
    assert torch.equal(history[0], history[1])
    assert not torch.equal(history[1], history[2])
    assert rates[1][-1] == pytest.approx(rates[1][0] / 10)


@pytest.mark.filterwarnings("ignore:SWA is currently only supported every epoch")
@pytest.mark.parametrize(
    ("method", "name"),
    [("swa", "McrRBM"), ("swa", "ExpPCRBM"), ("ema", "MCAE"), ("ema", "ExpPCRBM")],
)
def test_a_fit_ends_with_the_averaged_weights_and_their_readout(
    method, name, trainer, shop, weights, tmp_path
):
    class Watch(Callback):
        def on_train_batch_end(self, trainer, model, *_):
            history.append(weights(model))

    history, model = [], MODELS[name](epochs=4, learning_rate=0.02)
    averaging = callbacks.WeightAveraging(avg_fn=get_ema_avg_fn(0.8))
    if method == "swa":
        averaging = callbacks.StochasticWeightAveraging(0.01, swa_epoch_start=2, device=None)
    saving = callbacks.ModelCheckpoint(tmp_path)
    run = trainer(callbacks=[Watch(), averaging, saving], max_epochs=4, enable_checkpointing=True)
    run.fit(model, RBMDataModule(shop, "label"))

    if method == "swa":  # The weights at the start of each epoch from the second on.
        per_epoch = len(history) // 4
        expected = torch.stack(history[per_epoch - 1 : -1 : per_epoch]).mean(0)
    else:
        expected = history[0]
        for step in history[1:]:
            expected = 0.8 * expected + 0.2 * step
    torch.testing.assert_close(weights(model), expected)
    assert not torch.allclose(expected, history[-1], atol=1e-4)

    twin = MODELS[name](epochs=1, learning_rate=0)
    twin.prepare_to_fit(data := RBMDataModule(shop, "label"))
    twin.encoder.model.load_state_dict(model.encoder.model.state_dict())
    trainer().fit(twin, data)
    assert_same_state(model.encoder, twin.encoder)
    assert_same_state(model.result.encoder, twin.encoder)
    if method == "ema":
        restored = type(model).load_from_checkpoint(saving.best_model_path)
        assert_same_state(restored.encoder, twin.encoder)


def test_stochastic_averaging_past_the_last_epoch_is_refused(trainer, shop):
    run = trainer(callbacks=callbacks.StochasticWeightAveraging(0.01), max_epochs=10)
    with pytest.raises(InputError, match="max_epochs=3"):
        run.fit(MODELS["MCAE"](), RBMDataModule(shop, "label"))


@pytest.mark.filterwarnings("ignore:SWA is currently only supported every epoch")
def test_stochastic_averaging_without_an_epoch_limit(trainer, fit, shop, weights):
    averaging = callbacks.StochasticWeightAveraging(0.01, swa_epoch_start=2, device=None)
    model = MODELS["MCAE"]()
    trainer(callbacks=averaging, max_epochs=-1).fit(model, RBMDataModule(shop, "label"))
    assert averaging.n_averaged == 2
    assert torch.equal(weights(model), weights(averaging._average_model))


@pytest.mark.parametrize("name", ["MCAE", "ExpPCRBM", "PCRBM"])
def test_pruned_weights_stay_zero(name, trainer, shop):
    pruning = callbacks.ModelPruning("l1_unstructured", parameter_names=["weight"], amount=0.2)
    trainer(callbacks=pruning).fit(
        model := MODELS[name](hidden_sizes=[8, 4]), RBMDataModule(shop, "label")
    )
    for encoder in (model.encoder, model.result.encoder):
        assert (encoder.model.stacks[0].layers[0].weight == 0).float().mean() > 0.4


@pytest.mark.parametrize(
    ("tool", "name"),
    [("tuner", "MCAE"), ("tuner", "PCRBM"), ("callback", "McrRBM"), ("callback", "ExpPCRBM")],
)
def test_the_learning_rate_finder_sets_the_rate_and_nothing_else(
    tool, name, trainer, fit, shop, tmp_path
):
    model, data = MODELS[name](**CHAINS.get(name, {})), RBMDataModule(shop, "label")
    search = {"min_lr": 1e-4, "max_lr": 0.1, "early_stop_threshold": None}
    if tool == "tuner":
        run = trainer(default_root_dir=tmp_path)
        found = Tuner(run).lr_find(model, datamodule=data, num_training=20, **search)
        assert model.result is None
        run.fit(model, data)
    else:
        finder = callbacks.LearningRateFinder(num_training_steps=20, **search)
        (run := trainer(default_root_dir=tmp_path, callbacks=finder)).fit(model, data)
        found = finder.optimal_lr
    assert len(found.results["loss"]) == 20
    assert found.results["lr"][-1] > 100 * found.results["lr"][0]
    assert model.learning_rate == found.suggestion()
    assert run.current_epoch == 3
    direct = MODELS[name](**CHAINS.get(name, {}), learning_rate=found.suggestion())
    assert_same_state(model, fit(direct, shop, label="label"))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"callbacks": callbacks.BatchSizeFinder()}, "`batch_size`"),
        ({"overfit_batches": 1}, "`overfit_batches`"),
    ],
)
def test_what_would_break_up_the_blocks_is_refused(shop, trainer, options, named):
    with pytest.raises(InputError, match=named):
        trainer(**options).fit(MCAE(3), RBMDataModule(shop, "label"))


@pytest.mark.parametrize("max_epochs", [-1, 50])
def test_the_trainers_attributes_are_left_alone(trainer, shop, max_epochs):
    class Watch(Callback):
        def on_train_epoch_end(self, trainer, model):
            seen.append((trainer.max_epochs, trainer.limit_val_batches))

    seen = []
    run = trainer(max_epochs=max_epochs, limit_val_batches=7, callbacks=Watch())
    run.fit(MODELS["MCAE"](), RBMDataModule(shop, "label"))
    assert [*seen, (run.max_epochs, run.limit_val_batches)] == [(max_epochs, 7)] * 4


def test_one_trainer_fits_two_models(trainer, fit, shop):
    run, second = trainer(), MODELS["MCAE"]()
    run.fit(MODELS["McrRBM"](), RBMDataModule(shop, "label"))
    run.fit(second, RBMDataModule(shop, "label"))
    assert run.current_epoch == 6
    assert second.result is not None


@pytest.mark.parametrize("later", ["another model", "the same model"])
def test_a_later_fit_does_not_change_a_result(later, trainer, shop):
    model, data = MODELS["MCAE"](), RBMDataModule(shop, "label")
    trainer().fit(model, data)
    result = model.result
    assert isinstance(result, FitResult)
    encoded, scores = result.encoder.encode(shop), dict(result.scores)
    profiles = result.profiles.copy()

    trainer().fit(model if later == "the same model" else MODELS["McrRBM"](), data)
    pd.testing.assert_frame_equal(result.encoder.encode(shop), encoded, check_exact=True)
    pd.testing.assert_frame_equal(result.profiles, profiles)
    assert result.scores == scores
    if later == "the same model":
        assert not model.result.encoder.encode(shop).equals(encoded)
    else:
        pd.testing.assert_frame_equal(model.profiles(), profiles)
        assert model.score("test") == scores


def test_finalize_gives_a_result_and_leaves_the_model_alone(trainer, fit, shop):
    class Peek(Callback):
        def on_train_epoch_end(self, trainer, model):
            results.append(model.finalize())
            assert model.encoder.readout is model.result is None

    results, model = [], MODELS["MCAE"]()
    trainer(callbacks=Peek()).fit(model, RBMDataModule(shop, "label"))
    assert_same_state(model, fit(MODELS["MCAE"](), shop, label="label"))
    first, _, last = (result.encoder.transform(shop) for result in results)
    assert not np.allclose(first, last)
    np.testing.assert_array_equal(last, model.encoder.transform(shop))
    assert results[-1].scores == model.scores


@pytest.mark.parametrize(("name", "precision"), [("MCAE", "64-true"), ("ExpPCRBM", "32-true")])
def test_saving_a_checkpoint_changes_nothing(name, precision, trainer, shop, tmp_path):
    class SaveOften(Callback):
        def on_train_batch_end(self, trainer, model, *_):
            before = copy.deepcopy(model.state_dict())
            trainer.save_checkpoint(tmp_path / "step.ckpt")
            torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
            assert model.encoder.readout is model.result is None

    def trained(*callbacks):
        run = trainer(precision=precision, callbacks=list(callbacks))
        run.fit(model := MODELS[name](), RBMDataModule(shop, "label"))
        return model

    model = trained(SaveOften())
    assert_same_state(model, trained())
    restored = type(model).load_from_checkpoint(tmp_path / "step.ckpt")
    pd.testing.assert_frame_equal(restored.encoder.encode(shop), model.encoder.encode(shop))


@pytest.mark.parametrize("estimator", [MCAEClusterer, PCRBMClassifier, RBMTransformer])
def test_ctrl_c_while_an_estimator_reads_keeps_the_handler(estimator, shop, monkeypatch):
    def handler(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(
        "lightning_rbm.data.module.read_source", lambda *_: signal.raise_signal(signal.SIGINT)
    )
    before = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            estimator().fit(shop[["spend", "visits"]], shop["label"])
        assert signal.getsignal(signal.SIGINT) is handler
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_fast_dev_run(trainer, shop):
    (run := trainer(fast_dev_run=2)).fit(
        RBMModule(), RBMDataModule(shop, "label", val_fraction=0.1)
    )
    assert run.global_step == 2
    assert "val_loss" in run.callback_metrics
