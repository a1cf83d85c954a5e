"""Optimisers, schedulers, clipping and frozen layers."""

import math
from functools import partial

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from torch.optim import SGD, RMSprop, lr_scheduler

from lightning_rbm import MCAE, ExpPCRBM, InputError, RBMDataModule, RBMModule

# With the 150 rows of the shop, an epoch has two steps.
SHORT = {"hidden_sizes": [8], "epochs": 3, "seed": 0}
QUICK = {"readout": "kmeans"}


class Steps(Callback):
    """The learning rate and the gradient that each optimiser step used."""

    def __init__(self):
        self.rates, self.gradients = [], []

    def on_train_batch_start(self, trainer, *_):
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_batch_end(self, trainer, model, *_):
        gradients = [p.grad.flatten() for p in model.parameters() if p.grad is not None]
        self.gradients.append(torch.cat(gradients))


@pytest.fixture
def steps(trainer, shop):
    def steps(model, **options):
        trainer(callbacks=(seen := Steps()), **options).fit(model, RBMDataModule(shop, "label"))
        return seen

    return steps


def test_an_overridden_optimiser_keeps_its_learning_rate(steps, shop, weights):
    class Slow(MCAE):
        def configure_optimizers(self):
            return RMSprop(self.parameters(), lr=1e-4)

    (model := Slow(3, steps_per_epoch=2, **SHORT, **QUICK)).prepare_to_fit(
        RBMDataModule(shop, "label")
    )
    before = weights(model)
    assert steps(model).rates == [1e-4] * 6
    # A step of RMSprop is at most ten times its learning rate.
    assert 1e-4 < (weights(model) - before).abs().max() < 6e-3


@pytest.mark.parametrize(
    ("config", "halvings"),
    [
        ({}, [0, 0, 1, 1, 2, 2]),
        ({"interval": "step"}, [0, 1, 2, 3, 4, 5]),
        ({"interval": "epoch", "frequency": 2}, [0, 0, 0, 0, 1, 1]),
    ],
)
def test_an_overridden_scheduler_advances_by_its_interval(steps, config, halvings):
    class Halving(RBMModule):
        def configure_optimizers(self):
            optimizer = RMSprop(self.parameters(), lr=0.01)
            scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **config}}

    assert steps(Halving(**SHORT)).rates == pytest.approx([0.01 / 2**n for n in halvings])


@pytest.mark.parametrize("layers", [1, 2])
def test_the_cosine_schedule_falls_towards_zero_for_each_layer(steps, layers):
    model = MCAE(3, blocks="none", layerwise=True, **SHORT | QUICK | {"hidden_sizes": [8] * layers})
    expected = [0.005 * (1 + math.cos(math.pi * step / 6)) for step in range(6)]
    assert steps(model).rates == pytest.approx(expected * layers)


@pytest.mark.parametrize(
    ("spec", "alpha"),
    [
        ("RMSprop", 0.99),
        ("torch.optim.RMSprop", 0.99),
        (RMSprop, 0.99),
        ({"class_path": "torch.optim.RMSprop", "init_args": {"alpha": 0.5}}, 0.5),
        (partial(RMSprop, alpha=0.5), 0.5),
    ],
    ids=["name", "path", "class", "mapping", "partial"],
)
def test_any_torch_optimiser_is_an_argument(spec, alpha, trainer, shop, tmp_path):
    saving = ModelCheckpoint(tmp_path)
    run = trainer(callbacks=saving, enable_checkpointing=True)
    run.fit(RBMModule(optimizer=spec, learning_rate=0.004, **SHORT), RBMDataModule(shop, "label"))
    restored = RBMModule.load_from_checkpoint(saving.best_model_path, weights_only=True)
    (again := trainer()).fit(restored, RBMDataModule(shop, "label"))
    for (optimizer,) in (run.optimizers, again.optimizers):
        assert type(optimizer) is RMSprop
        assert (optimizer.defaults["lr"], optimizer.defaults["alpha"]) == (0.004, alpha)


def test_a_learning_rate_among_the_optimisers_arguments_is_used(steps):
    model = RBMModule(optimizer=partial(SGD, lr=0.3), schedule="constant", **SHORT)
    assert steps(model).rates == [0.3] * 6


HALVING = {"class_path": "torch.optim.lr_scheduler.ExponentialLR", "init_args": {"gamma": 0.5}}


@pytest.mark.parametrize(
    ("spec", "divisors"),
    [
        ("ConstantLR", [3] * 6),
        (lr_scheduler.ConstantLR, [3] * 6),
        (HALVING, [1, 1, 2, 2, 4, 4]),
        (HALVING | {"interval": "step"}, [1, 2, 4, 8, 16, 32]),
        (partial(lr_scheduler.StepLR, step_size=2), [1, 1, 1, 1, 10, 10]),
        (partial(lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.999), [1] * 4 + [10] * 2),
    ],
    ids=["name", "class", "mapping", "step", "partial", "plateau"],
)
def test_any_torch_scheduler_is_an_argument(steps, spec, divisors):
    rates = steps(RBMModule(schedule=spec, **SHORT)).rates
    assert rates == pytest.approx([0.02 / divisor for divisor in divisors])


def test_an_optimiser_that_evaluates_the_loss_many_times(fit, shop):
    class Quadratic(RBMModule):
        def loss_terms(self, batch):
            return {"distance": sum((p - 1).square().sum() for p in self.parameters())}

    model = Quadratic(optimizer="LBFGS", learning_rate=1, **SHORT | {"epochs": 1})
    for parameter in fit(model, shop, label="label").parameters():
        torch.testing.assert_close(parameter, torch.ones_like(parameter), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "RMSProp"}, "Did you mean 'RMSprop'"),
        ({"optimizer": "torch.nn.Linear"}, "no Optimizer"),
        ({"optimizer": {"class_path": "SGD", "init_args": {"speed": 1}}}, "`optimizer`.*'speed'"),
        ({"optimizer": "RMSprop", "momentum": 0.5}, "`momentum`"),
        ({"schedule": "StepLR"}, "`schedule`.*'step_size'"),
        ({"schedule": HALVING | {"interval": "batch"}}, "interval"),
        ({"gradient_clip_val": -1}, "gradient_clip_val"),
        ({"gradient_clip_algorithm": "size"}, "gradient_clip_algorithm"),
    ],
)
def test_a_wrong_optimiser_or_schedule_is_named(fit, shop, options, message):
    with pytest.raises(InputError, match=message):
        fit(RBMModule(**SHORT | options), shop, label="label")


@pytest.mark.parametrize(("algorithm", "order"), [("norm", 2), ("value", math.inf)])
def test_gradients_are_clipped(steps, algorithm, order):
    def sizes(**options):
        return torch.stack(steps(RBMModule(**SHORT, **options)).gradients).norm(order, dim=1)

    assert sizes().min() > 2e-4
    clipped = sizes(gradient_clip_val=1e-4, gradient_clip_algorithm=algorithm)
    assert clipped.tolist() == pytest.approx([1e-4] * 6, rel=0.01)


@pytest.mark.parametrize(
    "options",
    [{"weight_decay": 0.1}, {"optimizer": "sgd"}, {"weight_decay": 0.1, "gradient_clip_val": 1.0}],
    ids=["adam", "sgd", "clipped"],
)
def test_a_gradient_scaler_changes_the_weights_by_rounding_alone(trainer, shop, movement, options):
    def trained(scale):
        scaler = torch.amp.GradScaler("cpu", init_scale=scale)
        model = MCAE(3, epochs=1, steps_per_epoch=5, seed=0, **QUICK, **options)
        run = trainer(plugins=MixedPrecision("16-mixed", "cpu", scaler))
        run.fit(model, RBMDataModule(shop, "label"))
        assert model.scores["nmi"] > 0.8
        assert movement(model) > 0.001
        return list(model.parameters())

    torch.testing.assert_close(trained(1024), trained(64), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("make", "frozen"),
    [
        (partial(MCAE, 3, **QUICK), 0),
        (partial(MCAE, 3, layerwise=True, **QUICK), 0),
        (partial(MCAE, 3, layerwise=True, **QUICK), 1),
        (partial(ExpPCRBM, heads="views"), 1),
        (ExpPCRBM, 1),
        (RBMModule, 0),
    ],
)
def test_a_frozen_layer_stays_as_it_is(make, frozen, trainer, shop, weights):
    steps = {} if make is RBMModule else {"steps_per_epoch": 3}
    model = make(hidden_sizes=[8, 4], epochs=1, **steps, weight_decay=0.1, seed=0)
    model.prepare_to_fit(data := RBMDataModule(shop, "label"))
    layers = model.encoder.model.stacks[0].layers
    layers[frozen].requires_grad_(False)
    before = [weights(layer) for layer in layers]
    trainer().fit(model, data)
    after = [weights(layer) for layer in model.encoder.model.stacks[0].layers]
    assert list(map(torch.equal, before, after)) == [frozen == 0, frozen == 1]


def test_one_cycle_spans_the_fit_by_default(trainer, shop):
    model = RBMModule(schedule=partial(lr_scheduler.OneCycleLR, max_lr=0.1), **SHORT)
    (run := trainer()).fit(model, RBMDataModule(shop, "label"))
    assert run.lr_scheduler_configs[0].scheduler.total_steps == run.global_step == 6


def test_an_optimizer_instance_is_refused():
    with pytest.raises(InputError, match="not an instance"):
        RBMModule(optimizer=SGD([torch.zeros(1)]))
