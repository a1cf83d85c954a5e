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
            *(["--model.head_steps=2"] if recipe in ("classify", "pcrbm-paper") else []),
            f"--run.pictures={recipe == 'cluster'}",
            "--trainer.accelerator=auto",
            "--trainer.strategy={class_path: stand_in_device.AwayStrategy}",
        ])
        encoder = lightning_rbm.load(f"models:/{recipe}/1").to(AWAY)
        encoder.encode(rows).to_csv(f"{recipe}.csv", index=False)
        for method in ("transform", "reconstruct", "impute", "score_samples"):
            assert not pd.DataFrame(getattr(encoder, method)(rows)).isna().any(axis=None)
        if encoder.density is not None:
            assert encoder.outliers(rows)["outlier_columns"].notna().all()
            assert not encoder.impute_draws(rows, 1)[0].isna().any(axis=None)
            assert encoder.nearness(encoder.sample(3, given={"age": 40}), rows)["row_distance"] > 0
        assert encoder(encoder.cells(encoder.sample(3))).device == AWAY
"""


@pytest.mark.skipif(
    not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="This version of torch cannot define the stand-in device in Python.",
)
def test_a_version_trained_on_another_device_is_served_without_it(store, shop):
    shop["price"] = 2 * shop["spend"]
    shop.loc[:5, ["spend", "visits"]] = None
    shop.to_csv("rows.csv", index=False)
    here = Path(__file__).parent
    environment = os.environ | {"PYTHONPATH": f"{here}{os.pathsep}{here.parents[1]}"}
    subprocess.run([sys.executable, "-c", ON_THE_DEVICE, *RECIPES], env=environment, check=True)
    checkpoints = [torch.load(path) for path in Path("checkpoints").glob("*/last.ckpt")]
    devices = [saved["lightning_rbm"]["arithmetic"]["the device"] for saved in checkpoints]
    assert devices == ["away"] * len(RECIPES)
    for recipe in RECIPES:
        with store.as_default():
            served = mlflow.pyfunc.load_model(f"models:/{recipe}/1").predict(shop)
        pd.testing.assert_frame_equal(
            served, pd.read_csv(f"{recipe}.csv"), check_dtype=False, atol=1e-4
        )
