"""The experiments of the two papers, to set beside the figures that the papers publish."""

from functools import partial

from benchmarks.clustering import MEAN_SCORES
from benchmarks.harness import ALL_SETS, Benchmark, compare, main
from lightning_rbm.storage.recipes import read_config

_MCAE, _PCRBM = read_config("compare-mcae"), read_config("compare-pcrbm")
BENCHMARKS = {
    "mcae-paper": Benchmark(
        lambda _: _MCAE["data"],
        partial(compare, _MCAE),
        MEAN_SCORES,
        ["MC-AE+KM", "MC-AE+SC", "DAE+KM", "DAE+SC", "cluster"],
        ["k-means", "spectral", "one cluster"],
        seeds=1,
    ),
    "pcrbm-paper": Benchmark(
        lambda _: _PCRBM["data"],
        partial(compare, _PCRBM),
        {name: (name, "accuracy") for name in _PCRBM["data"]} | {"Mean": (ALL_SETS, "accuracy")},
        ["Exp-PCRBM", "Exp-RBM view 1", "Exp-RBM view 2", "classify"],
        ["logistic regression", "SVM", "random forest", "majority"],
        seeds=1,
    ),
}

if __name__ == "__main__":
    main(__doc__, BENCHMARKS)
