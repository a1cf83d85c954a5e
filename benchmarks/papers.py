"""The experiments of the two papers, to set beside the figures that the papers publish."""

from functools import partial
from pathlib import Path

from benchmarks.classification import PAPER as _PCRBM
from benchmarks.harness import ALL_SETS, Benchmark, Scores, compare, recorded
from lightning_rbm.storage.recipes import read_config

_MCAE = read_config("compare-mcae")


def _pcrbm(folder: Path, data: str, method: str, seed: int) -> Scores:
    """The benchmark "classification" has the same folds, and some of the same methods."""
    run = data, method, seed
    return recorded("classification", *run) or compare(_PCRBM, folder, *run)


BENCHMARKS = {
    "mcae-paper": Benchmark(
        lambda _: _MCAE["data"],
        partial(compare, _MCAE),
        {name: (ALL_SETS, name.lower()) for name in ("NMI", "ARI", "ACC", "Jaccard", "FMI")},
        ["cluster"],
        ["MC-AE+KM", "MC-AE+SC", "DAE+KM", "DAE+SC", "k-means", "spectral", "one cluster"],
    ),
    "pcrbm-paper": Benchmark(
        lambda _: _PCRBM["data"],
        _pcrbm,
        {name: (name, "accuracy") for name in _PCRBM["data"]} | {"Mean": (ALL_SETS, "accuracy")},
        ["classify"],
        [
            *("Exp-PCRBM", "Exp-RBM view 1", "Exp-RBM view 2"),
            *("logistic regression", "SVM", "random forest", "majority"),
        ],
    ),
}
