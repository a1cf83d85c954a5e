"""Record what a release stores and returns, which later releases must keep.

Run `python tests/promises/record.py` at a release. It writes the files that the release's folder
lacks: one small model for each distinct layout. Never edit a recorded file.

This script uses only the public API, so that it runs on any release.
"""

import argparse
import contextlib
import io
import json
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import numpy as np
import onnxruntime
import own_classes
import pandas as pd
import torch
import yaml
from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint
from scipy import sparse
from sklearn.base import clone

import lightning_rbm
from lightning_rbm import (
    MCAEClusterer,
    PCRBMClassifier,
    PCRBMRegressor,
    RBMDataModule,
    RBMImputer,
    RBMTransformer,
)
from lightning_rbm.cli import main

HERE = Path(__file__).absolute().parent
# Each table has a twin, new_NAME.csv, whose rows no model was trained on. Those include missing
# values and views, unseen categories and outliers.
TABLES = HERE / "tables"


def command(*args):
    """Run `lightning` in this process, and return what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            main([str(arg) for arg in args])
        except SystemExit as stop:
            if stop.code:
                raise
    return printed.getvalue()


def read_table(name):
    """The counts are a sparse matrix, and the other tables are data frames."""
    frame = pd.read_csv(TABLES / f"{name}.csv", keep_default_na=False, na_values=[""])
    return sparse.csr_array(frame.to_numpy()) if name.endswith("counts") else frame


# Encoders

VIEWS = "--data.views={a: [x, y], b: [flag, word]}"
RECIPE_FITS = {
    "cluster": ["--model.n_clusters=2", "--model.hidden_sizes=[4,3]", VIEWS],
    "classify": ["--model.hidden_sizes=[4,3]", "--model.hidden_units=arcsinh", VIEWS],
    "mcae-paper": ["--model.n_clusters=2"],
    "mcrgrbm": ["--model.n_clusters=2", "--model.readout=spectral"],
    "pcrbm-paper": ["--model.hidden_sizes=[4]", VIEWS],
}
SHOP_VIEWS = {"money": ["spend", "visits"], "person": ["age", "member", "plan", "region"]}


def _rbm(n_components=4, data=None, **model):
    options = {"batch_size": 10, "learning_rate": 0.01, "precision": "32-true"}
    return RBMTransformer(n_components, **options, model_options=model, data_options=data)


def _classifier(heads, threshold=None, **data):
    options = {"model_options": {"heads": heads}, "data_options": data}
    return PCRBMClassifier(
        SHOP_VIEWS, hidden_sizes=[4, 3], threshold=threshold, max_epochs=2, **options
    )


def estimator_fits(shop):
    """For each stored encoder: its table, its estimator and its labels."""
    columns = {"id": "customer", "categorical": ["plan"]}
    numbers = {"ignore": ["customer", "coupon", "region"]}
    tfidf = {"scaling": "tfidf"}
    graph = MCAEClusterer(2, hidden_sizes=[4], readout="graph", max_epochs=2, data_options=tfidf)
    weighted = {"column_weights": {"age": 2}, "data_options": columns}
    small = {"max_epochs": 2, "model_options": {"members": 2, "components": 3}}
    smooth = _rbm(data=numbers, visible_units="softplus", hidden_units="own_classes.Tanh")
    return {
        "density": ("shop", RBMImputer(**small, data_options=columns), None),
        "regress": ("shop", PCRBMRegressor(SHOP_VIEWS, **small), 1e3 * shop.visits + shop.spend),
        "threshold": ("shop", _classifier("linear", 0.2, scaling="standard"), shop.plan == 5),
        "head-code": ("shop", _classifier("code", scaling="minmax"), np.arange(90) % 3 - 1),
        "aligned": ("shop", MCAEClusterer(3, hidden_sizes=[4], max_epochs=1, **weighted), None),
        "rbm-typed": ("orders", _rbm(data={"dates": "ordered", "text": "note"}), None),
        # Too wide for the exact partition function.
        "rbm-wide": ("shop", _rbm(20, columns), None),
        "rbm-gaussian": ("shop", _rbm(data=columns, hidden_units="gaussian"), None),
        "rbm-smooth": ("shop", smooth, None),
        "sparse-poisson": ("counts", _rbm(visible_units="poisson"), None),
        "sparse-graph": ("counts", graph, None),
    }


def record_recipes(folder):
    folder.mkdir(exist_ok=True)
    for name in re.findall(r"^ *([a-z][\w-]+) {2,}", command("recipes"), re.MULTILINE):
        if not (path := folder / f"{name}.yaml").exists():
            path.write_text(command("recipes", name))


def record_encoders(folder):
    """Returns each encoder's table."""
    for recipe, options in RECIPE_FITS.items():
        if (folder / recipe).exists():
            continue
        cap = ["--trainer.max_epochs=1"] * (recipe == "cluster")
        with _fit("rows.csv", recipe, *options, "--model.epochs=2", *cap) as checkpoint:
            encoder = lightning_rbm.load("models:/m/1")
            encoder.save(folder / recipe)
            if recipe == "cluster":
                _copy_checkpoint(checkpoint, folder / "cluster.ckpt")
                encoder.encode(read_table("rows")).to_csv(folder / "cluster.csv", index=False)

    fits = estimator_fits(read_table("shop"))
    for name, (table, estimator, labels) in fits.items():
        if (folder / name).exists():
            continue
        rows = read_table(table).drop(columns="label") if table == "shop" else read_table(table)
        estimator.set_params(random_state=0)
        if name == "aligned":
            earlier = clone(estimator).set_params(n_clusters=5).fit(rows).encoder_
            estimator.set_params(align_to=earlier.with_names({0: "First", 4: "Île"}))
        estimator.fit(rows, labels).encoder_.save(folder / name)

    if not (folder / "own-classes").exists():
        model = own_classes.NearestMeanClassifier(
            hidden_sizes=[4], hidden_units="own_classes.Spin", epochs=1, density_epochs=0, seed=0
        )
        types = {"age": own_classes.DistanceFromMedian}
        data = RBMDataModule(read_table("shop"), "label", id="customer", column_types=types)
        Trainer(logger=False, enable_checkpointing=False).fit(model, data)
        model.encoder.save(folder / "own-classes")
    tables = {name: fit[0] for name, fit in fits.items()}
    return dict.fromkeys(RECIPE_FITS, "rows") | tables | {"own-classes": "shop"}


def encoder_calls(encoder, rows):
    """A call of each public member, by its name in a recording."""
    calls = {
        "n_codes": lambda: encoder.n_codes,
        "views": lambda: list(encoder.views),
        "classes": lambda: encoder.classes,
        "sample": lambda: encoder.sample(4, seed=7),
        "forward": lambda: encoder(encoder.cells(rows)),
        "impute_draws": lambda: encoder.impute_draws(rows, 2, seed=7),
        "names": lambda: list(map(list, encoder.names.items())),
        "profiles": encoder.profiles,
        "importances": lambda: encoder.importances().reset_index(),
        "changes": lambda: encoder.changes().astype(str).fillna(""),
    }
    for method in (
        *("transform", "predict", "predict_proba", "encode", "reconstruct", "impute"),
        *(
            "score_samples",
            "log_likelihood",
            "cells",
            "predict_interval",
            "outliers",
            "cell_scores",
            "drift",
            "prediction_shift",
        ),
    ):
        calls[method] = lambda method=method: getattr(encoder, method)(rows)
    for view in encoder.views:
        calls[f"transform {view}"] = lambda view=view: encoder.transform(rows, view)
    return calls


def onnx_outputs(encoder_folder, rows):
    """The exported graph's metadata, inputs and outputs, from onnxruntime alone."""
    with TemporaryDirectory() as scratch:
        command("export", encoder_folder, "--output", path := Path(scratch, "model.onnx"))
        session = onnxruntime.InferenceSession(path)
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    if sparse.issparse(rows):
        inputs = {"numbers": rows.toarray().astype(float)}
    else:
        words = rows[metadata["categories"]].astype(object).map(lambda v: "" if v != v else str(v))
        inputs = {
            "numbers": rows[metadata["numbers"]].to_numpy(float),
            "categories": words.to_numpy(object),
        }
    inputs = {given.name: inputs[given.name] for given in session.get_inputs()}
    names = [output.name for output in session.get_outputs()]
    results = dict(zip(names, session.run(None, inputs), strict=True))
    return {"inputs": list(inputs), "outputs": names} | metadata | results


def as_json(value):
    """Plain values that keep a result's type, columns and dtypes."""
    if isinstance(value, pd.DataFrame):
        return {"frame": [[name, as_json(column.to_numpy())] for name, column in value.items()]}
    if isinstance(value, torch.Tensor):
        return {"tensor": as_json(value.detach().numpy())}
    if isinstance(value, np.ndarray):
        return {str(value.dtype): as_json(value.tolist())}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, float):
        return None if np.isnan(value) else float(f"{value:.7g}")
    return value


def result_of(call):
    try:
        return as_json(call())
    except lightning_rbm.InputError:
        return "InputError"


def record_outputs(folder, name, table):
    if (path := folder / f"{name}.json").exists():
        return
    rows = read_table(f"new_{table}")
    calls = encoder_calls(lightning_rbm.load(folder / name), rows)
    # A graph takes the features of dates, free text and a user's column types, and not their cells.
    onnx = {} if name in ("rbm-typed", "own-classes") else onnx_outputs(folder / name, rows)
    _write_json(
        path,
        {"table": f"new_{table}"}
        | {member: result_of(call) for member, call in calls.items()}
        | {"onnx": {key: as_json(value) for key, value in onnx.items()}},
    )


def _write_json(path, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


# Checkpoints, and what a run leaves in MLflow

SHOP_OPTIONS = [f"--data.views={json.dumps(SHOP_VIEWS)}", "--data.id=customer"]
INTERRUPTED_FITS = {
    "midway-cluster": ["cluster", "--model.n_clusters=3", "--model.epochs=4"],
    "midway-classify": ["classify", "--model.epochs=4", "--model.steps_per_epoch=25"],
    # Stopped within the second layer, with SGD's momentum and persistent chains.
    "midway-layerwise": [
        *("cluster", "--model.n_clusters=3", "--model.epochs=3", "--model.layerwise=true"),
        *("--model.optimizer=sgd", "--model.persistent=true"),
    ],
}
SMALL_DENSITY = ["--model.members=2", "--model.components=2", "--model.epochs=4"]


class SaveMidway(Checkpoint):
    """Saves the end of the last layer's first epoch."""

    def on_train_epoch_end(self, trainer, pl_module):
        if trainer.current_epoch == pl_module.planned_epochs - pl_module.hparams["epochs"]:
            trainer.save_checkpoint("midway.ckpt")


def model_class(name):
    return lightning_rbm.ExpPCRBM if "classify" in name else lightning_rbm.MCAE


def scores_in(printed):
    return {name: float(value) for name, value in re.findall(r"(\w+) +(-?\d+\.\d+)", printed)}


def record_interrupted_fit(folder, name, recipe, *options):
    if (folder / f"{name}.ckpt").exists():
        return
    more = "--model.hidden_sizes=[8,4]", "--trainer.callbacks+=__main__.SaveMidway"
    with _fit("shop.csv", recipe, *SHOP_OPTIONS, *options, *more) as last:
        _record_midway(folder, name, "midway.ckpt", last)


def record_fit_of_two_releases(folder, name="midway-resumed"):
    """The first release's fit, after one more epoch in this release."""
    if (folder / f"{name}.ckpt").exists():
        return
    with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copy(TABLES / "shop.csv", ".")
        begun = HERE / "release_0.1/midway-cluster.ckpt"
        command("fit", "--ckpt_path", begun, "--trainer.max_epochs=2", "--registry.name=capped")
        midway = shutil.copy(next(Path().glob("checkpoints/*/last.ckpt")), "midway.ckpt")
        command("fit", "--ckpt_path", midway, "--registry.name=m")
        _record_midway(folder, name, midway, next(Path().glob("checkpoints/*/last.ckpt")))


def _record_midway(folder, name, midway, last):
    _copy_checkpoint(midway, folder / f"{name}.ckpt")
    rows, end = read_table("shop")[:12], torch.load(last, weights_only=True)
    encoder = model_class(name).load_from_checkpoint(midway).encoder
    recording = {
        "codes": as_json(encoder.transform(rows).tolist()),
        "final codes": as_json(lightning_rbm.load("models:/m/1").transform(rows).tolist()),
        "final step": end["global_step"],
        "final epoch": end["epoch"],
    }
    _write_json(folder / f"{name}.json", recording)


def record_regression(folder):
    """A fit without stacks, whose checkpoints hold its members' best weights."""
    if (folder / "regress-last.ckpt").exists():
        return
    options = "--data.label=spend", "--trainer.callbacks+=__main__.SaveMidway", *SMALL_DENSITY
    with _fit("shop.csv", "regress", "--data.id=customer", *options) as last:
        _copy_checkpoint("midway.ckpt", folder / "regress-midway.ckpt")
        _copy_checkpoint(last, folder / "regress-last.ckpt")
        (folder / "regress-last.csv").write_text(command("predict", "--ckpt_path", last))


def record_run(folder):
    """A finished classifier: its checkpoint, its logged options and its registered model."""
    if (run := folder / "run").exists():
        return
    run.mkdir()
    options = "--model.hidden_sizes=[4,3]", "--model.epochs=2", "--data.test_fraction=0.3"
    with _fit("shop.csv", "classify", *SHOP_OPTIONS, *options) as checkpoint:
        _copy_checkpoint(checkpoint, run / "last.ckpt")
        from_checkpoint = "--ckpt_path", checkpoint
        new_rows = "--data.path", TABLES / "new_shop.csv"
        (run / "predict.csv").write_text(command("predict", *from_checkpoint, *new_rows))
        scores = {c: scores_in(command(c, *from_checkpoint)) for c in ("validate", "test")}
        _write_json(run / "scores.json", scores)
        shutil.copy(next(Path().glob("mlartifacts/**/config.yaml")), run)
        model = next(Path().glob("mlartifacts/**/MLmodel")).parent
        _copy_model(model, run / "model")
        served = mlflow.pyfunc.load_model(str(model))
        served.predict(read_table("new_shop")).to_csv(run / "served.csv", index=False)


@contextlib.contextmanager
def _fit(table, recipe, *options):
    """Fit in an empty working directory, and yield the last checkpoint's path."""
    with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copy(TABLES / table, ".")
        data = f"--data.path={table}", "--data.label=label"
        command("fit", "-c", recipe, *data, *options, "--run.pictures=false", "--registry.name=m")
        yield next(Path().glob("checkpoints/*/last.ckpt"))


def _copy_checkpoint(source, target):
    """Without the path of the directory that the fit ran in."""
    checkpoint = torch.load(source, weights_only=True)
    checkpoint["lightning_rbm_command"]["folder"] = "no-such-folder"
    torch.save(checkpoint, target)


def _copy_model(source, target):
    """Without absolute paths, and without the copy of this package in `code/`."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("code", "__pycache__"))
    description = yaml.safe_load((target / "MLmodel").read_text())
    flavor = description["flavors"]["python_function"]
    description["artifact_path"] = "encoder"
    flavor["artifacts"]["encoder"]["uri"] = "encoder"
    flavor["model_code_path"] = Path(flavor["model_code_path"]).name
    (target / "MLmodel").write_text(yaml.safe_dump(description))


def record(folder):
    folder.mkdir(exist_ok=True)
    record_recipes(folder / "recipes")
    for name, table in record_encoders(folder).items():
        record_outputs(folder, name, table)
    for name, options in INTERRUPTED_FITS.items():
        record_interrupted_fit(folder, name, *options)
    record_fit_of_two_releases(folder)
    record_regression(folder)
    record_run(folder)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    record(HERE / f"release_{lightning_rbm.__version__.rpartition('.')[0]}")
