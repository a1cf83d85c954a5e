from functools import partial

import numpy as np
import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelSummary
from lightning.pytorch.loggers import CSVLogger

from lightning_rbm import (
    MCAE,
    PCRBM,
    CollapseWarning,
    ExpPCRBM,
    InputError,
    McrGRBM,
    McrRBM,
    RBMDataModule,
    TrainingError,
)

PAPER = {"layerwise": True, "blocks": "partitions", "hidden_sizes": ["input"] * 3}
PLAIN = {"blocks": "none", "hidden_sizes": [8], "epochs": 3, "seed": 0}
SHORT = {"steps_per_epoch": 10}
clustering = partial(MCAE, 3, readout="kmeans", **SHORT)
classifier = partial(ExpPCRBM, heads="views", head_steps=5, **SHORT)


@pytest.mark.parametrize(
    ("model", "score"),
    [
        (lambda: MCAE(3, epochs=2, **SHORT, seed=0), "nmi"),
        (lambda: clustering(epochs=2, layerwise=True, persistent=True, seed=0), "nmi"),
        (lambda: clustering(epochs=3, learning_rate=1e-3, seed=0, **PAPER), "nmi"),
        (lambda: McrRBM(3, epochs=3, seed=0), "nmi"),
        (lambda: McrGRBM(3, epochs=3, cd_steps=2, optimizer="sgd", centres="unit", seed=0), "nmi"),
        (lambda: PCRBM(epochs=3, seed=0), "accuracy"),
        (lambda: classifier(epochs=2, seed=0), "accuracy"),
        (lambda: ExpPCRBM(epochs=2, **SHORT, seed=0), "accuracy"),
    ],
    ids=["MCAE", "layerwise", "paper", "McrRBM", "McrGRBM", "PCRBM", "heads", "ExpPCRBM"],
)
def test_every_model_works_with_a_plain_trainer(model, score, shop, trainer, tmp_path, movement):
    model, data = model(), RBMDataModule(shop, label="label")
    stock = [
        LearningRateMonitor(),
        ModelSummary(),
        EarlyStopping("loss", patience=99),
    ]
    run = trainer(callbacks=stock, logger=CSVLogger(tmp_path), enable_progress_bar=True)
    run.fit(model, data)
    assert run.current_epoch == model.planned_epochs
    assert model.scores[score] > 0.8
    assert movement(model) > 0.001
    assert run.test(model, data)[0][score] == pytest.approx(model.scores[score])
    assert "val_reconstruction_error" in run.validate(model, data)[0]
    assert list(run.predict(model, data)[0]["prediction"]) == list(model.encoder.predict(shop))


@pytest.mark.parametrize(
    ("make", "metrics"),
    [
        (partial(clustering, epochs=4), ["hidden_cell_loss", "block_loss"]),
        (partial(clustering, epochs=1, layerwise=True, persistent=True), ["block_loss"]),
        (partial(clustering, epochs=5, **PAPER), ["block_penalty"]),
        (partial(McrRBM, 3, epochs=10), ["block_penalty"]),
        (partial(McrGRBM, 3, epochs=20, eta=1, optimizer="sgd"), ["reconstruction_error"]),
        (partial(PCRBM, epochs=10, consistency=100), ["inconsistency"]),
        (partial(PCRBM, epochs=20, consistency=0, sampling="none"), ["reconstruction_error"]),
        (partial(classifier, epochs=2), ["reconstruction_error", "block_loss", "view_block_loss"]),
        (partial(ExpPCRBM, epochs=4, **SHORT), ["hidden_cell_loss", "label_loss"]),
    ],
    ids=[
        "MCAE",
        "layerwise",
        "paper",
        "McrRBM",
        "sgd",
        "PCRBM",
        "no penalty",
        "heads",
        "ExpPCRBM",
    ],
)
def test_training_moves_every_layer_and_lowers_the_loss(make, metrics, shop, shop_views, trainer):
    def fitted(learning_rate):
        model, run = make(learning_rate=learning_rate, seed=0), trainer()
        run.fit(model, RBMDataModule(shop, "label", shop_views if model.supervised else None))
        return model, run.callback_metrics

    (trained, after), (untrained, before) = fitted(0.02), fitted(0)
    for (name, new), old in zip(trained.named_parameters(), untrained.parameters(), strict=True):
        assert name.endswith("bias") or not torch.equal(new, old), name
    for name in metrics:
        assert after[name] < before[name] - 0.1 * abs(before[name]), name


@pytest.mark.parametrize("options", [{}, PAPER], ids=["neighbours", "partitions"])
def test_the_label_never_reaches_a_clustering(fit, shop, options, weights):
    models = [MCAE(3, epochs=1, seed=0, **SHORT, **options) for _ in range(2)]
    fit(models[0], shop, label="label")
    fit(models[1], shop.drop(columns="label"))
    assert torch.equal(*map(weights, models))
    assert (models[0].encoder.predict(shop) == models[1].encoder.predict(shop)).all()


def test_test_rows_never_reach_a_classifier(fit, shop, shop_views):
    first = fit(
        ExpPCRBM(epochs=1, steps_per_epoch=5, hidden_sizes=[8], seed=0),
        shop,
        label="label",
        views=shop_views,
    )
    altered = shop.copy()
    altered.loc[first.data.split.test, "spend"] *= -1
    second = fit(
        ExpPCRBM(epochs=1, steps_per_epoch=5, hidden_sizes=[8], seed=0),
        altered,
        label="label",
        views=shop_views,
    )
    np.testing.assert_array_equal(
        first.encoder.predict_proba(shop), second.encoder.predict_proba(shop)
    )


@pytest.mark.parametrize(
    ("make", "precision"),
    [
        (partial(MCAE, 3), "bf16-mixed"),
        (clustering, "64-true"),
        (classifier, "bf16-mixed"),
        (ExpPCRBM, "bf16-mixed"),
        (ExpPCRBM, "64-true"),
        (PCRBM, "bf16-mixed"),
    ],
)
def test_other_precisions_give_an_ordinary_encoder(
    make, precision, trainer, shop, shop_views, movement
):
    model = make(epochs=1, steps_per_epoch=5, seed=0)
    trainer(precision=precision).fit(model, RBMDataModule(shop, "label", shop_views))
    assert model.encoder.transform(shop).dtype == np.float32
    assert model.scores.get("accuracy", model.scores.get("nmi")) > 0.9
    assert movement(model) > 0.001


def test_a_zero_penalty_is_the_plain_rbm(fit, shop, weights):
    def trained(**options):
        return weights(fit(clustering(**PLAIN | options), shop, label="label"))

    assert torch.equal(trained(blocks="partitions", eta=1), trained(eta=1))
    assert not torch.equal(trained(blocks="partitions", eta=0.5), trained(eta=0.5))


def test_without_consistency_each_view_is_a_plain_rbm(fit, shop, shop_views, weights):
    def trained(model):
        return weights(
            fit(model, shop, label="label", views=shop_views, test_fraction=0, scaling="range")
        )

    shared = PLAIN | {"eta": 1.0, "learning_rate": 0.01, "weight_decay": 0.0}
    assert torch.equal(trained(classifier(consistency=0, **shared)), trained(clustering(**shared)))


def test_consistency_draws_the_views_together(fit, shop, shop_views):
    def disagreement(consistency):
        model = classifier(consistency=consistency, **PLAIN | {"epochs": 15, "learning_rate": 0.03})
        encoder = fit(model, shop, label="label", views=shop_views).encoder
        return np.abs(encoder.transform(shop, "money") - encoder.transform(shop, "person")).mean()

    assert disagreement(100) < disagreement(0) / 3


def test_layerwise_training_moves_one_layer_at_a_time_on_fresh_blocks(shop, trainer):
    class Watch(Callback):
        moved, groups = [], []

        def on_train_batch_start(self, trainer, model, *_):
            self.before = [layer.weight.clone() for layer in model.encoder.model.stacks[0]]

        def on_train_epoch_end(self, trainer, model):
            pairs = zip(self.before, model.encoder.model.stacks[0], strict=True)
            self.moved.append([not torch.equal(old, layer.weight) for old, layer in pairs])
            self.groups.append(tuple(trainer.train_dataloader.sampler._groups.tolist()))

    trainer(callbacks=Watch()).fit(
        clustering(epochs=1, seed=0, **PAPER), RBMDataModule(shop, label="label")
    )
    assert Watch.moved == np.eye(3, dtype=bool).tolist()
    assert len(set(Watch.groups)) == 3


def test_the_seed_alone_decides_and_the_global_state_is_left_alone(fit, shop, weights):
    def trained(model):
        torch.rand(3)
        before = torch.get_rng_state(), np.random.get_state()[1].copy()
        fit(model, shop, label="label")
        assert torch.equal(before[0], torch.get_rng_state())
        assert (before[1] == np.random.get_state()[1]).all()
        return weights(model)

    first = trained(MCAE(3, epochs=1, steps_per_epoch=10, seed=0))
    assert torch.equal(first, trained(clustering(epochs=1, seed=0)))
    assert not torch.equal(first, trained(clustering(epochs=1, seed=1)))


def test_a_frames_index_is_ignored(fit, shop, weights):
    frame = shop[["spend", "visits"]].sample(frac=1, random_state=0).set_axis(range(500, 650))
    models = [fit(clustering(epochs=1, seed=0), rows) for rows in (frame, frame.to_numpy())]
    assert torch.equal(*map(weights, models))


def test_a_fit_that_stops_early_still_has_its_readout(shop, trainer):
    model = ExpPCRBM(**SHORT, seed=0)
    run = trainer(callbacks=EarlyStopping("val_reconstruction_error", min_delta=9, patience=1))
    run.fit(model, RBMDataModule(shop, label="label"))
    assert run.current_epoch == 2
    assert model.scores["accuracy"] > 0.9


def test_an_epoch_limit_that_leaves_a_layer_untrained_gives_no_readout(shop, trainer):
    model = MCAE(3, epochs=2, **PAPER)
    with pytest.warns(UserWarning, match="2 of 3 layers"):
        trainer(max_epochs=3).fit(model, RBMDataModule(shop, "label"))
    assert model.encoder.readout is None


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_a_diverging_fit_stops_with_advice(fit, shop, optimizer):
    with pytest.raises(TrainingError, match=r"diverged.*`learning_rate`"):
        fit(McrGRBM(3, learning_rate=100, optimizer=optimizer, seed=0), shop, label="label")


def test_identical_rows_give_a_warning(fit):
    with pytest.warns(CollapseWarning, match="fewer clusters were found"):
        model = fit(MCAE(3, epochs=1, **SHORT, seed=0), np.ones((300, 4)))
    assert model.scores["clusters"] == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MCAE(0), "n_clusters"),
        (lambda: MCAE(hidden_sizes=[]), "hidden_sizes"),
        (lambda: MCAE(learning_rate=float("nan")), "learning_rate"),
        (lambda: MCAE(blocks="neighbors"), "Did you mean 'neighbours'"),
        (lambda: McrRBM(hidden_sizes=[4, 4]), "one layer"),
        (lambda: PCRBM(consistency=-1), "consistency"),
    ],
)
def test_a_wrong_argument_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_push_reaches_the_loss_on_the_separate_views(fit, shop, shop_views, weights):
    models = [clustering(epochs=1, block_weight=0, push=push, seed=0) for push in (0, 1)]
    assert not torch.equal(
        *(weights(fit(model, shop, label="label", views=shop_views)) for model in models)
    )


@pytest.mark.parametrize("hook", ["on_after_backward", "on_before_optimizer_step"])
def test_a_callback_can_change_the_gradients(shop, trainer, hook, weights):
    def wipe(self, trainer, model, *_):
        model.zero_grad(set_to_none=False)

    model, data = clustering(**PLAIN), RBMDataModule(shop, "label")
    model.prepare_to_fit(data)
    before = weights(model)
    trainer(callbacks=type("Wipe", (Callback,), {hook: wipe})()).fit(model, data)
    assert torch.equal(weights(model), before)
