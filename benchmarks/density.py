"""What the density does without labels: it fills gaps, flags outliers and draws synthetic rows."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from benchmarks.baselines import chained_forest, copula_rows
from benchmarks.harness import ALL_SETS, COLUMNS, Benchmark, Options, main, with_means
from lightning_rbm import MCAEClusterer, RBMImputer
from lightning_rbm.encoder.encoder import Encoder

MIXED_TABLES = (
    *("penguins", "credit_approval", "dry_bean", "adult", "california_housing"),
    *("wholesale", "wireless", "concrete"),
)
OUTLIER_TABLES = "annthyroid", "cardio", "vowels", "pima", "satimage2", "pageblocks"
UNTRAINED = {"learning_rate": 0.0, "epochs": 1}
SEEDS = 3


def read(folder: Path, name: str) -> tuple[pd.DataFrame, pd.Series]:
    """Return the columns and the labels of the table `name` in `folder`/wider."""
    rows = pd.read_csv(next(folder.glob(f"wider/*/{name}.csv.gz")))
    return rows.drop(columns="label"), rows["label"]


def with_gaps(rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return `rows` with a random fifth of the cells emptied."""
    return rows.mask(np.random.default_rng(seed).random(rows.shape) < 0.2)


def figures(
    options: Options,
    tables: Iterable[str],
    methods: Mapping[str, Any],
    measure: Callable[[pd.DataFrame, pd.Series, Any, int], Mapping[str, float]],
    seeds: int = SEEDS,
) -> pd.DataFrame:
    """Return the scores that `measure` gives each of the `methods` on each of the `tables`."""
    found = []
    for table in tables:
        rows, labels = read(options.folder, table)
        for name, method in methods.items():
            with warnings.catch_warnings(action="ignore"):
                runs = pd.DataFrame(measure(rows, labels, method, s) for s in options.seeds(seeds))
            found += [(table, name, score, runs[score].mean(), runs[score].std()) for score in runs]
            print(table, name, runs.mean().round(3).to_dict(), flush=True)
    return with_means(pd.DataFrame(found, columns=COLUMNS))


def _density(rows: pd.DataFrame, seed: int, **options: Any) -> Encoder:
    return RBMImputer(model_options=options, random_state=seed).fit(rows).encoder_


def _cluster(rows: pd.DataFrame, seed: int) -> Encoder:
    return MCAEClusterer(4, random_state=seed).fit(rows).encoder_


MODELS: dict[str, Callable[[pd.DataFrame, int], Encoder]] = {
    "density": _density,
    "density, untrained": partial(_density, **UNTRAINED),
    "cluster": _cluster,
}


def _ours(use: Callable[[Encoder, pd.DataFrame, int], Any]) -> dict[str, Callable[..., Any]]:
    """For each of `MODELS`, a function of rows and a seed that fits it and makes `use` of it."""
    return {
        name: lambda rows, seed, fit=fit: use(fit(rows, seed), rows, seed)
        for name, fit in MODELS.items()
    }


def _gap_error(rows: pd.DataFrame, _: pd.Series, impute: Any, seed: int) -> dict[str, float]:
    truth = rows[:2000]
    given = with_gaps(truth, seed)
    filled, ratios = impute(given, seed), []
    for name, column in truth.items():
        asked = given[name].isna() & column.notna()
        true, guess = column[asked], filled[name][asked]
        if pd.api.types.is_numeric_dtype(column):
            plain = given[name].mean()
            ratios.append(np.sqrt(((guess - true) ** 2).mean() / ((plain - true) ** 2).mean()))
        else:
            ratios.append((guess != true).mean() / (given[name].mode()[0] != true).mean())
    return {"relative_error": float(np.mean(ratios))}


def gaps(options: Options) -> pd.DataFrame:
    """Fill a fifth of the cells, and divide the error by that of the column's mean or mode."""
    ours = _ours(lambda model, rows, _: model.impute(rows))
    methods = options.select(ours, {"chained forest": chained_forest})
    return figures(options, MIXED_TABLES, methods, _gap_error)


def _outlier_auc(rows: pd.DataFrame, labels: pd.Series, score: Any, seed: int) -> dict[str, float]:
    return {"roc_auc": roc_auc_score(labels, -score(rows, seed))}


def _isolation_forest(rows: pd.DataFrame, seed: int) -> np.ndarray:
    return IsolationForest(n_estimators=300, random_state=seed).fit(rows).score_samples(rows)


def outliers(options: Options) -> pd.DataFrame:
    """Fit all rows without their labels, and rank them."""
    ours = _ours(lambda model, rows, _: model.score_samples(rows))
    methods = options.select(ours, {"IsolationForest": _isolation_forest})
    return figures(options, OUTLIER_TABLES, methods, _outlier_auc)


def _sample_auc(rows: pd.DataFrame, _: pd.Series, sample: Any, seed: int) -> dict[str, float]:
    rows = rows[:2000].dropna()
    train, others = rows[::2], rows[1::2]
    drawn = sample(train, seed).reindex(columns=rows.columns)
    both = pd.get_dummies(pd.concat([others, drawn], ignore_index=True))
    is_drawn = np.arange(len(both)) >= len(others)
    judge = HistGradientBoostingClassifier(max_iter=50, random_state=seed)
    scores = cross_val_score(judge, both.to_numpy(float), is_drawn, cv=3, scoring="roc_auc")
    return {"roc_auc": scores.mean()}


def samples(options: Options) -> pd.DataFrame:
    """Train on every second complete row, and let boosting tell samples from the other rows."""
    ours = _ours(lambda model, rows, seed: model.sample(len(rows), seed))
    methods = options.select(ours, {"Gaussian copula": copula_rows})
    return figures(options, MIXED_TABLES, methods, _sample_auc)


def by_table(tables: Iterable[str], score: str) -> dict[str, tuple[str, str]]:
    """Return the columns of a summary: the `score` on each of the `tables`, and its mean."""
    return {table: (table, score) for table in tables} | {"Mean": (ALL_SETS, score)}


BENCHMARKS = {
    "gaps": Benchmark(gaps, by_table(MIXED_TABLES, "relative_error")),
    "outliers": Benchmark(outliers, by_table(OUTLIER_TABLES, "roc_auc")),
    "samples": Benchmark(samples, by_table(MIXED_TABLES, "roc_auc")),
}

if __name__ == "__main__":
    main(__doc__, BENCHMARKS)
