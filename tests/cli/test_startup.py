"""The work that a command leaves out, and what must survive without it."""

import gc
import subprocess
import sys
from pathlib import Path

from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.utils import requirements_utils

from lightning_rbm import load, register

FIT = ("fit", "-c", "cluster", "--data.path=sklearn:iris", "--model.n_clusters=3")
QUICK = ("--model.epochs=1", "--run.pictures=false")

CARELESS = """
from lightning import Callback

BY_MODULE = open("by_module.txt", "w")


class Notes(Callback):
    def on_train_end(self, trainer, pl_module):
        self.trainer, self.file = trainer, open("by_callback.bin", "wb")
        self.file.write(b"kept")
        BY_MODULE.write("kept")
"""


def test_files_that_a_callback_leaves_open_are_complete_after_the_exit(store):
    Path("careless.py").write_text(CARELESS)
    command = [*FIT, *QUICK, "--trainer.callbacks+=careless.Notes"]
    subprocess.run([sys.executable, "-m", "lightning_rbm", *command], check=True)
    assert Path("by_module.txt").read_text() == Path("by_callback.bin").read_text() == "kept"


def test_a_caller_keeps_its_own_garbage_collection(lightning):
    before = gc.get_threshold()
    lightning("recipes")
    assert gc.get_threshold() == before


def test_loading_fetches_the_encoder_alone(lightning, store, monkeypatch):
    lightning(*FIT, *QUICK, "--registry.name=m", "--registry.alias=best")
    logged = store.client.get_model_version("m", "1").source
    fetched, fetch = [], LocalArtifactRepository._download_file

    def record(self, remote_file_path, local_path):
        fetched.append(Path(remote_file_path).name)
        fetch(self, remote_file_path, local_path)

    monkeypatch.setattr(LocalArtifactRepository, "_download_file", record)
    for uri in ("models:/m/1", "models:/m/latest", "models:/m@best", logged):
        fetched.clear()
        assert len(load(uri).classes) == 3
        assert sorted(fetched) == ["encoder.json", "weights.safetensors"]
    assert len(load("models:/m/1/").classes) == 3


def test_a_fit_does_not_list_the_installed_packages(lightning, store, monkeypatch):
    checked = []
    monkeypatch.setattr(requirements_utils, "_check_requirement_satisfied", checked.append)
    lightning(*FIT, *QUICK, "--registry.name=m")
    assert not checked
    register(load("models:/m/1"), "again")  # In a program, MLflow is left as it is.
    assert checked
