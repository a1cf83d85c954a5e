"""Clustering quality: `cluster` and its baselines, an ablation, and `n_clusters="auto"`."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import ALL_SETS, CACHE, Benchmark, Options, compare, main, with_means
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
BASELINES = {
    "k-means": "kmeans",
    "spectral": "spectral",
    "UMAP + k-means": {"class_path": "benchmarks.baselines.UmapKMeans"},
    "one cluster": "one_cluster",
}
MEAN_SCORES = {
    heading: (ALL_SETS, heading.lower()) for heading in ("NMI", "ARI", "ACC", "Jaccard", "FMI")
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
    variants = {
        "cluster": _ours(),
        "no likelihood term": _ours(eta=0.0),
        "no block loss": _ours(blocks="none"),
        "no push": _ours(push=0.0),
        "no learnt distance": _ours(metric_rounds=0),
        "k-means read-out": _ours(readout="kmeans"),
        "graph read-out without RBMs": {"class_path": "benchmarks.baselines.GraphReadout"},
    }
    suite = _run(options, SUITE, options.select(variants, {}))
    variants["no per-view block loss"] = _ours(view_block_weight=0.0)
    views = _run(options, MULTI_VIEW, options.select(variants, {}))
    return pd.concat([suite, views[views["set"] != ALL_SETS]]).query("score == 'nmi'")


def cluster_count(options: Options) -> pd.DataFrame:
    """Compare the count that `n_clusters="auto"` chooses with the number of classes."""
    methods = {"count chosen": _ours(n_clusters="auto"), "count given": _ours()}
    figures = _run(options, SUITE, options.select(methods, {}))
    figures = figures[figures["score"].isin(["nmi", "clusters"]) & (figures["set"] != ALL_SETS)]
    classes = {
        name: LabelledData.read(name, SUITE[name], options.folder).n_classes for name in SUITE
    }
    counts = figures[figures["score"] == "clusters"]
    error = (counts["mean"] - counts["set"].map(classes)).abs()
    scores = {"count_error": error, "exact": error == 0, "within_one": error <= 1}
    derived = [counts.assign(score=name, mean=1.0 * value) for name, value in scores.items()]
    return with_means(pd.concat([figures, *derived]))


BENCHMARKS = {
    "clustering": Benchmark(partial(with_baselines, data=SUITE), MEAN_SCORES),
    "multi-view": Benchmark(partial(with_baselines, data=MULTI_VIEW), MEAN_SCORES),
    "unbalanced": Benchmark(unbalanced, MEAN_SCORES),
    "cluster-count": Benchmark(
        cluster_count,
        {
            "NMI": (ALL_SETS, "nmi"),
            "Share exactly right": (ALL_SETS, "exact"),
            "Share within one": (ALL_SETS, "within_one"),
            "Mean error of the count": (ALL_SETS, "count_error"),
        },
    ),
    "clustering-ablation": Benchmark(
        ablation, {"16 tables": (ALL_SETS, "nmi")} | {name: (name, "nmi") for name in MULTI_VIEW}
    ),
}

if __name__ == "__main__":
    main(__doc__, BENCHMARKS)
