"""Training and the neighbour search on a GPU, compared with the CPU of the same machine."""

import argparse
import statistics
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.figures import Figure, binary_rows, clustered_rows, in_turns, record, seconds
from benchmarks.scale import recall, space_of
from benchmarks.speed import (
    BATCH,
    EPOCHS,
    HIDDEN,
    ROWS,
    StepTimes,
    layer_likelihood,
)
from lightning_rbm import MCAE, RBMDataModule
from lightning_rbm.estimators import PlainRBM
from lightning_rbm.neighbors.search import nearest
from lightning_rbm.training.trainer import fit_quietly

GPU: dict[str, Any] = {"accelerator": "gpu", "devices": 1}
WIDE = 10_000, 5000


def _step(
    rows: np.ndarray, batch_size: int, epochs: int, hidden: int = HIDDEN, **trainer: Any
) -> tuple[float, PlainRBM]:
    """The milliseconds of a step of `RBMTransformer`'s model."""
    options: dict[str, Any] = {"learning_rate": 0.006, "eta": 1.0, "sampling": "discrete"}
    model = PlainRBM(hidden_sizes=[hidden], epochs=epochs, seed=0, **options)
    watch = StepTimes()
    fit_quietly(model, RBMDataModule(rows, batch_size=batch_size), callbacks=watch, **trainer)
    return 1000 * statistics.median(watch.times[1:]), model


def cd1() -> Iterator[Figure]:
    train, held_out = np.split(binary_rows(ROWS + 2000), [ROWS])
    on_gpu, model = _step(train, BATCH, EPOCHS, **GPU)
    score = layer_likelihood(held_out, model.encoder.views["all"].layers[0])
    on_cpu = _step(train, BATCH, 4)[0]
    yield Figure(
        "GPU: a CD-1 step of 100 rows",
        f"{on_gpu:.2f} ms, score {score:.1f}",
        f"CPU {on_cpu:.2f} ms",
        f"{on_cpu / on_gpu:.1f}x",
    )

    rows, size = binary_rows(80_000), 8000
    full, half = (_step(rows, size, 20, precision=p, **GPU)[0] for p in ("32-true", "bf16-mixed"))
    on_cpu = _step(rows, size, 3)[0]
    yield Figure(
        f"GPU: a CD-1 step of {size:,} rows",
        f"{full:.2f} ms; bfloat16 {half:.2f} ms",
        f"CPU {on_cpu:.0f} ms",
        f"{on_cpu / full:.0f}x; {on_cpu / half:.0f}x",
    )


def wide() -> Iterator[Figure]:
    train, held_out = np.split(binary_rows(WIDE[0] + 200, WIDE[1]), [WIDE[0]])
    fits = {}

    def fit(name: str, **trainer: Any) -> None:
        fits[name] = _step(train, 1000, EPOCHS, hidden=1000, **trainer)

    times = in_turns({"GPU": partial(fit, "GPU", **GPU), "CPU": partial(fit, "CPU")}, 1)
    ours, beside = (
        f"{times[name]:.1f} s, {step:.1f} ms a step, "
        f"score {layer_likelihood(held_out, model.encoder.views['all'].layers[0]):.0f}"
        for name, (step, model) in fits.items()
    )
    ratios = f"{times['CPU'] / times['GPU']:.1f}x; a step {fits['CPU'][0] / fits['GPU'][0]:.0f}x"
    yield Figure(f"GPU: CD-1, {WIDE[0]:,} x {WIDE[1]:,}", ours, f"CPU {beside}", ratios)


def _cluster(n_rows: int, width: int, spread: float, turns: int) -> Figure:
    rows, labels = clustered_rows(n_rows, width, spread)
    scores = {}

    def fit(name: str, **trainer: Any) -> None:
        model = MCAE(20, seed=0)
        fit_quietly(model, RBMDataModule(rows), **trainer)
        scores[name] = normalized_mutual_info_score(labels, model.clusters(model.data.split.train))

    times = in_turns({"GPU": partial(fit, "GPU", **GPU), "CPU": partial(fit, "CPU")}, turns)
    ours, beside = (f"{times[name]:.1f} s, NMI {scores[name]:.3f}" for name in times)
    ratio = f"{times['CPU'] / times['GPU']:.1f}x"
    return Figure(f"GPU: `cluster`, {n_rows:,} x {width:,}", ours, f"CPU {beside}", ratio)


def cluster() -> Iterator[Figure]:
    yield _cluster(100_000, 20, spread=1, turns=1)
    yield _cluster(*WIDE, spread=0.2, turns=1)


def neighbours() -> Iterator[Figure]:
    space, found = space_of(clustered_rows(1_000_000, spread=3)[0], "cuda"), []
    nearest(space_of(clustered_rows(20_000)[0], "cuda"), 10, 0)
    time = seconds(lambda: found.append(nearest(space, 10, 0).cpu()))
    ours = f"{time:.1f} s, recall {recall(space, found[0]):.3f}"
    yield Figure("GPU: neighbours, 1,000,000 x 20", ours)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cd1, wide, cluster, neighbours)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen, gpu = parser.parse_args().only, torch.cuda.get_device_name().removeprefix("NVIDIA ")
    warnings.simplefilter("ignore")
    fit_quietly(MCAE(2, epochs=1), RBMDataModule(clustered_rows(500)[0]), **GPU)  # CUDA starts.
    for name in chosen:
        for figure in parts[name]():
            record(figure, f"{gpu}; ")
