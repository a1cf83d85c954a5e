"""`classify` beside its baselines and without its parts; with few labels; with views missing."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.clustering import MFEAT
from benchmarks.harness import compare, main, table
from lightning_rbm import PCRBMClassifier
from lightning_rbm.comparison.cases import Case
from lightning_rbm.evaluation import markdown
from lightning_rbm.recipe_files import read_config

PAPER = read_config("compare-pcrbm")
BASELINES = ["logistic regression", "SVM", "random forest"]
# From the paper's method to `classify`, one step at a time; then `classify` without its RBMs.
_PAPER = read_config("pcrbm-paper")["model"]["init_args"]
STEPS = {
    "pcrbm-paper": _PAPER,
    "+ one joint head on the code, tuned and calibrated": _PAPER | {"heads": "code"},
    "+ blocks across views, in place of consistency": {"heads": "code"},
    "+ the mixture of heads: classify": {},
    "classify with untrained RBMs": {"learning_rate": 0.0, "epochs": 1},
}


def five_sets(folder: Path) -> str:
    methods = {name: PAPER["methods"][name] for name in ["classify", *BASELINES]}
    report = compare("pcrbm", folder, PAPER | {"methods": methods, "seeds": [0, 1, 2]})
    log_loss = report.table("log_loss")[["classify", "logistic regression"]]
    scores = report.table("accuracy").join(log_loss.add_suffix(", log loss"))
    means = ", ".join(
        f"{name} {100 * mean:.2f}%" for name, mean in report.grid("accuracy_mean").mean().items()
    )
    return f"{markdown.table(scores, 'Accuracy')}\n\nMean accuracy: {means}."


@cache
def _mfeat(folder: Path) -> tuple[pd.DataFrame, np.ndarray, dict[str, list[str]]]:
    case = Case.read("mfeat", MFEAT, folder)
    return pd.DataFrame(case.table.numbers, columns=case.table.names), case.labels, case.views


def _few_labels(folder: Path, arguments: dict[str, Any] | None, draws: int) -> list[float]:
    """Accuracy on the unlabelled rows, with 3 labels a class. None is logistic regression."""
    rows, truth, views = _mfeat(folder)
    accuracies = []
    for draw in range(draws):
        rng = np.random.default_rng(draw)
        chosen = [rng.choice(np.flatnonzero(truth == c), 3, replace=False) for c in range(10)]
        known = np.isin(np.arange(len(truth)), chosen)
        if arguments is None:
            scaled = StandardScaler().fit_transform(rows)
            guesses = (
                LogisticRegression(max_iter=1000).fit(scaled[known], truth[known]).predict(scaled)
            )
        else:
            model = PCRBMClassifier(
                views, unlabelled=-1, model_options=arguments, random_state=draw
            )
            guesses = model.fit(rows, np.where(known, truth, -1)).predict(rows)
        accuracies.append(float((guesses == truth)[~known].mean()))
    return accuracies


def few_labels(folder: Path) -> str:
    ours, theirs = (_few_labels(folder, arguments, draws=5) for arguments in ({}, None))
    return (
        f"`classify` gets {np.mean(ours):.3f} ± {np.std(ours, ddof=1):.3f} and logistic regression "
        f"{np.mean(theirs):.3f} ± {np.std(theirs, ddof=1):.3f}."
    )


def ablation(folder: Path) -> str:
    methods = {name: {"recipe": "classify", "init_args": step} for name, step in STEPS.items()}
    report = compare("pcrbm", folder, PAPER | {"methods": methods})
    scores = {
        "Five sets, accuracy": report.grid("accuracy_mean").mean(),
        "Five sets, log loss": report.grid("log_loss_mean").mean(),
        "mfeat, 3 labels a class": {
            n: np.mean(_few_labels(folder, s, 2)) for n, s in STEPS.items()
        },
    }
    return table(pd.DataFrame(scores).loc[list(STEPS)], "")


def missing_views(folder: Path) -> str:
    rows, truth, views = _mfeat(folder)
    rng = np.random.default_rng(0)
    train, test = np.split(rng.permutation(len(rows)), [len(rows) * 3 // 5])
    known, new = rows.iloc[train], rows.iloc[test]
    model = PCRBMClassifier(views, random_state=0).fit(known, truth[train])

    accuracy = {}
    for missing in (0, 2, 4):
        lacks = rng.random((len(new), len(views))).argsort(1) < missing
        holed = new.mask(lacks.repeat([len(columns) for columns in views.values()], axis=1))
        accuracy[str(missing)] = [model.score(holed, truth[test])]

    errors = {}
    centre, spread = known.mean(), known.std()
    neighbours = KNNImputer(n_neighbors=5).fit((known - centre) / spread)
    for view, columns in views.items():
        holed = new.mask(np.broadcast_to(new.columns.isin(columns), new.shape))
        by_neighbours = neighbours.set_output(transform="pandas").transform(
            (holed - centre) / spread
        )
        guesses = {
            "impute": model.encoder_.impute(holed),
            "5 nearest neighbours": by_neighbours * spread + centre,
            "column means": holed.fillna(centre),
        }
        errors[view] = {
            name: (((guess - new) / spread)[columns] ** 2).mean(axis=None) ** 0.5
            for name, guess in guesses.items()
        }
    return "\n\n".join(
        [
            table(pd.DataFrame(accuracy, ["Accuracy"]), "Views missing from each test row"),
            table(pd.DataFrame(errors), "Error of the imputed view"),
        ]
    )


if __name__ == "__main__":
    parts = {
        "five-sets": five_sets,
        "few-labels": few_labels,
        "missing-views": missing_views,
        "classification-ablation": ablation,
    }
    main(__doc__, parts)
