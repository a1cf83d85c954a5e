"""Fit the weights that choose among candidate clusterings, on generated tables.

Every third table is kept aside. `lightning_rbm.clustering.choice` has the weights in use.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from threadpoolctl import threadpool_limits

from benchmarks.generated import generated_table
from benchmarks.harness import SCRATCH
from lightning_rbm import MCAE, RBMDataModule
from lightning_rbm.clustering.choice import LEAST_CUT, LEAST_GAIN, Evidence, weigh_candidates
from lightning_rbm.training.trainer import fit_quietly

# The tables are small, so a short fit gives nearly the clusters of a full one.
_SHORT = {"epochs": 3, "steps_per_epoch": 50}
_COUNTS = range(2, 16)


def measure(seed: int, with_counts: bool) -> pd.DataFrame:
    """The evidence for each candidate of the table of this `seed`, and how good it really is."""
    table, truth = generated_table(seed)
    n_groups = int(truth.max()) + 1
    model = MCAE(n_groups, readout="kmeans", seed=seed, **_SHORT)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        torch.set_num_threads(1)
        fit_quietly(model, RBMDataModule(table))
        rows = model.readout_rows()
        sample, _, graph = model.mixture_inputs(model.codes(rows))
        counts = [c for c in _COUNTS if c * c <= len(rows)] if with_counts else []
        found = [e for c in {n_groups, *counts} for e in weigh_candidates(sample, graph, c)]
    return pd.DataFrame(
        {
            **evidence._asdict(),
            "candidate": evidence.candidate.kind,
            "table": seed,
            "groups": n_groups,
            "with_counts": with_counts,
            "nmi": normalized_mutual_info_score(truth[rows], evidence.candidate.clusters),
            "ari": adjusted_rand_score(truth[rows], evidence.candidate.clusters),
        }
        for evidence in found
    )


def fit_choice(terms: pd.DataFrame, reward: pd.Series, table: pd.Series) -> pd.Series:
    """Weigh the `terms` so that a softmax over each `table`'s rows gets the most `reward`.

    Every third table is left out. The weights are relative to the first one.
    """
    scales, tunes = terms.std(), table % 3 > 0
    values, table, reward = (terms / scales)[tunes], table[tunes], reward[tunes]

    def loss(weights: np.ndarray) -> float:
        scores = values @ weights
        odds = np.exp(scores - scores.groupby(table).transform("max"))
        expected = (odds * reward).groupby(table).sum() / odds.groupby(table).sum()
        return 3e-5 * weights @ weights - expected.mean()

    weights = minimize(loss, np.zeros(terms.shape[1])).x / scales
    return weights / weights.iloc[0]


def choose(rows: pd.DataFrame, terms: pd.DataFrame, weights: pd.Series, *by: str) -> pd.DataFrame:
    """The `rows` whose weighted `terms` are highest in each group `by`."""
    return rows.loc[(terms.loc[rows.index] @ weights).groupby([rows[key] for key in by]).idxmax()]


def chosen_nmi(rows: pd.DataFrame) -> pd.Series:
    """Each table's NMI, if the weights in use choose among its candidates in `rows`."""
    in_use = [Evidence(*row).score for row in rows[list(Evidence._fields)].to_numpy()]
    return rows.assign(score=in_use).sort_values("score").groupby("table")["nmi"].last()


def without_each(rows: pd.DataFrame) -> pd.DataFrame:
    """The mean change in NMI, and its standard error, if a candidate in `rows` is left out."""
    kinds = rows["candidate"]
    changes = {kind: chosen_nmi(rows[kinds != kind]) - chosen_nmi(rows) for kind in kinds.unique()}
    return pd.DataFrame(changes).agg(["mean", "sem"]).T


def report(rows: pd.DataFrame) -> None:
    """Fit both rules to the candidates in `rows`, and print how they do on the other tables."""
    given = rows[rows["count"] == rows["groups"]]
    terms = pd.DataFrame({"log gain": np.log(LEAST_GAIN + rows["gain"].clip(lower=0))})
    terms["log cut"] = np.log(LEAST_CUT + rows["cut"])
    terms["lost x log cut"] = rows["lost"] * terms["log cut"]
    weights = fit_choice(terms.loc[given.index], given["nmi"], given["table"])
    aside = given[given["table"] % 3 == 0]
    scores = aside.groupby("candidate")["nmi"].mean()
    scores["chosen"] = choose(aside, terms, weights, "table")["nmi"].mean()
    scores["chosen by the weights in use"] = chosen_nmi(aside).mean()
    scores["the best, by the labels"] = aside.groupby("table")["nmi"].max().mean()
    print(
        "Among candidates",
        weights.round(2).to_string(),
        "NMI",
        scores.round(3).to_string(),
        sep="\n",
    )

    print("\nWithout each candidate, on all tables", without_each(given).round(4), sep="\n")

    best = choose(rows[rows["with_counts"]], terms, weights, "table", "count")
    terms = pd.DataFrame(
        {
            "log gain": np.log(LEAST_GAIN + (best["gain"] - best["penalty"]).clip(lower=0)),
            "cut": best["cut"],
            "log count": np.log(best["count"]),
        }
    )
    best = best.assign(within_one=(best["count"] - best["groups"]).abs() <= 1)
    weights = fit_choice(terms, best["ari"] + best["within_one"] / 10, best["table"])
    chosen = choose(best[best["table"] % 3 == 0], terms, weights, "table")
    scores = chosen[["ari", "within_one"]].mean()
    print("\nAmong counts", weights.round(2).to_string(), scores.round(3).to_string(), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=1200)
    parser.add_argument("--with-counts", type=int, default=240, help="tables that try every count")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    seeds = np.arange(options.tables)
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        frames = pool.map(measure, seeds.tolist(), (seeds < options.with_counts).tolist())
        rows = pd.concat(frames, ignore_index=True)
    SCRATCH.mkdir(exist_ok=True)
    rows.to_csv(SCRATCH / "cluster_choice.csv", index=False)
    report(rows)


if __name__ == "__main__":
    main()
