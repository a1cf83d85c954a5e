import os
import subprocess
import sys
import zipfile
from pathlib import Path

import mlflow.cli
import pytest
import torch
import yaml
from hatchling.builders.wheel import WheelBuilder

from lightning_rbm import MCAE, ExpPCRBM, load
from lightning_rbm.storage.recipes import RECIPES
from lightning_rbm.training.resuming import settings


@pytest.mark.system
def test_the_wheel_alone_runs_a_recipe_as_any_other_process_does(lightning, tmp_path):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[2])).build(
        directory=str(tmp_path), versions=["standard"]
    )
    site = tmp_path / "site"
    zipfile.ZipFile(wheel).extractall(site)
    assert (site / "lightning_rbm/py.typed").exists()
    assert "lightning = lightning_rbm.cli:main" in next(site.glob("*/entry_points.txt")).read_text()

    program = "import lightning_rbm.cli as cli; print(cli.__file__); cli.main()"
    fit = [
        "fit",
        "--config=cluster",
        "--data.path=sklearn:iris",
        "--data.label=target",
        "--model.epochs=1",
        "--registry.name=iris",
    ]
    done = subprocess.run(
        [sys.executable, "-c", program, *fit],
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.startswith(str(site))
    assert "models:/iris/1" in done.stdout
    assert "Training: 100%" in done.stderr
    assert "Warning" not in done.stderr

    torch.rand(7)
    lightning(*fit, "--run.pictures=false")
    there, here = (load(f"models:/iris/{version}").state_dict() for version in (1, 2))
    torch.testing.assert_close(there, here, rtol=0, atol=0)


def test_the_ui_listens_on_this_machine_only(lightning, store, monkeypatch):
    started = []
    monkeypatch.setattr(
        mlflow.cli.cli, "main", lambda args, *_, **__: started.extend([args, dict(os.environ)])
    )
    store.client.create_run(experiment := store.experiment_id())
    page = f"http://127.0.0.1:5001/#/experiments/{experiment}/runs?workflowType=machine_learning"
    assert page in lightning("ui", "--port", 5001)
    assert " ".join(started[0]).startswith("ui --host 127.0.0.1 --port 5001")
    assert started[1]["MLFLOW_BACKEND_STORE_URI"] == store.uri


@pytest.mark.system
@pytest.mark.parametrize("args", [["--help"], ["recipes"], ["encode", "--help"], ["fit", "-h"]])
def test_help_imports_nothing_heavy(args):
    command = [sys.executable, "-X", "importtime", "-m", "lightning_rbm", *args]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "lightning_rbm.cli" in imported
    assert not imported & {"torch", "mlflow", "pandas"}


def test_a_printed_recipe_is_a_config(lightning):
    assert all(name in lightning("recipes") for name in RECIPES)
    assert lightning("recipes", "mcrrbm") == RECIPES["mcrrbm"].read_text()


@pytest.mark.parametrize(("recipe", "model"), [("cluster", MCAE), ("classify", ExpPCRBM)])
def test_the_default_recipes_are_the_defaults_of_their_classes(recipe, model):
    written = yaml.safe_load(RECIPES[recipe].read_text())["model"]
    assert written["class_path"] == f"lightning_rbm.{model.__name__}"
    assert written["init_args"].items() <= settings(model()).items()
