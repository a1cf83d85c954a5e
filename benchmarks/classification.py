"""Classification quality: `classify` and its baselines, few labels, missing views, an ablation."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.clustering import MFEAT
from benchmarks.harness import ALL_SETS, COLUMNS, Benchmark, Options, compare, main
from lightning_rbm import PCRBMClassifier, RBMImputer
from lightning_rbm.comparison.plan import LabelledData
from lightning_rbm.storage.recipes import read_config

PAPER = read_config("compare-pcrbm")
MFEAT_VIEWS = list(MFEAT["views"])
MISSING_COUNTS = (0, 2, 4)

_PAPER_MODEL = read_config("pcrbm-paper")["model"]["init_args"]
# From the paper's method to `classify`, one change at a time; then `classify` without training.
STEPS = {
    "pcrbm-paper": _PAPER_MODEL,
    "+ one tuned head on the joint code": _PAPER_MODEL | {"heads": "code"},
    "+ block loss in place of consistency": {"heads": "code"},
    "+ mixture of heads (classify)": {},
    "classify with untrained RBMs": {"learning_rate": 0.0, "epochs": 1, "density_epochs": 0},
}


def five_sets(options: Options) -> pd.DataFrame:
    """Cross-validate `classify` and the baselines on the PCRBM paper's five sets."""
    baselines = {n: PAPER["methods"][n] for n in ("logistic regression", "SVM", "random forest")}
    methods = options.select({"classify": {"recipe": "classify"}}, baselines)
    return compare(options, PAPER | {"methods": methods, "seeds": options.seeds(3)})


@cache
def _mfeat(folder: Path) -> tuple[pd.DataFrame, np.ndarray, dict[str, list[str]]]:
    case = LabelledData.read("mfeat", MFEAT, folder)
    return pd.DataFrame(case.table.numbers, columns=case.table.names), case.labels, case.views


def _few_labels_accuracy(folder: Path, arguments: dict[str, Any] | None, seed: int) -> float:
    """Accuracy on the unlabelled rows. `arguments` are the model's, or None for the baseline."""
    rows, truth, views = _mfeat(folder)
    rng = np.random.default_rng(seed)
    chosen = [rng.choice(np.flatnonzero(truth == c), 3, replace=False) for c in range(10)]
    known = np.isin(np.arange(len(truth)), chosen)
    if arguments is None:
        scaled = StandardScaler().fit_transform(rows)
        baseline = LogisticRegression(max_iter=1000).fit(scaled[known], truth[known])
        predicted = baseline.predict(scaled)
    else:
        model = PCRBMClassifier(views, unlabelled=-1, model_options=arguments, random_state=seed)
        predicted = model.fit(rows, np.where(known, truth, -1)).predict(rows)
    return float((predicted == truth)[~known].mean())


def _few_labels(options: Options, methods: dict[str, Any], draws: int) -> pd.DataFrame:
    figures = []
    for name, arguments in methods.items():
        scores = pd.Series(
            _few_labels_accuracy(options.folder, arguments, seed) for seed in options.seeds(draws)
        )
        figures.append(("mfeat", name, "accuracy", scores.mean(), scores.std()))
    return pd.DataFrame(figures, columns=COLUMNS)


def few_labels(options: Options) -> pd.DataFrame:
    """Classify mfeat from three labelled rows of each class."""
    return _few_labels(options, options.select({"classify": {}}, {"logistic regression": None}), 5)


def ablation(options: Options) -> pd.DataFrame:
    """Score each step from the paper's method to `classify`."""
    steps = options.select(STEPS, {})
    methods = {name: {"recipe": "classify", "init_args": step} for name, step in steps.items()}
    return pd.concat(
        [compare(options, PAPER | {"methods": methods}), _few_labels(options, steps, 2)]
    )


def _split(n_rows: int, rng: np.random.Generator) -> list[np.ndarray]:
    return np.split(rng.permutation(n_rows), [n_rows * 3 // 5])


@cache
def _fitted_on_mfeat(folder: Path) -> PCRBMClassifier:
    rows, truth, views = _mfeat(folder)
    train, _ = _split(len(rows), np.random.default_rng(0))
    return PCRBMClassifier(views, random_state=0).fit(rows.iloc[train], truth[train])


def missing_views(options: Options) -> pd.DataFrame:
    """Classify mfeat's test rows with some views removed from each, at random."""
    rows, truth, views = _mfeat(options.folder)
    model, rng = _fitted_on_mfeat(options.folder), np.random.default_rng(0)
    _, test = _split(len(rows), rng)
    widths = [len(columns) for columns in views.values()]
    figures = []
    for count in MISSING_COUNTS:
        missing = rng.random((len(test), len(views))).argsort(1) < count
        accuracy = model.score(rows.iloc[test].mask(missing.repeat(widths, axis=1)), truth[test])
        figures.append((f"mfeat, {count} missing", "classify", "accuracy", accuracy, np.nan))
    return pd.DataFrame(figures, columns=COLUMNS)


def imputation(options: Options) -> pd.DataFrame:
    """Impute each view of mfeat's test rows from the other five."""
    rows, _, views = _mfeat(options.folder)
    model = _fitted_on_mfeat(options.folder)
    train, test = _split(len(rows), np.random.default_rng(0))
    known, new = rows.iloc[train], rows.iloc[test]
    mean, std = known.mean(), known.std()
    knn = KNNImputer(n_neighbors=5).set_output(transform="pandas").fit((known - mean) / std)
    baselines = {
        "5 nearest neighbours": lambda frame: knn.transform((frame - mean) / std) * std + mean,
        "column means": lambda frame: frame.fillna(mean),
    }
    figures = []
    density = RBMImputer(views, random_state=0).fit(known)
    ours = {"classify": model.encoder_.impute, "density": density.encoder_.impute}
    for name, impute in options.select(ours, baselines).items():
        for view, columns in views.items():
            imputed = impute(new.mask(np.broadcast_to(new.columns.isin(columns), new.shape)))
            error = (((imputed - new) / std)[columns] ** 2).mean(axis=None) ** 0.5
            figures.append((view, name, "rmse", error, np.nan))
    return pd.DataFrame(figures, columns=COLUMNS)


_MEAN_SCORES = {"Accuracy": (ALL_SETS, "accuracy"), "Log loss": (ALL_SETS, "log_loss")}
BENCHMARKS = {
    "classification": Benchmark(five_sets, _MEAN_SCORES),
    "few-labels": Benchmark(few_labels, {"Accuracy": ("mfeat", "accuracy")}),
    "missing-views": Benchmark(
        missing_views,
        {f"{n} views missing": (f"mfeat, {n} missing", "accuracy") for n in MISSING_COUNTS},
    ),
    "imputation": Benchmark(imputation, {view: (view, "rmse") for view in MFEAT_VIEWS}),
    "classification-ablation": Benchmark(
        ablation, _MEAN_SCORES | {"Accuracy with few labels": ("mfeat", "accuracy")}
    ),
}

if __name__ == "__main__":
    main(__doc__, BENCHMARKS)
