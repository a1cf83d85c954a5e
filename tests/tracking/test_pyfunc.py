"""A logged model runs its own code, whatever else the process has imported or loaded."""

import io
import os
import shutil
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import mlflow
import pandas as pd
import pytest

import lightning_rbm
from lightning_rbm import McrGRBM, register

ROOT = Path(__file__).parents[2]

BASE = """
import lightning_rbm.schema.column_types


class Length(lightning_rbm.schema.column_types.ColumnType):
    features = ("length",)
"""
LETTERS = """
import base


class Letters(base.Length):
    def encode(self, column):
        from .units import FACTOR

        return FACTOR * column.text.str.len().to_numpy(float)[:, None]
"""


def modules_of(*packages):
    return {name: m for name, m in sys.modules.items() if name.partition(".")[0] in packages}


def test_each_model_has_its_own_custom_classes_and_hides_nobodys(store, fit, shop, monkeypatch):
    def forget():
        for name in modules_of("base", "mine"):
            del sys.modules[name]

    Path("code/mine").mkdir(parents=True)
    Path("code/base.py").write_text(BASE)
    Path("code/mine/letters.py").write_text(LETTERS)
    monkeypatch.syspath_prepend("code")
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    expected = []
    for factor in (1, 100):
        Path("code/mine/units.py").write_text(f"FACTOR = {factor}")
        types = {"region": import_module("mine.letters").Letters}
        encoder = fit(
            McrGRBM(3, epochs=1, seed=0), shop, ignore="label", column_types=types
        ).encoder
        register(encoder, "m")
        expected.append(encoder.encode(shop))
        forget()
    shutil.rmtree("code")

    path = list(sys.path)
    with monkeypatch.context() as other_release, store.as_default():
        for name in modules_of("lightning_rbm"):
            other_release.setitem(sys.modules, name, None)
        models = [mlflow.pyfunc.load_model(f"models:/m/{version}") for version in (1, 2)]
        assert not any(modules_of("lightning_rbm", "base", "mine").values())
        for model, frame in zip(models, expected, strict=True):
            pd.testing.assert_frame_equal(model.predict(shop), frame)
    assert sys.path == path
    assert not list(Path("mlartifacts").glob("**/code_*/**/__pycache__"))


def test_models_with_the_same_code_import_it_once(store, encoder):
    with store.as_default():
        models = [mlflow.pyfunc.load_model(register(encoder, "m")) for _ in range(2)]
    first, second = (model.unwrap_python_model().encoder for model in models)
    assert type(first) is type(second) is not type(encoder)


def python(*args, code=ROOT, **options):
    environment = os.environ | {"PYTHONPATH": str(code)}
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.system
def test_the_pyfunc_needs_neither_this_package_nor_lightning(fit, store, shop, shop_file):
    absent = ["lightning_rbm", "lightning", "sklearn", "datasketch", "torchmetrics"]
    encoder = fit(lightning_rbm.ExpPCRBM(epochs=1), shop, label="label").encoder
    folder = store.download(register(encoder, "m"), "downloaded")
    listed = {line.split("==")[0] for line in Path(folder, "requirements.txt").read_text().split()}
    assert listed == {"mlflow", "numpy", "pandas", "safetensors", "scipy", "torch"}
    program = (
        "import sys, mlflow, pandas\n"
        f"sys.modules.update(dict.fromkeys({absent}))\n"
        f"model = mlflow.pyfunc.load_model({folder!r})\n"
        f"print(model.predict(pandas.read_csv({str(shop_file)!r})).to_csv(index=False))"
    )
    served = pd.read_csv(io.StringIO(python("-c", program)))
    assert list(served["prediction"]) == list(encoder.predict(shop))


@pytest.mark.system
@pytest.mark.parametrize("release", ["edf2973", "50aa945"])
def test_a_moved_project_of_an_earlier_release_gets_a_challenger(
    release, encoder, tmp_path, monkeypatch
):
    command = ["git", "archive", "--format=zip", release, "lightning_rbm"]
    if not (archive := subprocess.run(command, cwd=ROOT, capture_output=True).stdout):
        pytest.skip("This checkout lacks the history of the releases.")
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(tmp_path / "first")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME", raising=False)
    fit = "fit -c mcrgrbm --data.path=sklearn:iris --model.n_clusters=2 --model.epochs=1"
    options = "--run.pictures=false", "--run.experiment=mine", "--registry.name=m"
    python("-m", "lightning_rbm", *fit.split(), *options, cwd=tmp_path / "first")
    shutil.rmtree(tmp_path / "first/lightning_rbm")
    monkeypatch.chdir((tmp_path / "first").rename(tmp_path / "moved"))

    database = Path("mlflow.db").read_bytes()
    assert len(lightning_rbm.load("models:/m/1").classes) == 2
    assert Path("mlflow.db").read_bytes() == database
    register(encoder, "m")
    program = (
        "import sys, mlflow, sklearn.datasets\n"
        "rows = sklearn.datasets.load_iris(as_frame=True).frame\n"
        "models = {n: mlflow.pyfunc.load_model(f'models:/m/{n}') for n in sys.argv[1:]}\n"
        "print(*(models[n].predict(rows)['prediction'].nunique() for n in '12'))"
    )
    for order in ("12", "21"):
        assert python("-c", program, *order).split() == ["2", "3"]
