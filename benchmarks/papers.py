"""The experiments of the two papers, to set beside the figures that the papers publish."""

from collections.abc import Collection
from functools import partial

import pandas as pd

from benchmarks.clustering import MEAN_SCORES
from benchmarks.harness import ALL_SETS, Benchmark, Options, compare, main
from lightning_rbm.storage.recipes import read_config


def experiment(options: Options, recipe: str, baselines: Collection[str]) -> pd.DataFrame:
    """Run the bundled `recipe`, of whose methods those named in `baselines` are not ours."""
    config = read_config(recipe)
    ours = {name: m for name, m in config["methods"].items() if name not in baselines}
    others = {name: config["methods"][name] for name in baselines}
    return compare(options, config | {"methods": options.select(ours, others)})


BENCHMARKS = {
    "mcae-paper": Benchmark(
        partial(
            experiment, recipe="compare-mcae", baselines=["k-means", "spectral", "one cluster"]
        ),
        MEAN_SCORES,
    ),
    "pcrbm-paper": Benchmark(
        partial(
            experiment,
            recipe="compare-pcrbm",
            baselines=["logistic regression", "SVM", "random forest", "majority"],
        ),
        {name: (name, "accuracy") for name in read_config("compare-pcrbm")["data"]}
        | {"Mean": (ALL_SETS, "accuracy")},
    ),
}

if __name__ == "__main__":
    main(__doc__, BENCHMARKS)
