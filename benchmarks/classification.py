"""`classify` with several views: the paper's sets, few labels, missing views, and an ablation."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from benchmarks.clustering import MFEAT
from benchmarks.harness import ALL_SETS, UNTRAINED, Benchmark, Scores, combined, compare
from lightning_rbm import PCRBMClassifier, RBMImputer
from lightning_rbm.comparison.plan import LabelledData
from lightning_rbm.storage.recipes import read_config

PAPER = read_config("compare-pcrbm")
MISSING_COUNTS = (0, 2, 4, 5)
ABLATIONS = {
    "classify": {},
    "no consistency": {"consistency": 0},
    "no hidden-cell loss": {"eta": 0},
    "no block loss": {"block_weight": 0, "view_block_weight": 0},
    "untrained": UNTRAINED,
}
_IMPUTERS = {"5 nearest neighbours": KNNImputer, "column means": SimpleImputer}


@cache
def _mfeat(folder: Path) -> tuple[pd.DataFrame, np.ndarray, dict[str, list[str]]]:
    case = LabelledData.read("mfeat", MFEAT, folder)
    return pd.DataFrame(case.table.numbers, columns=case.table.names), case.labels, case.views


def few_labels(folder: Path, _: str, method: str, seed: int) -> Scores:
    """Classify the other rows of mfeat from three labelled rows of each class."""
    rows, truth, views = _mfeat(folder)
    rng = np.random.default_rng(seed)
    chosen = [rng.choice(np.flatnonzero(truth == c), 3, replace=False) for c in range(10)]
    known = np.isin(np.arange(len(truth)), chosen)
    if method in ABLATIONS:
        options = ABLATIONS[method]
        model = PCRBMClassifier(views, unlabelled=-1, model_options=options, random_state=seed)
        model.fit(rows, np.where(known, truth, -1))
    else:
        rows = scale(rows)
        model = LogisticRegression(max_iter=1000).fit(rows[known], truth[known])
    return {"accuracy": model.score(rows[~known], truth[~known])}


def _split(n_rows: int, rng: np.random.Generator) -> list[np.ndarray]:
    return np.split(rng.permutation(n_rows), [n_rows * 3 // 5])


@cache
def _fitted_on_mfeat(folder: Path, method: str, seed: int) -> PCRBMClassifier | RBMImputer:
    rows, truth, views = _mfeat(folder)
    train, _ = _split(len(rows), np.random.default_rng(0))
    kind = RBMImputer if method == "density" else PCRBMClassifier
    model = kind(views, model_options=ABLATIONS.get(method), random_state=seed)
    return model.fit(rows.iloc[train], truth[train])


def missing_views(folder: Path, _: str, method: str, seed: int) -> Scores:
    """Classify mfeat's test rows with some views removed from each, at random."""
    rows, truth, views = _mfeat(folder)
    model, rng = _fitted_on_mfeat(folder, method, seed), np.random.default_rng(0)
    test = _split(len(rows), rng)[1]
    widths, scores = [len(columns) for columns in views.values()], {}
    for count in MISSING_COUNTS:
        missing = rng.random((len(test), len(views))).argsort(1) < count
        fewer = rows.iloc[test].mask(missing.repeat(widths, axis=1))
        scores[f"accuracy_without_{count}"] = model.score(fewer, truth[test])
    return scores


def imputation(folder: Path, _: str, method: str, seed: int) -> Scores:
    """Impute each view of mfeat's test rows from the other five, and return its RMSE."""
    rows, _labels, views = _mfeat(folder)
    known, new = (rows.iloc[part] for part in _split(len(rows), np.random.default_rng(0)))
    if method in _IMPUTERS:
        known, new = ((part - known.mean()) / known.std() for part in (known, new))
        impute = _IMPUTERS[method]().set_output(transform="pandas").fit(known).transform
    else:
        impute = _fitted_on_mfeat(folder, method, seed).encoder_.impute
    scores = {}
    for view, columns in views.items():
        imputed = impute(new.mask(np.broadcast_to(new.columns.isin(columns), new.shape)))
        scores[view] = (((imputed - new) / known.std())[columns] ** 2).mean(axis=None) ** 0.5
    return scores


_on_mfeat = partial(Benchmark, lambda _: ["mfeat"])
_WITHOUT = {f"{n} views missing": f"accuracy_without_{n}" for n in MISSING_COUNTS}
BENCHMARKS = {
    "classification": Benchmark(
        lambda _: PAPER["data"],
        partial(compare, PAPER),
        {"Accuracy": (ALL_SETS, "accuracy"), "Log loss": (ALL_SETS, "log_loss")},
        ["classify"],
        ["logistic regression", "SVM", "random forest"],
        seeds=3,
    ),
    "few-labels": _on_mfeat(
        few_labels, {"Accuracy": ("mfeat", "accuracy")}, ["classify"], ["logistic regression"], 3
    ),
    "missing-views": _on_mfeat(
        missing_views, {heading: ("mfeat", s) for heading, s in _WITHOUT.items()}, ["classify"]
    ),
}
BENCHMARKS["classification-ablation"] = combined(
    {name: BENCHMARKS[name] for name in ("few-labels", "missing-views")},
    ABLATIONS,
    {
        "Few labels": ("few-labels", "accuracy"),
        **{heading: ("missing-views", score) for heading, score in _WITHOUT.items()},
    },
)
BENCHMARKS["imputation"] = _on_mfeat(
    imputation,
    {view: ("mfeat", view) for view in MFEAT["views"]},
    ["density", "classify"],
    _IMPUTERS,
)
