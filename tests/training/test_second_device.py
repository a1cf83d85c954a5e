"""From a fit on a device that is not the CPU to its version, served without that device."""

import os
import subprocess
import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest
import torch

RECIPES = ["cluster", "classify", "mcae-paper", "pcrbm-paper", "density", "regress"]
ON_THE_DEVICE = """
import sys
import pandas as pd, pytest, torch
from stand_in_device import AWAY, Available
import lightning_rbm
from lightning_rbm.cli import main, training  # Available patches the modules imported so far.

rows = pd.read_csv("rows.csv")
views = "--data.views={money: spend..visits, person: [age, member, region]}"
with Available():
    with pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device=AWAY) + torch.ones(2)
    for recipe in sys.argv[1:]:
        main([
            "fit", "-c", recipe, "--data.path=rows.csv",
            "--data.label=" + ("price" if recipe == "regress" else "label"),
            *([] if recipe == "mcae-paper" else [views]),
            "--model.epochs=1", "--model.steps_per_epoch=5", f"--registry.name={recipe}",
            *(["--model.head_steps=2"] if recipe == "pcrbm-paper" else []),
            f"--run.pictures={recipe == 'cluster'}",
            "--trainer.accelerator=auto",
            "--trainer.strategy={class_path: stand_in_device.AwayStrategy}",
        ])
        encoder = lightning_rbm.load(f"models:/{recipe}/1").to(AWAY)
        encoder.encode(rows).to_csv(f"{recipe}.csv", index=False)
        for method in ("transform", "reconstruct", "impute", "score_samples"):
            assert not pd.DataFrame(getattr(encoder, method)(rows)).isna().any(axis=None)
        if encoder.model.has_conditionals:
            assert encoder.outliers(rows)["outlier_columns"].notna().all()
            assert not encoder.impute_draws(rows, 1)[0].isna().any(axis=None)
            assert encoder.nearness(encoder.sample(3, given={"age": 40}), rows)["row_distance"] > 0
        assert not encoder.drift(rows)["drifted"].any()
        if encoder.predicts:
            assert encoder.explain(rows[:9]).notna().all(axis=None)
        assert encoder(encoder.cells(encoder.sample(3))).device == AWAY
"""
WITHOUT_FLOAT64 = """
import pandas as pd, pytest, torch
from lightning import Callback, Trainer
from scipy import sparse
from stand_in_device import AWAY, Available, AwayStrategy
from lightning_rbm import MCAE, DensityRBM, ExpPCRBM, RBMDataModule, RegressionRBM

class Witness(Callback):
    def on_train_batch_end(self, trainer, model, loss, *_):
        assert loss["loss"].device == AWAY

rows = pd.read_csv("rows.csv")
short = {"epochs": 1, "steps_per_epoch": 3}
with Available():
    with pytest.raises(TypeError, match="float64"):
        torch.ones(2, device=AWAY).double()
    for model, label in [
        (MCAE(3, **short), "label"),
        (ExpPCRBM(**short, hidden_units="softplus"), "label"),
        (DensityRBM(**short), "label"),
        (RegressionRBM(**short), "spend"),
    ]:
        trainer = Trainer(strategy=AwayStrategy(), callbacks=Witness(), logger=False, max_epochs=-1)
        data = RBMDataModule(rows, label)
        trainer.fit(model, data)
        expected, saved = model.encoder.encode(rows), trainer.checkpoint_callback.best_model_path
        assert trainer.test(model, data) and trainer.validate(model, data)
        predicted = pd.concat(trainer.predict(model, data, ckpt_path=saved))
        pd.testing.assert_frame_equal(predicted, expected, atol=1e-4)

    counts = sparse.random_array((900, 5000), density=0.01, format="csr", rng=0)
    model = MCAE(3, **short, hidden_sizes=[8, 4])
    trainer = Trainer(strategy=AwayStrategy(), callbacks=Witness(), logger=False, max_epochs=-1)
    trainer.fit(model, RBMDataModule(counts))
    assert len(set(model.encoder.predict(counts))) == 3
"""

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(
        not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"),
        reason="This version of torch cannot define the stand-in device in Python.",
    ),
]


def run(program, *arguments, **settings):
    here = Path(__file__).parent
    environment = os.environ | {"PYTHONPATH": f"{here}{os.pathsep}{here.parents[1]}"} | settings
    subprocess.run([sys.executable, "-c", program, *arguments], env=environment, check=True)


def test_a_device_without_float64_trains_and_leaves_the_rest_to_the_cpu(store, shop):
    shop.to_csv("rows.csv", index=False)
    run(WITHOUT_FLOAT64, AWAY_LACKS_FLOAT64="1")


def test_a_version_trained_on_another_device_is_served_without_it(store, shop):
    shop["price"] = 2 * shop["spend"]
    shop.loc[:5, ["spend", "visits"]] = None
    shop.to_csv("rows.csv", index=False)
    run(ON_THE_DEVICE, *RECIPES)
    checkpoints = [torch.load(path) for path in Path("checkpoints").glob("*/last.ckpt")]
    devices = [saved["lightning_rbm"]["arithmetic"]["the device"] for saved in checkpoints]
    assert devices == ["away"] * len(RECIPES)
    for recipe in RECIPES:
        with store.as_default():
            served = mlflow.pyfunc.load_model(f"models:/{recipe}/1").predict(shop)
        pd.testing.assert_frame_equal(
            served, pd.read_csv(f"{recipe}.csv"), check_dtype=False, atol=1e-4
        )
