"""Clustering quality: `cluster` and its baselines, an ablation, and `n_clusters="auto"`."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.cluster_parts import CHOICES, FITS, nmi_of_part, nmi_without_views
from benchmarks.harness import ALL_SETS, Benchmark, Scores, compare, main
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
SUITE = {
    **{
        name: _labelled(f"{name}.csv")
        for name in ("dermatology", "forest_types", "wdbc", "kddcup99_1280")
    },
    **{file.split(".")[0]: _labelled(f"extra/{file}") for file in _EXTRA.split()},
    **{view: _labelled(f"mfeat/{view}.csv.gz", _MFEAT_LABELS) for view in ("fou", "kar", "pix")},
}
MULTI_VIEW = {
    "mfeat": MFEAT,
    "MSRC": _labelled("MSRC-v5.mat", "y"),
    "BBCSport": _labelled("BBCSport.mat", "y"),
}
_NARROW = "crabs credit_approval dry_bean mice_protein page_blocks penguins soybean splice"
_NARROW += " wholesale wireless zoo"
_WIDE = "cnae9 har mnist orl_faces srbct"
NARROW = {name: _labelled(f"wider/clustering/{name}.csv.gz") for name in _NARROW.split()}
WIDER = NARROW | {name: _labelled(f"wider/clustering/{name}.csv.gz") for name in _WIDE.split()}
WIDER_MULTI_VIEW = {
    name: _labelled(f"wider/multi_view/{name}.mat", "Y")
    for name in ("3Sources", "Cora", "Prokaryotic", "ROSMAP", "WebKB")
}
_ABLATED = {"numeric": SUITE, "varied": WIDER, "multi-view": MULTI_VIEW | WIDER_MULTI_VIEW}
ABLATED = {f"{group}/{name}": one for group, sets in _ABLATED.items() for name, one in sets.items()}
BASELINES = {
    "k-means": "kmeans",
    "spectral": "spectral",
    "UMAP + k-means": {"class_path": "benchmarks.baselines.UmapKMeans"},
    "Gaussian mixture": {"class_path": "benchmarks.baselines.PcaMixture"},
    "k-means on logarithms": {"class_path": "benchmarks.baselines.LogKMeans", "scaling": "none"},
    "one cluster": "one_cluster",
}
MEAN_SCORES = {
    heading: (ALL_SETS, heading.lower()) for heading in ("NMI", "ARI", "ACC", "Jaccard", "FMI")
}
COUNT_SCORES = {
    "NMI": (ALL_SETS, "nmi"),
    "ARI": (ALL_SETS, "ari"),
    "Share exactly right": (ALL_SETS, "exact"),
    "Share within one": (ALL_SETS, "within_one"),
    "Mean error of the count": (ALL_SETS, "count_error"),
}
_METHODS = BASELINES | {
    "cluster": {"recipe": "cluster"},
    "count given": {"recipe": "cluster"},
    "count chosen": {"recipe": "cluster", "init_args": {"n_clusters": "auto"}},
}

Sets = Mapping[str, dict[str, Any]]


def public_sets(folder: Path, task: str, label: str) -> Sets:
    """Return every set of a `task` in the folder `benchmarks`."""
    paths = sorted((folder / "benchmarks" / task).iterdir())
    return {p.name.split(".")[0]: _labelled(str(p.relative_to(folder)), label) for p in paths}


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
    measure: Callable[[Path, dict[str, Any], str, int], Scores] = scores,
    summary: Mapping[str, tuple[str, str]] = MEAN_SCORES,
    ours: Collection[str] = (),
    seeds: int = 3,
) -> Benchmark:
    """A benchmark of `ours`, or else of `cluster` and the baselines."""
    sets_in = sets if callable(sets) else lambda _: sets

    def by_name(folder: Path, name: str, method: str, seed: int) -> Scores:
        return measure(folder, sets_in(folder)[name], method, seed)

    return Benchmark(
        sets_in, by_name, summary, ours or ["cluster"], () if ours else BASELINES, seeds
    )


_COUNTS = cluster_count, COUNT_SCORES, ["count chosen", "count given"]
BENCHMARKS = {
    "clustering": _benchmark(SUITE),
    "multi-view": _benchmark(MULTI_VIEW),
    "wider-clustering": _benchmark(WIDER),
    "wider-multi-view": _benchmark(WIDER_MULTI_VIEW),
    "benchmarks-clustering": _benchmark(partial(public_sets, task="clustering", label="label")),
    "benchmarks-multi-view": _benchmark(partial(public_sets, task="multi_view", label="Y")),
    "unbalanced": _benchmark(SUITE, unbalanced, seeds=1),
    "cluster-count": _benchmark(SUITE, *_COUNTS, seeds=1),
    "wider-cluster-count": _benchmark(NARROW, *_COUNTS, seeds=1),
    "clustering-ablation": _benchmark(
        ABLATED,
        nmi_of_part,
        {f"{group.capitalize()} sets": (group, "nmi") for group in _ABLATED},
        [*CHOICES, *FITS],
        seeds=1,
    ),
    "clustering-without-views": _benchmark(
        MULTI_VIEW,
        nmi_without_views,
        {name: (name, "nmi") for name in MULTI_VIEW},
        ["cluster", "no block loss for each view"],
        seeds=1,
    ),
}

if __name__ == "__main__":
    main(__doc__, BENCHMARKS)
