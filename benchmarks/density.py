"""What the machine does without a label: imputation, outlier scores and synthetic rows."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from benchmarks import baselines
from benchmarks.harness import ALL_SETS, UNTRAINED, Benchmark, Scores, combined, timed
from benchmarks.tables import SECONDS, TUNED_ON, by_suite, files, read
from lightning_rbm import Encoder, MCAEClusterer, PCRBMClassifier, PCRBMRegressor, RBMImputer

# Gaps and samples borrow the tables of these tasks, and use so many of their first rows.
LABELLED, MAX_ROWS = ("classification", "regression"), 2000
DENSITIES = {"density": {}, "density, untrained": UNTRAINED}
FILLERS = {"chained forest": baselines.chained_forest}
SAMPLERS = {"sequential trees": baselines.sequential_trees}
DETECTORS = {
    "isolation forest": baselines.isolation_scores,
    "fifth neighbour": baselines.fifth_neighbour_distances,
}


def long_and_narrow(folder: Path) -> list[str]:
    """Return the labelled tables that have 500 rows or more, and 30 columns or fewer."""
    shapes = {name: read(folder, name, LABELLED)[0].shape for name in files(folder, LABELLED)}
    return [name for name, (n_rows, width) in shapes.items() if n_rows >= 500 and width <= 30]


def fit(
    folder: Path, table: str, method: str, seed: int, rows: pd.DataFrame, labels: pd.Series
) -> Encoder:
    """Fit our `method` to some `rows` of a `table`. Only a supervised one reads the `labels`."""
    if method in DENSITIES:
        model = RBMImputer(model_options=DENSITIES[method])
    elif method == "cluster":
        model = MCAEClusterer(4)
    else:
        model = PCRBMRegressor() if table in files(folder, ["regression"]) else PCRBMClassifier()
    return model.set_params(random_state=seed).fit(rows, labels.loc[rows.index]).encoder_


def _error(true: pd.Series, guess: object) -> float:
    guess = pd.Series(guess, true.index)
    if is_numeric_dtype(true):
        return float(np.sqrt(np.mean(np.square(true - guess.astype(float)))))
    return float(np.mean(true.astype(str) != guess.astype(str)))


def gaps(folder: Path, table: str, method: str, seed: int) -> Scores:
    """Fill a fifth of the cells, and divide the error by that of the column's mean or mode."""
    truth, labels = read(folder, table, LABELLED)
    truth = truth[:MAX_ROWS].dropna(axis=1, how="all")
    truth = truth.astype(dict.fromkeys(truth.select_dtypes(bool), str))
    is_emptied = np.random.default_rng(0).random(truth.shape) < 0.2
    is_emptied[:, 0] &= ~is_emptied.all(1)
    given = truth.mask(is_emptied)
    with timed() as scores:
        if method in FILLERS:
            filled = FILLERS[method](given, seed)
        else:
            encoder = fit(folder, table, method, seed, given, labels)
    if method not in FILLERS:
        filled = encoder.impute(given)
    ratios = {}
    for name, usual in baselines.usual_values(given).items():
        true = truth[name][given[name].isna()].dropna()
        if (plain := _error(true, usual)) > 0:
            ratios[name] = _error(true, filled[name]) / plain
    errors = pd.Series(ratios)
    without_flags = errors[truth.nunique()[errors.index] > 2]
    return {"error": errors.mean(), "error_without_flags": without_flags.mean()} | scores


def samples(folder: Path, table: str, method: str, seed: int) -> Scores:
    """Train on every second complete row, and let boosting tell samples from the other rows."""
    rows, labels = read(folder, table, LABELLED)
    rows = rows[rows.columns[rows.isna().mean() < 0.1]][:MAX_ROWS].dropna()
    train, real = rows[::2], rows[1::2]
    with timed() as scores:
        if method in SAMPLERS:
            drawn = SAMPLERS[method](train, len(real), seed)
        else:
            encoder = fit(folder, table, method, seed, train, labels)
    if method not in SAMPLERS:
        drawn = encoder.sample(len(real), seed=0)
    # A sample lacks the columns that the model leaves out, and a supervised model's has the label.
    types = {c: float if is_numeric_dtype(real[c]) else str for c in real if c in drawn}
    both = pd.concat([part[list(types)].astype(types) for part in (real, drawn)])
    is_real = np.repeat([True, False], len(real))
    judge = HistGradientBoostingClassifier(max_iter=50, random_state=0)
    cells = pd.get_dummies(both).to_numpy(float)
    folds = cross_val_score(judge, cells, is_real, cv=3, scoring="roc_auc")
    return {"roc_auc": folds.mean()} | scores


def outliers(folder: Path, table: str, method: str, seed: int) -> Scores:
    """Fit all rows, and rank them."""
    rows, labels = read(folder, table, ["outliers"])
    if method in DETECTORS:
        oddness = DETECTORS[method](rows, seed)
    else:
        oddness = -RBMImputer(random_state=seed).fit(rows).encoder_.score_samples(rows)
    return {"roc_auc": roc_auc_score(labels, oddness)}


_ERRORS = (
    by_suite("Error", "error") | {"Without flags": (ALL_SETS, "error_without_flags")} | SECONDS
)
_AUCS = by_suite("AUC", "roc_auc") | SECONDS
BENCHMARKS = {
    "gaps": Benchmark(long_and_narrow, gaps, _ERRORS, DENSITIES, FILLERS, seeds=3),
    "samples": Benchmark(long_and_narrow, samples, _AUCS, DENSITIES, SAMPLERS, seeds=3),
    "outliers": Benchmark(
        partial(files, tasks=["outliers"]),
        outliers,
        by_suite("AUC", "roc_auc", TUNED_ON),
        ["density"],
        DETECTORS,
    ),
}
BENCHMARKS["every-recipe"] = combined(
    {name: BENCHMARKS[name] for name in ("gaps", "samples")},
    ["density", "cluster", "classify or regress"],
    {"Imputation error": ("gaps", "error"), "Samples' AUC": ("samples", "roc_auc")},
    prefix="benchmarks/",
)
