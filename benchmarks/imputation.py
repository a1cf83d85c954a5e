"""Multiple imputation: the bias of pooled estimates, and how often their 95% intervals hold."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import Benchmark, Scores
from lightning_rbm import RBMImputer

TABLES, DRAWS = 100, 20
# The mean of y, its slope on x, and its coefficient in the log-odds of the event.
TRUTH = {"mean": 1.0, "slope": 0.8, "logistic": 0.7}
SETS = {f"{n_rows:,} rows": n_rows for n_rows in (200, 2000)}


def incomplete_table(n_rows: int, seed: int) -> pd.DataFrame:
    """Generate a table that lacks about 40% of y, with chances that depend on x and the event."""
    rng = np.random.default_rng(seed)
    x, z = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], n_rows).T
    y = TRUTH["mean"] + TRUTH["slope"] * x + 0.5 * z + rng.normal(size=n_rows)
    event = rng.random(n_rows) < special.expit(TRUTH["logistic"] * (y - 1) - 0.5 * x)
    y[rng.random(n_rows) < special.expit(x + event - 1)] = np.nan
    return pd.DataFrame({"x": x, "z": z, "y": y, "event": event.astype(float)})


def estimates(rows: pd.DataFrame) -> np.ndarray:
    """Each quantity of `TRUTH` in complete `rows`, and its squared standard error."""
    y, n_rows = rows["y"].to_numpy(), len(rows)
    linear, logistic = (np.c_[rows[names], np.ones(n_rows)] for names in (["x", "z"], ["y", "x"]))
    slopes, (squares,), *_ = np.linalg.lstsq(linear, y)
    model = LogisticRegression(C=np.inf, fit_intercept=False).fit(logistic, rows["event"])
    information = logistic.T * model.predict_proba(logistic).prod(1) @ logistic
    return np.array(
        [
            [y.mean(), y.var(ddof=1) / n_rows],
            [slopes[0], squares / (n_rows - 3) * np.linalg.inv(linear.T @ linear)[0, 0]],
            [model.coef_[0, 0], np.linalg.inv(information)[0, 0]],
        ]
    )


def pooled(draws: list[pd.DataFrame]) -> tuple[np.ndarray, np.ndarray]:
    """The `estimates` of some `draws` and their 95% margins, by Rubin's rules."""
    values, variances = np.array(list(map(estimates, draws))).T
    between = (1 + 1 / len(draws)) * values.var(1, ddof=1)
    total = variances.mean(1) + between
    freedom = (len(draws) - 1) * (total / between) ** 2
    return values.mean(1), stats.t.ppf(0.975, freedom) * np.sqrt(total)


def _ours(rows: pd.DataFrame, seed: int) -> list[pd.DataFrame]:
    return RBMImputer(random_state=seed).fit(rows).draw(rows, DRAWS, seed)


def _chained_equations(rows: pd.DataFrame, seed: int) -> list[pd.DataFrame]:
    imputers = (
        IterativeImputer(sample_posterior=True, skip_complete=True, random_state=DRAWS * seed + n)
        for n in range(DRAWS)
    )
    return [one.set_output(transform="pandas").fit_transform(rows) for one in imputers]


IMPUTERS: dict[str, Callable[[pd.DataFrame, int], list[pd.DataFrame]]] = {
    "density": _ours,
    "IterativeImputer": _chained_equations,
}


@cache
def _errors_and_margins(data: str, imputer: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    tables = (incomplete_table(SETS[data], seed) for seed in range(TABLES))
    found = [pooled(IMPUTERS[imputer](rows, seed)) for seed, rows in enumerate(tables)]
    values, margins = (pd.DataFrame(part, columns=list(TRUTH)) for part in zip(*found, strict=True))
    return values - pd.Series(TRUTH), margins


def measure(folder: Path, data: str, method: str, seed: int) -> Scores:
    """Pool the draws of each of many tables of the set `data`, by a `method`."""
    quantity, imputer = method.split(", ")
    errors, margins = (frame[quantity] for frame in _errors_and_margins(data, imputer))
    coverage = (errors.abs() <= margins).mean()
    return {"bias": errors.mean(), "coverage": coverage, "width": 2 * margins.mean()}


BENCHMARKS = {
    "multiple-imputation": Benchmark(
        lambda folder: SETS,
        measure,
        {f"{s.capitalize()}, {data}": (data, s) for s in ("coverage", "bias") for data in SETS},
        [f"{quantity}, density" for quantity in TRUTH],
        [f"{quantity}, IterativeImputer" for quantity in TRUTH],
    )
}
