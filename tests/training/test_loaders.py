"""A plain DataLoader or Dataset in place of a table."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from sklearn.metrics import adjusted_rand_score
from torch.utils.data import DataLoader, StackDataset, TensorDataset

from lightning_rbm import (
    MCAE,
    PCRBM,
    ExpPCRBM,
    InputError,
    McrGRBM,
    McrRBM,
    RBMModule,
)

Y = torch.arange(90) % 3
X = 10 * torch.eye(3)[Y].repeat(1, 2) + torch.randn(90, 6, generator=torch.Generator())
VIEWS = StackDataset(left=X[:, :3], right=X[:, 3:])
DATASETS = {
    "x": X,
    "(x,)": TensorDataset(X),
    "(x, y)": TensorDataset(X, Y),
    "views": VIEWS,
    "(views, y)": StackDataset(VIEWS, Y),
}
SHORT = {"hidden_sizes": [8], "epochs": 2, "learning_rate": 0.02, "seed": 0}


def loader(form):
    return DataLoader(DATASETS[form], batch_size=32)


def rows(form):
    return {"left": X[:, :3].numpy(), "right": X[:, 3:].numpy()} if "views" in form else X.numpy()


@pytest.mark.parametrize("form", DATASETS)
def test_every_form_of_batch_trains(form, trainer):
    def error(epochs, learning_rate):
        model = RBMModule(**SHORT | {"epochs": epochs, "learning_rate": learning_rate})
        (run := trainer()).fit(model, loader(form))
        assert run.global_step == 3 * epochs
        assert len(model.encoder.views) == 1 + ("views" in form)
        codes = pd.concat(trainer().predict(model, loader(form)))
        np.testing.assert_allclose(codes, model.encoder.transform(rows(form)), atol=1e-6)
        return run.callback_metrics["reconstruction_error"]

    assert error(30, 0.05) < 0.7 * error(1, 0)


@pytest.mark.parametrize(
    ("make", "form"),
    [
        (partial(McrRBM, 3), "(x, y)"),
        (partial(McrGRBM, 3), "(views, y)"),
        (partial(MCAE, 3, blocks="none"), "(views, y)"),
        (partial(MCAE, 3, blocks="partitions", layerwise=True, hidden_sizes=[8, 8]), "(x, y)"),
        (PCRBM, "(views, y)"),
        (partial(ExpPCRBM, blocks="none"), "(x, y)"),
    ],
    ids=["McrRBM", "McrGRBM", "MCAE", "layerwise", "PCRBM", "ExpPCRBM"],
)
def test_models_without_neighbours_fit_test_and_predict(make, form, trainer, movement):
    model = make(**SHORT | getattr(make, "keywords", {}))
    trainer().fit(model, loader(form))
    assert movement(model) > 0.001
    predicted = pd.concat(trainer().predict(model, loader(form)))["prediction"]
    assert list(predicted) == list(model.encoder.predict(rows(form)))
    assert adjusted_rand_score(Y, predicted) > 0.9
    (scores,) = trainer().test(model, loader(form), verbose=False)
    assert scores["accuracy" if model.supervised else "nmi"] > 0.9


def test_a_classifier_is_tested_on_the_loader_that_it_is_given(trainer):
    trainer().fit(model := PCRBM(**SHORT), loader("(x, y)"))
    labels = torch.cat([(Y[:9] + 1) % 3, Y[9:30]])
    (scores,) = trainer().test(model, DataLoader(TensorDataset(X[:30], labels), 8), verbose=False)
    assert scores["accuracy"] == pytest.approx(0.7)


@pytest.mark.parametrize("make", [partial(McrRBM, 3), PCRBM], ids=["McrRBM", "PCRBM"])
def test_a_validation_loader_serves_early_stopping(make, trainer):
    run = trainer(callbacks=EarlyStopping("val_loss", min_delta=1e6, patience=1))
    run.fit(make(**SHORT | {"epochs": 9}), loader("(x, y)"), loader("(x, y)"))
    assert run.current_epoch == 2


def test_a_loaders_labels_do_not_change_a_clustering(trainer, weights):
    models = {form: McrRBM(3, **SHORT) for form in ("x", "(x, y)")}
    for form, model in models.items():
        trainer().fit(model, loader(form))
    assert torch.equal(*map(weights, models.values()))


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (MCAE, loader("x"), r"RBMDataModule\(dataset\)"),
        (ExpPCRBM, loader("(x, y)"), r"RBMDataModule\(dataset\)"),
        (PCRBM, loader("x"), "needs labels"),
        (RBMModule, DataLoader(TensorDataset(X, Y, Y), 32), "3 parts"),
        (RBMModule, DataLoader(Y, 32), "rows and columns"),
    ],
)
def test_a_loader_that_cannot_serve_is_refused(trainer, model, data, message):
    with pytest.raises(InputError, match=message):
        trainer().fit(model(), data)


@pytest.mark.parametrize(
    ("kind", "form"),
    [(partial(MCAE, 3), "(x, y)"), (partial(ExpPCRBM, heads="views"), "(views, y)")],
)
def test_a_dataset_in_the_datamodule_is_a_table(kind, form, fit, weights):
    from_dataset = fit(kind(steps_per_epoch=3, **SHORT), DATASETS[form])
    from_arrays = fit(kind(steps_per_epoch=3, **SHORT), rows(form), label=Y.numpy())
    assert torch.equal(weights(from_dataset), weights(from_arrays))
    assert from_dataset.scores == from_arrays.scores
