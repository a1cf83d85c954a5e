from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from lightning_rbm import DensityRBM, ExpPCRBM, RBMDataModule, RegressionRBM


@pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")
@pytest.mark.parametrize(("model", "label"), [(DensityRBM, None), (RegressionRBM, "rate")])
def test_a_resumed_fit_ends_where_an_unbroken_one_does(model, label, trainer, loans, tmp_path):
    def run(ckpt_path=None, **options):
        module = model(epochs=4, steps_per_epoch=2, seed=0)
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
    models = [DensityRBM(epochs=1, steps_per_epoch=2, seed=0) for _ in range(2)]
    fit(models[0], shop, label="label")
    fit(models[1], shop, ignore="label")
    torch.testing.assert_close(*(model.encoder.state_dict() for model in models), atol=0, rtol=0)


def test_test_rows_never_steer_a_regression(fit, loans):
    def run(rows):
        return fit(
            RegressionRBM(epochs=1, steps_per_epoch=5, seed=0),
            rows,
            label="rate",
        )

    first, changed = run(loans[:200]), loans[:200].copy()
    changed.loc[first.data.split.test, ["rate", "income"]] += 100
    second = run(changed)
    torch.testing.assert_close(first.encoder.state_dict(), second.encoder.state_dict())
    assert second.scores["rmse"] > 90 > first.scores["rmse"]


def test_a_long_fit_on_noise_is_no_worse_on_new_rows_than_a_short_one(fit):
    rows, others = np.random.default_rng(0).normal(size=(2, 60, 10))
    short, long = (
        fit(DensityRBM(epochs=epochs, seed=0), rows).encoder.log_likelihood(others).mean()
        for epochs in (1, 12)
    )
    assert long > short - 0.5


def test_the_likelihoods_of_all_possible_rows_sum_to_one(fit):
    rng = np.random.default_rng(0)
    levels = {"n": [1, 2, 5], "flag": [0, 1], "word": [*"abc"], "tick": ["x", None]}
    every_row = pd.DataFrame(product(*levels.values()), columns=list(levels))
    chances = rng.dirichlet(np.full(len(every_row), 0.3))
    rows = every_row.sample(600, replace=True, weights=chances, random_state=0)
    views = {"one": ["n", "word"], "two": ["flag", "tick"]}
    encoder = fit(DensityRBM(epochs=4, seed=0), rows, views=views).encoder
    found = np.exp(encoder.log_likelihood(every_row))
    assert found.sum() == pytest.approx(1, abs=1e-4)
    assert np.corrcoef(found, chances)[0, 1] > 0.8

    drawn = encoder.sample(20_000, 0, given={}).fillna("").value_counts(normalize=True)
    shares = drawn.reindex(pd.MultiIndex.from_frame(every_row.fillna("")), fill_value=0)
    np.testing.assert_allclose(shares, found, atol=0.01)

    samples = encoder.sample(20_000, seed=0)
    for name in levels:  # Without given cells, samples are calibrated to the rows.
        shares = [own[name].fillna("").value_counts(True).to_dict() for own in (samples, rows)]
        assert shares[0] == pytest.approx(shares[1], abs=0.015)


def test_the_label_unit_learns_the_label(fit, loans, new_loans):
    model = ExpPCRBM(epochs=4, seed=0)
    encoder = fit(model, loans[["age", "term"]][:500], label=loans["rate"][:500] > 6).encoder
    assert (encoder.predict(new_loans) == (new_loans["rate"] > 6)).mean() > 0.93
