"""`cluster` beside its baselines, without its parts, and choosing the number of clusters."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import SCRATCH, compare, main, table
from lightning_rbm.comparison.cases import Case
from lightning_rbm.comparison.report import Report
from lightning_rbm.evaluation import markdown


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
}


def ours(**arguments: Any) -> dict[str, Any]:
    return {"recipe": "cluster", "init_args": arguments}


def run(folder: Path, data: dict[str, Any], methods: dict[str, Any], seeds: int = 3) -> Report:
    recipe = {"task": "clustering", "data": data, "methods": methods, "seeds": list(range(seeds))}
    return compare("clustering", folder, recipe)


def _beside_baselines(folder: Path, data: dict[str, Any], seeds: int = 3) -> str:
    report = run(
        folder, data, {"cluster": ours(), **BASELINES, "one cluster": "one_cluster"}, seeds
    )
    nmi, others = report.grid("nmi_mean"), list(BASELINES)
    behind = (nmi[others].max(axis=1) - nmi["cluster"]).loc[lambda gap: gap > 0.005]
    losses = [
        f"{name} ({gap:.3f}, {nmi.loc[name, others].idxmax()})" for name, gap in behind.items()
    ]
    means = {
        score: report.grid(f"{score}_mean").mean() for score in ("ari", "acc", "jaccard", "fmi")
    }
    return "\n\n".join(
        [
            markdown.table(report.table("nmi").drop(columns="one cluster"), "NMI"),
            table(pd.DataFrame({"nmi": nmi.mean()} | means).T, "Mean"),
            "Behind the best baseline by more than 0.005: "
            f"{markdown.escape(', '.join(losses) or 'none')}. "
            f"The least lead over k-means is {(nmi['cluster'] - nmi['k-means']).min():+.3f}.",
        ]
    )


def unbalanced(folder: Path) -> str:
    """Each set again, with its classes thinned from all of the first to a tenth of the last."""
    data = {}
    SCRATCH.mkdir(exist_ok=True)
    for name, options in SUITE.items():
        case, rng = Case.read(name, options, folder), np.random.default_rng(0)
        kept = rng.permutation(np.geomspace(1, 0.1, case.n_classes))[case.labels]
        rows = np.flatnonzero(rng.random(len(kept)) < kept)
        columns = {column: case.table.as_given(column) for column in case.views["all"]}
        path = (SCRATCH / f"unbalanced_{name}.parquet").absolute()
        pd.DataFrame(columns | {"label": case.labels}).iloc[rows].to_parquet(path, index=False)
        data[f"{name}, thinned"] = _labelled(str(path))
    return _beside_baselines(folder, data, seeds=1)


def ablation(folder: Path) -> str:
    variants = {
        "cluster": ours(),
        "no likelihood term": ours(eta=0.0),
        "no blocks": ours(blocks="none"),
        "no push": ours(push=0.0),
        "no learnt distance": ours(metric_rounds=0),
        "k-means read-out": ours(readout="kmeans"),
        "the read-out on the scaled input": {"class_path": "benchmarks.baselines.GraphReadout"},
    }
    suite = run(folder, SUITE, variants, seeds=1).grid("nmi_mean").mean()
    variants["no loss on the separate views"] = ours(view_block_weight=0.0)
    views = run(folder, MULTI_VIEW, variants, seeds=1).grid("nmi_mean").T
    return table(pd.concat([suite.rename("Suite"), views], axis=1), "NMI")


def automatic(folder: Path) -> str:
    report = run(folder, SUITE, {"auto": ours(n_clusters="auto"), "told": ours()}, seeds=1)
    counts, nmi = report.grid("clusters_mean"), report.grid("nmi_mean")
    error = (counts["auto"] - counts["told"]).abs()
    chosen = ", ".join(f"{name} {row.auto:.0f} ({row.told:.0f})" for name, row in counts.iterrows())
    return (
        f"It is right on {(error == 0).sum()} of {len(error)} sets and within one on "
        f"{(error <= 1).sum()}. Its mean absolute error is {error.mean():.1f} clusters, and its "
        f"mean NMI {nmi['auto'].mean():.3f}, against {nmi['told'].mean():.3f} when told.\n\n"
        f"Chosen (and true): {markdown.escape(chosen)}."
    )


if __name__ == "__main__":
    parts = {
        "suite": lambda folder: _beside_baselines(folder, SUITE),
        "multi-view": lambda folder: _beside_baselines(folder, MULTI_VIEW),
        "unbalanced": unbalanced,
        "clustering-ablation": ablation,
        "automatic": automatic,
    }
    main(__doc__, parts)
