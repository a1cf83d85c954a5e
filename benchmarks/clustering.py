"""Clustering quality: `cluster` and its baselines, an ablation, and `n_clusters="auto"`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import scale

from benchmarks.cluster_parts import CHOICES, FITS, nmi_of_part, nmi_without_views
from benchmarks.harness import ALL_SETS, Benchmark, Scores, compare
from benchmarks.tables import SUITES, TUNED_ON, as_numbers, by_suite, files
from lightning_rbm import MCAEClusterer
from lightning_rbm.comparison.plan import LabelledData


def _labelled(path: str, label: Any = "label") -> dict[str, Any]:
    return {"path": path, "label": label}


_EXTRA = "digits.csv.gz ionosphere.csv iris.csv led7digit.csv letter.csv.gz movement_libras.csv"
_EXTRA += " texture.csv.gz twonorm.csv.gz wisconsin.csv"
_MFEAT_LABELS = {"file": "mfeat/labels.csv"}
MFEAT = {
    "views": {
        **{view: {"file": f"mfeat/{view}.csv.gz"} for view in ("fou", "fac", "kar", "pix", "zer")},
        "mor": {"file": "mfeat/mor.csv"},
    },
    "label": _MFEAT_LABELS,
}
_CLASSIC = {
    **{
        name: _labelled(f"{name}.csv")
        for name in ("dermatology", "forest_types", "wdbc", "kddcup99_1280")
    },
    **{file.split(".")[0]: _labelled(f"extra/{file}") for file in _EXTRA.split()},
    **{view: _labelled(f"mfeat/{view}.csv.gz", _MFEAT_LABELS) for view in ("fou", "kar", "pix")},
}
CLASSIC = {f"classic/{name}": source for name, source in _CLASSIC.items()}
CLASSIC_VIEWS = {
    "classic/mfeat": MFEAT,
    "classic/MSRC": _labelled("MSRC-v5.mat", "y"),
    "classic/BBCSport": _labelled("BBCSport.mat", "y"),
}
BASELINES = {
    "k-means": "kmeans",
    "standardised k-means": {
        "class_path": "benchmarks.baselines.PlainKMeans",
        "scaling": "standard",
    },
    "spectral": "spectral",
    "UMAP + k-means": {"class_path": "benchmarks.baselines.UmapKMeans"},
    "Gaussian mixture": {"class_path": "benchmarks.baselines.PcaMixture"},
    "k-means on logarithms": {"class_path": "benchmarks.baselines.LogKMeans", "scaling": "none"},
}
COUNT_SCORES = {
    "NMI": (ALL_SETS, "nmi"),
    "Exactly right": (ALL_SETS, "exact"),
    "Within one": (ALL_SETS, "within_one"),
    "Within one, fresh": ("fresh", "within_one"),
    "Mean error": (ALL_SETS, "count_error"),
}
_METHODS = BASELINES | {
    "cluster": {"recipe": "cluster"},
    "count chosen": {"recipe": "cluster", "init_args": {"n_clusters": "auto"}},
}

Sets = dict[str, dict[str, Any]]


def sets_of(folder: Path, suites: Sequence[str], task: str) -> Sets:
    """Return the sets of a `task` in these `suites`, under names such as "wider/zoo"."""
    label = "Y" if task == "multi_view" else "label"
    paths = files(folder, [task], suites).items()
    return {name: _labelled(str(path.relative_to(folder)), label) for name, path in paths}


@cache
def narrow_sets(folder: Path, suites: tuple[str, ...]) -> Sets:
    """Return the clustering tables of these `suites` that have up to 100 columns."""
    sets = sets_of(folder, suites, "clustering").items()
    return {n: own for n, own in sets if pd.read_csv(folder / own["path"], nrows=0).shape[1] <= 100}


def guided(folder: Path, source: dict[str, Any], method: str, seed: int) -> Scores:
    """Name up to five rows of each class as examples, and score the clusters of the others."""
    rows, rng = pd.read_csv(folder / source["path"]), np.random.default_rng(0)
    labels, names = rows.pop("label").to_numpy(), pd.Series(None, rows.index, object)
    for number, kind in enumerate(np.unique(labels)):
        own = rng.permutation(np.flatnonzero(labels == kind))
        names[own[: min(5, len(own) // 2 + 1)]] = f"kind {number}"
    is_named = names.notna().to_numpy()
    if method == "logistic regression":
        columns = scale(as_numbers(rows))
        found = LogisticRegression().fit(columns[is_named], names[is_named]).predict(columns)
    else:
        model = MCAEClusterer(names.nunique(), data_options={"examples": "kind"}, random_state=seed)
        found = model.fit_predict(rows.assign(kind=names))
    return {"nmi": normalized_mutual_info_score(labels[~is_named], found[~is_named])}


def scores(folder: Path, source: dict[str, Any], method: str, seed: int) -> Scores:
    """Score a `method`'s clusters of the set in `source` against its labels."""
    recipe = {"task": "clustering", "data": {"set": source}, "methods": _METHODS}
    return compare(recipe, folder, "set", method, seed)


def unbalanced(folder: Path, source: dict[str, Any], method: str, seed: int) -> Scores:
    """Score a set with each class subsampled, at rates from 1 down to 0.1."""
    case, rng = LabelledData.read("set", source, folder), np.random.default_rng(0)
    rates = rng.permutation(np.geomspace(1, 0.1, case.n_classes))[case.labels]
    rows = np.flatnonzero(rng.random(len(rates)) < rates)
    columns = {column: case.table.as_given(column) for column in case.views["all"]}
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "unbalanced.parquet")
        pd.DataFrame(columns | {"label": case.labels}).iloc[rows].to_parquet(path, index=False)
        return scores(folder, _labelled(str(path)), method, seed)


def cluster_count(folder: Path, source: dict[str, Any], method: str, seed: int) -> Scores:
    """Compare the number of clusters that are found with the number of classes."""
    found = scores(folder, source, method, seed)
    error = abs(found["clusters"] - LabelledData.read("set", source, folder).n_classes)
    return found | {"count_error": error, "exact": int(error == 0), "within_one": int(error <= 1)}


def _benchmark(
    sets: Sets | Callable[[Path], Sets],
    measure: Callable[[Path, dict[str, Any], str, int], Scores],
    summary: Mapping[str, tuple[str, str]],
    ours: Collection[str] = ("cluster",),
    baselines: Collection[str] = (),
    seeds: int = 1,
) -> Benchmark:
    """A benchmark whose `measure` takes a set's source in place of its name."""
    sets_in = sets if callable(sets) else lambda _: sets

    def by_name(folder: Path, name: str, method: str, seed: int) -> Scores:
        return measure(folder, sets_in(folder)[name], method, seed)

    return Benchmark(sets_in, by_name, summary, ours, baselines, seeds)


def _beside_baselines(task: str, classic: Sets, suites: Sequence[str]) -> Benchmark:
    """`cluster` and every baseline, on the `classic` sets and those of a `task` in the `suites`."""
    return _benchmark(
        lambda folder: classic | sets_of(folder, suites, task),
        scores,
        by_suite("NMI", "nmi", ["classic", *suites]) | {"ARI, all": (ALL_SETS, "ari")},
        baselines=BASELINES,
        seeds=3,
    )


BENCHMARKS = {
    "clustering": _beside_baselines("clustering", CLASSIC, SUITES),
    "multi-view": _beside_baselines("multi_view", CLASSIC_VIEWS, TUNED_ON),
    "guided": _benchmark(
        partial(sets_of, suites=["benchmarks", "fresh"], task="clustering"),
        guided,
        by_suite("NMI", "nmi", ["benchmarks", "fresh"]),
        ["cluster with examples"],
        ["logistic regression"],
        seeds=3,
    ),
    "unbalanced": _benchmark(
        CLASSIC,
        unbalanced,
        {"NMI": (ALL_SETS, "nmi"), "ARI": (ALL_SETS, "ari")},
        baselines=BASELINES,
    ),
    "cluster-count": _benchmark(
        lambda folder: CLASSIC | narrow_sets(folder, ("wider", "fresh")),
        cluster_count,
        COUNT_SCORES,
        ["count chosen"],
    ),
    "clustering-ablation": _benchmark(
        partial(narrow_sets, suites=TUNED_ON),
        nmi_of_part,
        by_suite("NMI", "nmi", TUNED_ON),
        [*CHOICES, *FITS],
    ),
    "clustering-without-views": _benchmark(
        CLASSIC_VIEWS,
        nmi_without_views,
        {name.removeprefix("classic/"): (name, "nmi") for name in CLASSIC_VIEWS},
        ["cluster", "no block loss for each view"],
    ),
}
