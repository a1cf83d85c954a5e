"""Record a release's public names, stored models and outputs, which later releases must keep.

Run `python tests/promises/record.py` at a release. It adds to `public_names.txt`, and writes the
files that the current format's folder lacks. Never edit or remove a recorded file.

This script and the tests beside it use only the public API, so that they run on any release.
"""

import argparse
import contextlib
import inspect
import io
import json
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import torch
import yaml
from lightning.pytorch.callbacks import Checkpoint
from scipy import sparse

import lightning_rbm
from lightning_rbm import (
    MCAEClusterer,
    PCRBMClassifier,
    PCRBMRegressor,
    RBMImputer,
    RBMTransformer,
    SmoothUnits,
)
from lightning_rbm.cli import main

HERE = Path(__file__).absolute().parent


def command(*args):
    """Run `lightning` in this process, and return what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            main([str(arg) for arg in args])
        except SystemExit as stop:
            if stop.code:
                raise
    return printed.getvalue()


# Public names


def python_names(is_public=lambda member: True):
    """The exported names, their members, and the arguments of both."""
    names = set()
    for name in lightning_rbm.__all__:
        thing = getattr(lightning_rbm, name)
        names |= {name} | _arguments(name, thing)
        if not inspect.isclass(thing):
            continue
        # A constructor passes its **kwargs on to its bases.
        for base in thing.__mro__[1:]:
            if base.__module__.startswith("lightning_rbm") and _takes_kwargs(thing):
                names |= _arguments(name, base, positions=False)
        for member in filter(is_public, dir(thing)):
            owner = f"{name}.{member}"
            names |= {owner} | _arguments(owner, getattr(thing, member, None))
    return names


def _parameters(function):
    try:
        return [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    except (TypeError, ValueError):  # Not callable, or built in.
        return []


def _takes_kwargs(function):
    return any(p.kind is p.VAR_KEYWORD for p in _parameters(function))


def _arguments(owner, function, positions=True):
    """`owner(name=)` for each keyword, and `owner(0: name)` for each position."""
    names = set()
    for position, p in enumerate(_parameters(function)):
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
            names.add(f"{owner}({p.name}=)")
        if p.kind is p.POSITIONAL_OR_KEYWORD and positions:
            names.add(f"{owner}({position}: {p.name})")
    return names


def command_line_names():
    """The recipes, and each command's flags but for the Trainer's, which are Lightning's."""
    recipes = re.findall(r"^ *([a-z][\w-]+) {2,}", command("recipes"), re.MULTILINE)
    names = {f"recipe {name}" for name in recipes}
    for name in re.findall(r"^ +([a-z]+) {2,}", command("--help"), re.MULTILINE):
        text = command(name, "--help")
        if "--help_all" in text:
            text = command(name, "--help_all")
            names.add(f"lightning {name} --help_all")
        for line in re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE):
            flags = re.findall(r"(?:^|, )(--?(?!trainer)\w[\w.]*)", line)
            names |= {f"lightning {name} {flag}" for flag in flags}
    return names


def record_names():
    manual = (Path(lightning_rbm.__file__).parents[1] / "docs/python.md").read_text()
    documented = set(re.findall(r"`(\w+)[`(]", manual)) | {"activation", "profiles"}
    path = HERE / "public_names.txt"
    names = set(path.read_text().splitlines()) | command_line_names()
    names |= {name for name in python_names(documented.__contains__) if not _is_internal(name)}
    path.write_text("".join(f"{name}\n" for name in sorted(names)))


def _is_internal(name):
    """A model's members can share a name with an Encoder's, yet only `profiles` is documented."""
    models = r"(MCAE|Mcr\w+|ExpPCRBM|PCRBM|DensityRBM|RegressionRBM|RBMDataModule|SmoothUnits)"
    return re.match(rf"{models}\.(?!profiles|activation)|Encoder\(\d", name)


# Tables. Each has a `new_` twin: rows that no model was trained on.


def make_tables():
    rng, kind = np.random.default_rng(0), np.arange(24) % 2
    rows = pd.DataFrame(
        {
            "x": (3 * kind + rng.normal(size=24)).round(2),
            "y": rng.normal(100, 9, 24).round(1),
            "flag": kind ^ (rng.random(24) < 0.2),
            "word": rng.choice(["red", "green", "blue"], 24),
            "label": np.array(["no", "yes"])[kind],
        }
    )
    rows.loc[2, "y"], rows.loc[3, ["x", "y"]], rows.loc[4, "label"] = None, None, None
    new_rows = [
        (0.2, 99.0, 0, "red"),
        (3.1, 104.0, 1, "BLUE"),
        (2.5, None, 1, "purple"),  # A missing value and an unseen category.
        (None, None, 0, "green"),  # Without the first view.
        (1.5, 95.0, None, None),  # Without the second view.
        (-40.0, 900.0, 1, "red"),  # Outliers.
    ]

    rng, kind = np.random.default_rng(1), np.arange(90) % 3
    shop = pd.DataFrame(
        {
            "customer": rng.permutation(90) + 1000,
            "spend": (100 * kind + rng.normal(300, 20, 90)).round(),
            "visits": rng.poisson(np.array([2, 14, 7])[kind]),
            "age": (np.array([60, 40, 20])[kind] + rng.normal(0, 5, 90)).round(),
            "member": (kind == 1).astype(int),
            "coupon": np.where(rng.random(90) < 0.3, "x", None),
            "plan": rng.choice([1, 2, 5], 90),
            "region": np.array(["North", "South", "Île"])[kind],
            "country": 1,
            "label": np.array(["thrifty", "loyal", "young"])[kind],
        }
    )
    shop.loc[[4, 11], "age"], shop.loc[7, "region"] = None, None
    new_shop = [
        (1, 310, 2, 58, 0, None, 1, "North", 1),
        (2, 395, 15, 41, 1, "x", 5, " south", 1),
        (3, 450, 9, None, 0, None, 3, "Atlantis", 2),  # A missing value and unseen categories.
        (4, None, None, 22, 0, "x", 2, "Île", 1),  # Without the first view.
        (5, 350, 8, None, None, None, None, None, None),  # Without the second view.
        (6, 9000, 60, -5, 1, None, 2, "South", 1),  # Outliers.
    ]

    topic = np.arange(46)[:, None] % 2 == np.arange(12) % 2
    counts = pd.DataFrame(rng.poisson(np.where(topic, 0.8, 0.05))).add_prefix("word_")
    counts.iloc[-1] = 0

    times = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 15_000, 42), "h")
    orders = pd.DataFrame(
        {
            "ordered": times.strftime("%d/%m/%Y %H:%M"),
            "price": [f"{n // 1000}.{n % 1000:03},50 €" for n in rng.integers(1000, 5000, 42)],
            "region": rng.choice(["NA", "EMEA", "APAC"], 42),
            "gift": rng.choice([1, np.nan], 42),
            "note": rng.choice(["too late", "good price", "late, but good"], 42),
        }
    )
    new_orders = [
        ("03/04/2024", "4.500 €", "emea", 0, "Laate!"),  # Read as the training rows were.
        (None, None, "APAC", 1, None),
    ]
    return {
        "rows": rows,
        "new_rows": pd.DataFrame(new_rows, columns=rows.columns[:-1]),
        "shop": shop,
        "new_shop": pd.DataFrame(new_shop, columns=shop.columns[:-1]),
        "counts": counts[:40],
        "new_counts": counts[40:],
        "orders": orders[:40],
        "new_orders": pd.concat([orders[40:], pd.DataFrame(new_orders, columns=orders.columns)]),
    }


def read_table(folder, name):
    """The counts are a sparse matrix, and the other tables are data frames."""
    frame = pd.read_csv(folder / f"{name}.csv", keep_default_na=False, na_values=[""])
    return sparse.csr_array(frame.to_numpy()) if name.endswith("counts") else frame


# Encoders

VIEWS = "--data.views={a: [x, y], b: [flag, word]}"
RECIPE_FITS = {
    "cluster": ["--model.n_clusters=2", "--model.hidden_sizes=[4,3]", VIEWS],
    "classify": ["--model.hidden_sizes=[4,3]", "--model.hidden_units=arcsinh", VIEWS],
    "density": ["--model.members=2", VIEWS],
    "mcae-paper": ["--model.n_clusters=2"],
    "mcrrbm": ["--model.n_clusters=2"],
    "mcrgrbm": ["--model.n_clusters=2", "--model.readout=spectral"],
    "pcrbm-paper": ["--model.hidden_sizes=[4]", VIEWS],
}
SHOP_VIEWS = {"money": ["spend", "visits"], "person": ["age", "member", "plan", "region"]}


class Tanh(SmoothUnits):
    def activation(self, x):
        return x.tanh()


def _rbm(n_components=4, data=None, **model):
    options = {"batch_size": 10, "learning_rate": 0.01, "precision": "32-true"}
    return RBMTransformer(n_components, **options, model_options=model, data_options=data)


def _classifier(heads, **data):
    return PCRBMClassifier(
        SHOP_VIEWS,
        hidden_sizes=[4, 3],
        max_epochs=2,
        model_options={"heads": heads},
        data_options=data,
    )


def estimator_fits(shop):
    """For each stored encoder: its table, its estimator and its labels."""
    columns = {"id": "customer", "categorical": ["plan"]}
    numbers = {"ignore": ["customer", "coupon", "region"]}
    tfidf = {"scaling": "tfidf"}
    kmeans = MCAEClusterer(2, hidden_sizes=[4], readout="kmeans", max_epochs=2, data_options=tfidf)
    weighted = {"column_weights": {"age": 2}, "data_options": columns}
    small = {"max_epochs": 2, "model_options": {"members": 2, "components": 3}}
    return {
        "density-mixed": ("shop", RBMImputer(**small, data_options=columns), None),
        "regress": ("shop", PCRBMRegressor(SHOP_VIEWS, **small), 1e3 * shop.visits + shop.spend),
        "threshold": ("shop", _classifier("linear").set_params(threshold=0.2), shop.plan == 5),
        "mixture": ("shop", MCAEClusterer(5, hidden_sizes=[4], max_epochs=1, **weighted), None),
        "rbm-mixed": ("shop", _rbm(data=columns), None),
        "rbm-typed": ("orders", _rbm(data={"dates": "ordered", "text": "note"}), None),
        # Too wide for the exact partition function.
        "rbm-wide": ("shop", _rbm(20, columns), None),
        "rbm-gaussian": ("shop", _rbm(data=columns, hidden_units="gaussian"), None),
        "rbm-smooth": (
            "shop",
            _rbm(data=numbers, visible_units="softplus", hidden_units="__main__.Tanh"),
            None,
        ),
        "sparse-poisson": ("counts", _rbm(visible_units="poisson"), None),
        "sparse-bernoulli": ("counts", _rbm(visible_units="bernoulli"), None),
        "sparse-kmeans": ("counts", kmeans, None),
        "head-linear": ("shop", _classifier("linear", scaling="standard"), np.arange(90) % 3 - 1),
        "head-kernel": ("shop", _classifier("kernel", scaling="minmax"), shop.label),
        "head-code": ("shop", _classifier("code", **columns), shop.label == "loyal"),
    }


def encoded_and_imputed(encoder, rows):
    return encoder.encode(rows).join(encoder.impute(rows)[encoder.schema.columns])


def record_encoders(folder):
    """Returns each encoder's table."""
    for recipe, options in RECIPE_FITS.items():
        if (folder / recipe).exists():
            continue
        (folder / f"{recipe}.yaml").write_text(command("recipes", recipe))
        cap = ["--trainer.max_epochs=1"] * (recipe == "cluster")
        with _fit(folder, "rows.csv", recipe, *options, "--model.epochs=2", *cap) as checkpoint:
            encoder, rows = lightning_rbm.load("models:/m/1"), read_table(folder, "rows")
            encoder.save(folder / recipe)
            recorded = encoded_and_imputed(encoder, rows)
            recorded.to_csv(folder / f"{recipe}.csv", index=False, float_format="%.6g")
            if recipe == "cluster":
                _copy_checkpoint(checkpoint, folder / "cluster.ckpt")

    fits = estimator_fits(read_table(folder, "shop"))
    for name, (table, estimator, labels) in fits.items():
        if not (folder / name).exists():
            rows = read_table(folder, table)
            rows = rows.drop(columns="label") if table == "shop" else rows
            estimator.set_params(random_state=0).fit(rows, labels).encoder_.save(folder / name)
    if not (folder / "aligned").exists():
        earlier = lightning_rbm.load(folder / "mixture").with_names({0: "First", 4: "Île"})
        refit = fits["mixture"][1].set_params(n_clusters=3, align_to=earlier)
        refit.fit(read_table(folder, "shop").drop(columns="label")).encoder_.save(
            folder / "aligned"
        )
    tables = {name: fit[0] for name, fit in fits.items()}
    return dict.fromkeys(RECIPE_FITS, "rows") | tables | {"aligned": "shop"}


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
    rows = read_table(folder, f"new_{table}")
    calls = encoder_calls(lightning_rbm.load(folder / name), rows)
    # Dates and free text are not exported.
    onnx = {} if table == "orders" else onnx_outputs(folder / name, rows)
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
    with _fit(folder, "shop.csv", recipe, *SHOP_OPTIONS, *options, *more) as last:
        _copy_checkpoint("midway.ckpt", folder / f"{name}.ckpt")
        rows = read_table(folder, "shop")[:12]
        midway = model_class(name).load_from_checkpoint("midway.ckpt").encoder
        end = torch.load(last, weights_only=True)
        recording = {
            "codes": as_json(midway.transform(rows).tolist()),
            "final codes": as_json(lightning_rbm.load("models:/m/1").transform(rows).tolist()),
            "final step": end["global_step"],
            "final epoch": end["epoch"],
        }
        _write_json(folder / f"{name}.json", recording)


def record_run(folder):
    """A finished classifier: its checkpoint, its logged options and its registered model."""
    if (run := folder / "run").exists():
        return
    run.mkdir()
    options = "--model.hidden_sizes=[4,3]", "--model.epochs=2", "--data.test_fraction=0.3"
    with _fit(folder, "shop.csv", "classify", *SHOP_OPTIONS, *options) as checkpoint:
        _copy_checkpoint(checkpoint, run / "last.ckpt")
        from_checkpoint = "--ckpt_path", checkpoint
        new_rows = "--data.path", folder / "new_shop.csv"
        (run / "predict.csv").write_text(command("predict", *from_checkpoint, *new_rows))
        scores = {c: scores_in(command(c, *from_checkpoint)) for c in ("validate", "test")}
        _write_json(run / "scores.json", scores)
        shutil.copy(next(Path().glob("mlartifacts/**/config.yaml")), run)
        model = next(Path().glob("mlartifacts/**/MLmodel")).parent
        _copy_model(model, run / "model")
        served = mlflow.pyfunc.load_model(str(model))
        served.predict(read_table(folder, "new_shop")).to_csv(run / "served.csv", index=False)


@contextlib.contextmanager
def _fit(folder, table, recipe, *options):
    """Fit in an empty working directory, and yield the last checkpoint's path."""
    with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copy(folder / table, ".")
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


def current_format():
    """The format version of a newly saved encoder."""
    with TemporaryDirectory() as scratch:
        RBMTransformer(2, max_epochs=1).fit(np.eye(4)).encoder_.save(scratch)
        return json.loads(Path(scratch, "encoder.json").read_text())["format"]


def record(folder):
    folder.mkdir(exist_ok=True)
    for name, table in make_tables().items():
        if not (path := folder / f"{name}.csv").exists():
            table.to_csv(path, index=False)
    for name, table in record_encoders(folder).items():
        record_outputs(folder, name, table)
    for name, options in INTERRUPTED_FITS.items():
        record_interrupted_fit(folder, name, *options)
    record_run(folder)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    record_names()
    record(HERE / f"format_{current_format()}")
