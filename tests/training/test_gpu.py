import os
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities import move_data_to_device
from scipy import sparse

import lightning_rbm
from lightning_rbm import MCAE, PCRBM, DensityRBM, ExpPCRBM, McrGRBM, RBMDataModule, RegressionRBM
from lightning_rbm.io import matrices
from lightning_rbm.neighbors import graph, search

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

PAPER = {"layerwise": True, "blocks": "partitions", "hidden_sizes": ["input"] * 2}
MODELS = {
    "cluster": lambda: MCAE(3, epochs=3, seed=0),
    "chains": lambda: MCAE(3, epochs=3, layerwise=True, persistent=True, sampling="all", seed=0),
    "paper": lambda: MCAE(3, epochs=6, learning_rate=1e-3, seed=0, **PAPER),
    "mcrgrbm": lambda: McrGRBM(3, epochs=6, cd_steps=2, optimizer="sgd", centres="unit", seed=0),
    "pcrbm": lambda: PCRBM(epochs=6, seed=0),
    "classify": lambda: ExpPCRBM(epochs=3, seed=0),
    "smooth": lambda: ExpPCRBM(epochs=3, hidden_units="arcsinh", learning_rate=0.003, seed=0),
}
CPU_SERVER = """
import mlflow, pandas, sys, torch
assert not torch.cuda.is_available()
mlflow.set_tracking_uri("sqlite:///mlflow.db")
mlflow.pyfunc.load_model("models:/m/1").predict(pandas.read_csv(sys.argv[1])).to_csv("served.csv")
"""


@pytest.fixture
def on_gpu(trainer, shop, shop_views):
    def on_gpu(name, ckpt_path=None, **options):
        model = MODELS[name]()
        views = shop_views if model.supervised else None
        run = trainer(accelerator="gpu", devices=1, **options)
        run.fit(model, RBMDataModule(shop, "label", views), ckpt_path=ckpt_path)
        return model

    return on_gpu


def score(model):
    return model.scores.get("nmi", model.scores.get("accuracy"))


@pytest.mark.parametrize("name", MODELS)
def test_the_loss_reads_no_value_and_keeps_to_its_device(
    trainer, shop, shop_views, name, monkeypatch
):
    """The meta device has shapes and types but no values, so this needs no GPU."""
    model = MODELS[name]()
    model.epochs = 1
    data = RBMDataModule(shop, "label", shop_views if model.supervised else None)
    trainer(limit_train_batches=2).fit(model, data)
    sampler = model.samplers["train"]
    batch = model.data.rows[next(iter(sampler))]
    model.to("meta")
    # That device has neither autocast nor a generator.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    generator = type("OnMeta", (torch.Generator,), {"device": torch.device("meta")})()
    monkeypatch.setattr("lightning_rbm.training.module.Generator", lambda _: generator)
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda values, **_: values)
    model._generator = None
    sampler.column_groups = move_data_to_device(getattr(sampler, "column_groups", None), "meta")
    terms = model.loss_terms(move_data_to_device(batch, "meta"))
    sum(terms.values()).backward()
    gradients = {p: p.grad for p in model.parameters() if p.grad is not None}
    assert len(gradients) >= 3
    for parameter, gradient in gradients.items():
        assert (gradient.shape, gradient.dtype) == (parameter.shape, parameter.dtype)
    assert all(values.is_meta for values in [*gradients.values(), *terms.values()])


class NoWaiting(Callback):
    """From the end of one step to the end of the next, which includes copying its batch."""

    checked = 0

    def on_train_batch_end(self, trainer, model, outputs, batch, index):
        assert outputs["loss"].is_cuda
        watching = not trainer.is_last_batch
        torch.cuda.set_sync_debug_mode("error" if watching else "default")
        self.checked += watching


@needs_a_gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_step_never_waits_for_the_gpu(on_gpu, name):
    try:
        model = on_gpu(name, callbacks=(watch := NoWaiting()))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert watch.checked > 0
    assert score(model) > 0.8


@needs_a_gpu
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", ["chains", "paper", "pcrbm"])
def test_every_precision_trains(on_gpu, name, precision, movement):
    model = on_gpu(name, precision=precision)
    assert score(model) > 0.8
    assert movement(model) > 0.001


@needs_a_gpu
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("model_class", [DensityRBM, RegressionRBM])
def test_a_density_learns_what_it_does_on_the_cpu(trainer, shop, model_class, precision):
    def score(**options):
        model = model_class(epochs=4, seed=0)
        trainer(**options).fit(model, RBMDataModule(shop, "spend"))
        return model.scores.get("r2", model.scores.get("log_likelihood"))

    on_gpu = score(accelerator="gpu", devices=1, precision=precision)
    assert on_gpu == pytest.approx(score(), rel=0.05)


@pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")
@needs_a_gpu
def test_a_fit_resumes_on_either_device(on_gpu, trainer, shop, tmp_path):
    saving = ModelCheckpoint(tmp_path, filename="half")
    with pytest.warns(UserWarning, match="1 of 2 layers"):
        on_gpu("chains", max_epochs=2, enable_checkpointing=True, callbacks=saving)
    resumed, unbroken = on_gpu("chains", tmp_path / "half.ckpt"), on_gpu("chains")
    torch.testing.assert_close([*resumed.parameters()], [*unbroken.parameters()], atol=1e-4, rtol=0)
    on_cpu = MODELS["chains"]()
    with pytest.warns(UserWarning, match="the device was cuda and is now cpu"):
        trainer().fit(on_cpu, RBMDataModule(shop, "label"), ckpt_path=tmp_path / "half.ckpt")
    assert score(on_cpu) > 0.8


@needs_a_gpu
def test_neighbours_are_searched_on_the_gpu(on_gpu, monkeypatch):
    def watched(space, *args):
        devices.append(space.points.device.type)
        return search.nearest(space, *args)

    devices = []
    monkeypatch.setattr(graph, "nearest", watched)
    on_gpu("cluster")
    assert devices == ["cuda"] * 3

    points = torch.randn(30_000, 8, device="cuda")
    space = search.Space([points], torch.ones(1, 30_000, dtype=torch.bool, device="cuda"))
    found, truth = search.nearest(space, 10, 0), search.exact_neighbours(space, 10)
    assert (found[:, :, None] == truth[:, None]).any(2).float().mean() > 0.9


@needs_a_gpu
def test_sparse_rows_go_over_batch_by_batch(trainer, monkeypatch):
    monkeypatch.setattr(matrices, "CHUNK_VALUES", 50_000)
    topics = np.arange(300) % 3
    counts = np.random.default_rng(0).poisson(0.01 + 0.1 * (np.arange(900) % 3 == topics[:, None]))
    model = ExpPCRBM(epochs=1, seed=0)
    trainer(accelerator="gpu", devices=1).fit(
        model, RBMDataModule(sparse.csr_array(counts), topics)
    )
    assert model.data.rows.is_sparse
    assert score(model) > 0.9


@pytest.mark.system
@needs_a_gpu
@pytest.mark.parametrize("recipe", ["cluster", "classify", "density"])
def test_a_version_trained_on_a_gpu_is_served_without_one(lightning, shop, shop_file, recipe):
    options = ["--data.label=label", "--model.epochs=2", "--registry.name=m"]
    lightning("fit", "-c", recipe, "--data.path", shop_file, *options, "--trainer.accelerator=gpu")
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", CPU_SERVER, shop_file], env=hidden, check=True)
    encoder = lightning_rbm.load("models:/m/1").cuda()
    served = pd.read_csv("served.csv", index_col=0)
    pd.testing.assert_frame_equal(served, encoder.encode(shop), check_dtype=False, atol=1e-4)
    assert not encoder.impute(shop).isna().any(axis=None)
    assert np.isfinite(encoder.score_samples(encoder.sample(5))).all()
