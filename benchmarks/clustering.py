"""Clustering quality: `cluster` and its baselines, an ablation, and `n_clusters="auto"`."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.cluster_parts import CHOICES, FITS, VIEW_FITS, nmi_without_views, scores_of_parts
from benchmarks.harness import (
    ALL_SETS,
    CACHE,
    COLUMNS,
    Benchmark,
    Options,
    compare,
    main,
    with_means,
)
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
ABLATED = {
    "16 numeric tables": SUITE,
    "16 varied tables": WIDER,
    "8 multi-view sets": MULTI_VIEW | WIDER_MULTI_VIEW,
}


def _ours(**arguments: Any) -> dict[str, Any]:
    return {"recipe": "cluster", "init_args": arguments}


def _run(
    options: Options, data: dict[str, Any], methods: dict[str, Any], seeds: int = 1
) -> pd.DataFrame:
    recipe = {"task": "clustering", "data": data, "methods": methods}
    return compare(options, recipe | {"seeds": options.seeds(seeds)})


def with_baselines(options: Options, data: dict[str, Any], seeds: int = 3) -> pd.DataFrame:
    """Score `cluster` and the baselines on each set in `data`."""
    return _run(options, data, options.select({"cluster": _ours()}, BASELINES), seeds)


def unbalanced(options: Options) -> pd.DataFrame:
    """Score the suite with each class subsampled, at rates from 1 down to 0.1."""
    data = {}
    CACHE.mkdir(exist_ok=True)
    for name, source in SUITE.items():
        case, rng = LabelledData.read(name, source, options.folder), np.random.default_rng(0)
        rates = rng.permutation(np.geomspace(1, 0.1, case.n_classes))[case.labels]
        rows = np.flatnonzero(rng.random(len(rates)) < rates)
        columns = {column: case.table.as_given(column) for column in case.views["all"]}
        path = (CACHE / f"unbalanced_{name}.parquet").absolute()
        pd.DataFrame(columns | {"label": case.labels}).iloc[rows].to_parquet(path, index=False)
        data[name] = _labelled(str(path))
    return with_baselines(options, data, seeds=1)


def ablation(options: Options) -> pd.DataFrame:
    """Score `cluster` with one part at a time switched off."""
    figures = []
    for group, data in ABLATED.items():
        parts = {**CHOICES, **FITS, **(VIEW_FITS if data not in (SUITE, WIDER) else {})}
        methods = options.select(parts, {})
        for name, source in data.items():
            scores = scores_of_parts(LabelledData.read(name, source, options.folder), methods)
            figures += [(name, method, nmi, group) for method, nmi in scores]
    by_set = pd.DataFrame(figures, columns=["set", "method", "mean", "group"])
    means = by_set.groupby(["group", "method"], sort=False, as_index=False)["mean"].mean()
    every = pd.concat([by_set, means.assign(set=means["group"])])
    return every.assign(score="nmi").reindex(columns=COLUMNS)


def without_views(options: Options) -> pd.DataFrame:
    """Score new rows that lack half of their views, with and without the loss for each view."""
    methods = options.select({"cluster": {}} | {n: fit[0] for n, fit in VIEW_FITS.items()}, {})
    figures = [
        (name, method, nmi_without_views(LabelledData.read(name, source, options.folder), given))
        for name, source in MULTI_VIEW.items()
        for method, given in methods.items()
    ]
    by_set = pd.DataFrame(figures, columns=["set", "method", "mean"]).assign(score="nmi")
    return with_means(by_set.reindex(columns=COLUMNS))


def cluster_count(options: Options, data: dict[str, Any], seeds: int) -> pd.DataFrame:
    """Compare the count that `n_clusters="auto"` chooses with the number of classes in `data`."""
    methods = {"count chosen": _ours(n_clusters="auto"), "count given": _ours()}
    recipe = {"task": "clustering", "data": data, "methods": options.select(methods, {})}
    # One seed at a time, since a mean count could be right where no count is.
    runs = pd.concat(compare(options, recipe | {"seeds": [seed]}) for seed in options.seeds(seeds))
    runs = runs[runs["score"].isin(["nmi", "ari", "clusters"]) & (runs["set"] != ALL_SETS)]
    classes = {name: LabelledData.read(name, data[name], options.folder).n_classes for name in data}
    counts = runs[runs["score"] == "clusters"]
    error = (counts["mean"] - counts["set"].map(classes)).abs()
    scores = {"count_error": error, "exact": error == 0, "within_one": error <= 1}
    derived = [counts.assign(score=name, mean=1.0 * value) for name, value in scores.items()]
    by_set = pd.concat([runs, *derived]).groupby(["set", "method", "score"], sort=False)["mean"]
    return with_means(by_set.agg(["mean", "std"]).reset_index())


BENCHMARKS = {
    "clustering": Benchmark(partial(with_baselines, data=SUITE), MEAN_SCORES),
    "multi-view": Benchmark(partial(with_baselines, data=MULTI_VIEW), MEAN_SCORES),
    "wider-clustering": Benchmark(partial(with_baselines, data=WIDER), MEAN_SCORES),
    "wider-multi-view": Benchmark(partial(with_baselines, data=WIDER_MULTI_VIEW), MEAN_SCORES),
    "unbalanced": Benchmark(unbalanced, MEAN_SCORES),
    "cluster-count": Benchmark(partial(cluster_count, data=SUITE, seeds=1), COUNT_SCORES),
    "wider-cluster-count": Benchmark(partial(cluster_count, data=NARROW, seeds=3), COUNT_SCORES),
    "clustering-ablation": Benchmark(ablation, {group: (group, "nmi") for group in ABLATED}),
    "clustering-without-views": Benchmark(
        without_views, {name: (name, "nmi") for name in MULTI_VIEW}
    ),
}

if __name__ == "__main__":
    main(__doc__, BENCHMARKS)
