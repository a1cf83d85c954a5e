"""Stores today's models and public names, which later releases must honour.

After adding a public name, run `python tests/promises/record.py`. It adds to the list, and writes
models only for a format version that has none yet. Never edit or remove what it has stored.
"""

import argparse
import contextlib
import inspect
import io
import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import lightning_rbm
from lightning_rbm import cli
from lightning_rbm.encoder.storage import FORMAT
from lightning_rbm.recipe_files import RECIPES

HERE = Path(__file__).parent
VIEWS = "--data.views={a: [x, y], b: [flag, word]}"
FITS = {
    "cluster": ["--model.n_clusters=2", "--model.hidden_sizes=[4,3]", VIEWS],
    "classify": ["--model.hidden_sizes=[4,3]", "--model.hidden_units=arcsinh", VIEWS],
    "mcae-paper": ["--model.n_clusters=2"],
    "mcrrbm": ["--model.n_clusters=2"],
    "mcrgrbm": ["--model.n_clusters=2", "--model.readout=spectral"],
    "pcrbm-paper": ["--model.hidden_sizes=[4]", VIEWS],
}


def public_names():
    names = {f"recipe {name}" for name in RECIPES}
    for name in lightning_rbm.__all__:
        thing = getattr(lightning_rbm, name)
        names.add(name)
        ours = [
            base for base in getattr(thing, "__mro__", []) if "lightning_rbm" in base.__module__
        ]
        for function in [vars(base).get("__init__") for base in ours] if ours else [thing]:
            names |= _arguments(name, function)
        if name == "Encoder" or hasattr(thing, "get_params"):
            documented = (HERE.parents[1] / "docs/python.md").read_text()
            for member in (m for m in dir(thing) if re.search(rf"`{m}[`(]", documented)):
                names |= {f"{name}.{member}"} | _arguments(
                    f"{name}.{member}", getattr(thing, member)
                )
    for command in cli._COMMANDS:
        flag = "--help_all" if cli._COMMANDS[command][0] == "training" else "--help"
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            cli.main([command, flag])
        flags = re.findall(
            r"^  (?:-\w[^,]*, )?(--(?!trainer)[\w.]+)", text.getvalue(), re.MULTILINE
        )
        names |= {f"lightning {command} {flag}" for flag in flags}
    return names


def _arguments(owner, function):
    """Positional ones with their place, which must not change either."""
    if not inspect.isfunction(function):
        return set()
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return {f"{owner}({p.name}=)" for p in parameters if p.kind is not p.VAR_KEYWORD} | {
        f"{owner}({place}: {p.name})"
        for place, p in enumerate(parameters)
        if p.kind is p.POSITIONAL_OR_KEYWORD and function.__name__ != "__init__"
    }


def record_models(folder):
    folder.mkdir()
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
    rows.to_csv(folder / "rows.csv", index=False)
    for recipe, options in FITS.items():
        shutil.copy(RECIPES[recipe], folder)
        with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            shutil.copy(folder / "rows.csv", ".")
            data = ["--data.path=rows.csv", "--data.label=label", "--run.pictures=false"]
            short = (
                ["--model.epochs=2", "--trainer.max_epochs=1"]
                if recipe == "cluster"
                else ["--model.epochs=2"]
            )
            cli.main(["fit", "-c", recipe, *data, *options, *short, "--registry.name=m"])
            encoder = lightning_rbm.load("models:/m/1")
            encoder.save(folder / recipe)
            encoder.encode(rows).join(encoder.impute(rows)).to_csv(
                folder / f"{recipe}.csv", index=False, float_format="%.6g"
            )
            if recipe == "cluster":
                shutil.copy(next(Path().glob("checkpoints/*/last.ckpt")), folder / "cluster.ckpt")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    listed = HERE / "public_names.txt"
    known = set(listed.read_text().splitlines()) if listed.exists() else set()
    listed.write_text("".join(f"{name}\n" for name in sorted(known | public_names())))
    if not (folder := HERE.absolute() / f"format_{FORMAT}").exists():
        record_models(folder)
