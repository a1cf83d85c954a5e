"""Classes and numbers on mixed tables, with few or all labels and with gaps, beside boosting."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks.density import UNTRAINED, by_table, figures, with_gaps
from benchmarks.harness import ALL_SETS, Benchmark, Options, main
from lightning_rbm import PCRBMClassifier, PCRBMRegressor

CLASS_TABLES = "adult", "german_credit", "phoneme", "credit_default"
NUMBER_TABLES = "ames", "bike_sharing", "concrete", "california_housing"
FEW_LABELS = 50, 200
# Fits a model to rows, their labels with NaN for a hidden one, and a seed.
Fit = Callable[[pd.DataFrame, pd.Series, int], Any]


def _classify(rows: pd.DataFrame, labels: pd.Series, seed: int, **options: Any) -> Any:
    model = PCRBMClassifier(unlabelled=-1, model_options=options, random_state=seed)
    return model.fit(rows, labels.fillna(-1).astype(int))


def _label_unit(rows: pd.DataFrame, labels: pd.Series, seed: int, **options: Any) -> Any:
    """The density does not read the stacks, so they and the heads train as little as they can."""
    idle = {"epochs": 1, "head_steps": 1, "density_epochs": 12}
    model = _classify(rows, labels, seed, **idle, **options)
    model.encoder_.density.label_share.fill_(1)
    return model


def _regress(rows: pd.DataFrame, labels: pd.Series, seed: int, **options: Any) -> Any:
    model = PCRBMRegressor(unlabelled=np.nan, model_options=options, random_state=seed)
    return model.fit(rows, labels)


def _boost(kind: Any, rows: pd.DataFrame, labels: pd.Series, seed: int) -> Any:
    known = labels.notna()
    # With the default of 20 rows a leaf, 50 labels would allow a single split.
    model = kind(min_samples_leaf=min(20, known.sum() // 10), random_state=seed)
    return model.fit(rows[known], labels[known])


def _roc_auc(model: Any, rows: pd.DataFrame, labels: pd.Series) -> Iterator[tuple[str, float]]:
    yield "roc_auc", roc_auc_score(labels, model.predict_proba(rows)[:, 1])


def _r2(model: Any, rows: pd.DataFrame, labels: pd.Series) -> Iterator[tuple[str, float]]:
    yield "r2", r2_score(labels, model.predict(rows))
    if isinstance(model, PCRBMRegressor):
        yield "coverage", labels.between(*model.predict_interval(rows).T).mean()


def _scores(
    rows: pd.DataFrame, labels: pd.Series, fit: Fit, seed: int, *, classes: bool
) -> dict[str, float]:
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    labels = labels.astype("category").cat.codes if classes else labels
    train, test = train_test_split(
        rows.index, test_size=0.3, random_state=0, stratify=labels if classes else None
    )
    gappy = with_gaps(rows.loc[test], seed).dropna(how="all")
    score, scores = _roc_auc if classes else _r2, {}
    for count in (*FEW_LABELS, None):
        known = labels[train].sample(count or len(train), random_state=seed)
        model = fit(rows.loc[train], known.reindex(train), seed)
        for suffix, asked in (("", rows.loc[test]), ("_gaps", gappy)):
            for name, value in score(model, asked, labels[asked.index]):
                scores[f"{name}{f'_{count}' if count else ''}{suffix}"] = value
    return scores


def classes(options: Options) -> pd.DataFrame:
    """Rank the test rows of four tables of two classes."""
    ours: dict[str, Fit] = {
        "classify": _classify,
        "classify, untrained": partial(_classify, **UNTRAINED, density_epochs=0),
        "label unit alone": _label_unit,
        "label unit alone, other columns not modelled": partial(_label_unit, density_weight=0),
    }
    methods = options.select(ours, {"boosting": partial(_boost, HistGradientBoostingClassifier)})
    return figures(options, CLASS_TABLES, methods, partial(_scores, classes=True), seeds=2)


def numbers(options: Options) -> pd.DataFrame:
    """Predict the test rows of four tables with a numeric label."""
    ours: dict[str, Fit] = {
        "regress": _regress,
        "regress, untrained": partial(_regress, **UNTRAINED),
        "regress, other columns not modelled": partial(_regress, density_weight=0),
    }
    methods = options.select(ours, {"boosting": partial(_boost, HistGradientBoostingRegressor)})
    return figures(options, NUMBER_TABLES, methods, partial(_scores, classes=False), seeds=2)


def _summary(tables: tuple[str, ...], score: str) -> dict[str, tuple[str, str]]:
    few = {f"{count} labels": (ALL_SETS, f"{score}_{count}") for count in FEW_LABELS}
    return by_table(tables, score) | few | {"Test gaps": (ALL_SETS, f"{score}_gaps")}


BENCHMARKS = {
    "mixed-classification": Benchmark(classes, _summary(CLASS_TABLES, "roc_auc")),
    "regression": Benchmark(
        numbers, _summary(NUMBER_TABLES, "r2") | {"Coverage": (ALL_SETS, "coverage")}
    ),
}

if __name__ == "__main__":
    main(__doc__, BENCHMARKS)
