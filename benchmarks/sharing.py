"""Synthetic rows in another's hands: what can be learnt from them, and what they give away."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale

from benchmarks import baselines
from benchmarks.density import LABELLED, MAX_ROWS, long_and_narrow
from benchmarks.harness import ALL_SETS, Benchmark, Scores
from benchmarks.tables import as_numbers, files, read
from lightning_rbm import RBMImputer

OURS, TREES, REAL = "density", "sequential trees", "the training rows themselves"


def measure(folder: Path, table: str, method: str, seed: int) -> Scores:
    """Draw rows from a random half of a `table`, with its label as one more column."""
    rows, labels = read(folder, table, LABELLED)
    is_regression = table in files(folder, ["regression"])
    rows = rows[rows.columns[rows.isna().mean() < 0.1]]
    rows = rows.assign(label=labels if is_regression else "class " + labels.astype(str))
    rows = rows[:MAX_ROWS].dropna().sample(frac=1, random_state=0)
    train, others = rows[::2], rows[1::2]
    is_member, scores = np.arange(len(rows)) < len(train), {}
    if method == OURS:
        encoder = RBMImputer(random_state=seed).fit(train).encoder_
        drawn = encoder.sample(len(train), seed=0)
        likelihoods = encoder.log_likelihood(pd.concat([train, others]))
        scores["likelihood_auc"] = roc_auc_score(is_member, likelihoods)
    else:
        drawn = baselines.sequential_trees(train, len(train), seed) if method == TREES else train

    shared = [name for name in rows if name in drawn]
    every = pd.concat([train, others, drawn.astype(rows.dtypes[shared])])[shared]
    real, synthetic = np.split(scale(as_numbers(every)), [len(rows)])
    distances = NearestNeighbors(n_neighbors=1).fit(synthetic).kneighbors(real)[0][:, 0]
    scores["membership_auc"] = roc_auc_score(is_member, -distances)

    _, tested, learnt = np.split(as_numbers(every.drop(columns="label")), [len(train), len(rows)])
    kind = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    predicted = kind(random_state=0).fit(learnt, drawn["label"]).predict(tested)
    if is_regression:
        return scores | {"r2": r2_score(others["label"], predicted)}
    return scores | {"accuracy": accuracy_score(others["label"], predicted)}


BENCHMARKS = {
    "sharing": Benchmark(
        long_and_narrow,
        measure,
        {
            "Membership AUC": (ALL_SETS, "membership_auc"),
            "With the model": (ALL_SETS, "likelihood_auc"),
            "Accuracy": (ALL_SETS, "accuracy"),
            "R²": (ALL_SETS, "r2"),
        },
        [OURS],
        [TREES, REAL],
    )
}
