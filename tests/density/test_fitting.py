import numpy as np
import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint

from lightning_rbm import MCAE, DensityRBM, ExpPCRBM, RBMDataModule, RegressionRBM


class HeldOutScores(Callback):
    def __init__(self):
        self.scores = []

    def on_train_epoch_end(self, trainer, model):
        self.scores.append(float(trainer.callback_metrics["held_out_log_likelihood"]))


def test_a_fit_that_overfits_stops_and_keeps_its_best_weights(trainer):
    rows, others = np.random.default_rng(0).normal(size=(2, 60, 30))
    model, watch = (
        DensityRBM(epochs=50, steps_per_epoch=10, schedule="constant", seed=0),
        HeldOutScores(),
    )
    trainer(callbacks=watch).fit(model, RBMDataModule(rows))
    assert 5 < len(watch.scores) < 20
    assert watch.scores[-1] < max(watch.scores)
    best = model.encoder.log_likelihood(others).mean()
    model.encoder.density = model.rbm
    assert best > model.encoder.log_likelihood(others).mean()


def test_the_likelihood_is_a_normalised_density(fit):
    rng = np.random.default_rng(0)
    rows = np.exp(rng.normal(size=(300, 1))) + 5 * (rng.random((300, 1)) < 0.3)
    encoder = fit(DensityRBM(epochs=1, seed=0), rows).encoder
    grid = np.linspace(-50, 200, 20_000)[:, None]
    scaled = encoder.joined(encoder.cells(grid), clip=False)[0][:, 0].numpy()
    mass = np.exp(encoder.log_likelihood(grid))[1:] @ np.diff(scaled)
    assert mass == pytest.approx(1, abs=0.01)


@pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")
@pytest.mark.parametrize(("model", "label"), [(DensityRBM, None), (RegressionRBM, "rate")])
def test_a_resumed_fit_ends_where_an_unbroken_one_does(model, label, trainer, loans, tmp_path):
    def run(ckpt_path=None, **options):
        module = model(epochs=4, steps_per_epoch=2, members=2, components=2, seed=0)
        trainer(**options).fit(module, RBMDataModule(loans[:200], label), ckpt_path=ckpt_path)
        return module.encoder

    saving = ModelCheckpoint(tmp_path, filename="{epoch}", save_top_k=-1)
    unbroken = run(enable_checkpointing=True, callbacks=saving)
    for encoder in (
        run(tmp_path / "epoch=1.ckpt"),
        model.load_from_checkpoint(tmp_path / "epoch=3.ckpt").encoder,
    ):
        torch.testing.assert_close(encoder.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_a_label_never_reaches_an_unsupervised_density(fit, shop):
    models = [
        DensityRBM(epochs=1, steps_per_epoch=2, members=2, components=2, seed=0) for _ in range(2)
    ]
    fit(models[0], shop, label="label")
    fit(models[1], shop, ignore="label")
    torch.testing.assert_close(*(model.encoder.state_dict() for model in models), atol=0, rtol=0)


def test_test_rows_never_steer_a_regression(fit, loans):
    def run(rows):
        return fit(
            RegressionRBM(epochs=1, steps_per_epoch=5, members=2, components=2, seed=0),
            rows,
            label="rate",
        )

    first, changed = run(loans[:200]), loans[:200].copy()
    changed.loc[first.data.split.test, ["rate", "income"]] += 100
    second = run(changed)
    torch.testing.assert_close(first.encoder.state_dict(), second.encoder.state_dict())
    assert second.scores["rmse"] > 90 > first.scores["rmse"]


def test_the_density_can_be_left_out_and_changes_no_cluster(fit, shop):
    with_it, without = (
        fit(
            MCAE(3, epochs=1, steps_per_epoch=2, density_epochs=epochs, seed=0), shop, label="label"
        ).encoder
        for epochs in (None, 0)
    )
    assert with_it.density is not None
    assert without.density is None
    assert with_it.encode(shop).equals(without.encode(shop))


def test_the_class_unit_learns_the_label(fit, loans, new_loans):
    model = ExpPCRBM(epochs=1, steps_per_epoch=1, head_steps=1, density_epochs=4, seed=0)
    encoder = fit(model, loans[["age", "term"]][:500], label=loans["rate"][:500] > 6).encoder
    encoder.density.label_share.fill_(1)
    assert (encoder.predict(new_loans) == (new_loans["rate"] > 6)).mean() > 0.93


@pytest.fixture
def long_rows(monkeypatch):
    monkeypatch.setattr("lightning_rbm.density.model._COMPONENT_GROWTH", ((100, 500), (1, 2)))
    return np.random.default_rng(0).normal(size=(500, 2))


@pytest.mark.parametrize(
    ("model", "members", "components"),
    [
        (DensityRBM(epochs=1, steps_per_epoch=1), 2, 20),
        (DensityRBM(epochs=1, steps_per_epoch=1, components=10), 4, 10),
        (MCAE(2, epochs=1, steps_per_epoch=2, readout="kmeans"), 2, 20),
    ],
)
def test_a_very_long_table_gets_more_components_unless_their_number_is_given(
    fit, long_rows, model, members, components
):
    shape = fit(model, long_rows).encoder.density.shape
    assert (shape.members, shape.components) == (members, components)
