"""Classes and numbers on mixed tables, beside CatBoost and a linear model."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from benchmarks.fits import Case, cost
from benchmarks.harness import ALL_SETS, UNTRAINED, Benchmark, Scores, timed
from benchmarks.tables import SECONDS, TUNED_ON, as_numbers, by_suite, files, read
from lightning_rbm import PCRBMClassifier, PCRBMRegressor

CLASSIFIERS = {"classify": {}, "classify, one stage": {}, "classify, untrained": UNTRAINED}
REGRESSORS = {"regress": {}, "regress, one stage": {}, "regress, untrained": UNTRAINED}
_split = partial(train_test_split, test_size=0.3, random_state=0)


def _stages(method: str) -> AbstractContextManager[Any]:
    """With one stage, the training labels are learnt to the end of the fit."""
    endless = patch("lightning_rbm.training.stopping._PATIENCE", math.inf)
    return endless if method.endswith("one stage") else nullcontext()


def _catboost(kind: str, **options: Any) -> Any:
    import catboost

    return getattr(catboost, kind)(verbose=0, thread_count=1, allow_writing_files=False, **options)


BASELINE_CLASSIFIERS = {
    "CatBoost": partial(_catboost, "CatBoostClassifier", iterations=400, border_count=64),
    "logistic regression": partial(LogisticRegression, max_iter=500),
}
BASELINE_REGRESSORS = {
    "CatBoost": partial(_catboost, "CatBoostRegressor", border_count=128),
    "ridge regression": partial(RidgeCV, [0.1, 1, 10, 100]),
}


def classification_case(folder: Path, table: str, for_baseline: bool = False) -> Case:
    """Split a table, without its classes of fewer than five rows."""
    rows, labels = read(folder, table, ["classification"])
    is_common = labels.groupby(labels).transform("size") >= 5
    rows, labels = rows[is_common], pd.factorize(labels[is_common], sort=True)[0]
    if for_baseline:
        rows = scale(as_numbers(rows))
    train, test, known, true = _split(rows, labels, stratify=labels)
    return Case(train, known, (test, true))


def classes(folder: Path, table: str, method: str, seed: int) -> Scores:
    """The ROC AUC of each class against the rest, weighted by the classes' sizes."""
    if method in CLASSIFIERS:
        model = PCRBMClassifier(model_options=CLASSIFIERS[method], random_state=seed)
    else:
        model = BASELINE_CLASSIFIERS[method]()
    with _stages(method):
        found = cost(
            [classification_case(folder, table, method not in CLASSIFIERS)], lambda _: model
        )
    return {"roc_auc": found.score, "seconds": found.seconds}


def numbers(folder: Path, table: str, method: str, seed: int) -> Scores:
    """R squared, and the share of the test rows that lie in our 90% intervals."""
    rows, labels = read(folder, table, ["regression"])
    if method in REGRESSORS:
        model = PCRBMRegressor(model_options=REGRESSORS[method], random_state=seed)
    else:
        model, rows = BASELINE_REGRESSORS[method](), scale(as_numbers(rows))
    train, test, known, true = _split(rows, labels)
    with timed() as scores, _stages(method):
        model.fit(train, known)
    if method in REGRESSORS:
        scores = {"coverage": true.between(*model.predict_interval(test).T).mean()} | scores
    return {"r2": r2_score(true, model.predict(test))} | scores


BENCHMARKS = {
    "mixed-classification": Benchmark(
        partial(files, tasks=["classification"]),
        classes,
        by_suite("AUC", "roc_auc") | SECONDS,
        CLASSIFIERS,
        BASELINE_CLASSIFIERS,
        seeds=3,
    ),
    "regression": Benchmark(
        partial(files, tasks=["regression"]),
        numbers,
        by_suite("R²", "r2", TUNED_ON) | {"Coverage": (ALL_SETS, "coverage")} | SECONDS,
        REGRESSORS,
        BASELINE_REGRESSORS,
        seeds=3,
    ),
}
