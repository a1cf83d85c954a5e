"""How often `drift` raises a false alarm, and how often it finds a shift."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import ALL_SETS, Benchmark, Scores
from lightning_rbm import Encoder, RBMDataModule, RBMModule
from lightning_rbm.training.trainer import fit_quietly

# Columns, training rows, new rows, models, and new tables for each model.
_SHAPES = [
    (1, 200, 200, 20, 10),
    (20, 200, 200, 20, 10),
    (20, 200, 1_000_000, 20, 1),
    (20, 10_000, 200, 10, 20),
    (2000, 200, 200, 10, 4),
]
SHAPES = {"{1:,} x {0:,}, then {2:,} new rows".format(*shape): shape for shape in _SHAPES}


def generated(rng: np.random.Generator, n_rows: int, width: int) -> pd.DataFrame:
    """Columns of incomplete normal numbers, long tails, counts and categories, in turn."""
    kinds = [
        lambda: np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
        lambda: rng.lognormal(size=n_rows),
        lambda: rng.poisson(0.3, n_rows),
        lambda: pd.Categorical.from_codes(rng.geometric(0.4, n_rows) % 6, list("abcdef")),
    ]
    return pd.DataFrame({f"x{index}": kinds[index % 4]() for index in range(width)})


def with_reference(rows: pd.DataFrame) -> Encoder:
    """The reference does not depend on the training, so there is hardly any."""
    model = RBMModule(hidden_sizes=[2], epochs=1, seed=0)
    fit_quietly(model, RBMDataModule(rows, batch_size=len(rows)))
    return model.encoder


def alarms(folder: Path, data: str, shape: str, seed: int) -> Scores:
    """The share of tables with any alarm, and with one for a column that is shifted by 0.5."""
    width, n_train, n_new, models, tables = SHAPES[shape]
    rng, found = np.random.default_rng(seed), []
    for _ in range(models):
        encoder = with_reference(generated(rng, n_train, width))
        for rows in (generated(rng, n_new, width) for _ in range(tables)):
            shifted = encoder.drift(rows.assign(x0=rows["x0"] + 0.5))["drifted"]["x0"]
            found.append((encoder.drift(rows)["drifted"].any(), shifted))
    false, true = np.mean(found, 0)
    return {"false_alarms": false, "shifts_found": true}


_SUMMARY = {"False alarms": (ALL_SETS, "false_alarms"), "Shifts found": (ALL_SETS, "shifts_found")}
BENCHMARKS = {"drift": Benchmark(lambda _: ["generated"], alarms, _SUMMARY, SHAPES)}
