"""Training and encoding, each compared with other libraries in the same run."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import Callback
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from benchmarks import ROOT
from benchmarks.figures import Figure, binary_rows, clustered_rows, in_turns, main, seconds
from lightning_rbm import (
    MCAE,
    MCAEClusterer,
    McrRBM,
    PCRBMClassifier,
    RBMDataModule,
    RBMTransformer,
)
from lightning_rbm.estimators import fastest_precision
from lightning_rbm.nn.rbm import RBM
from lightning_rbm.storage.recipes import read_config
from lightning_rbm.training.trainer import fit_quietly

ROWS, HIDDEN, BATCH, EPOCHS = 10_000, 500, 100, 10
RELEASE_0_5 = "50aa945"


def pseudo_likelihood(rows: np.ndarray, weight: Any, visible_bias: Any, hidden_bias: Any) -> float:
    """scikit-learn's own estimate for any binary RBM, with the same bits flipped for each."""
    judge = BernoulliRBM(random_state=0)
    judge.components_ = np.asarray(weight.T, np.float64)
    judge.intercept_visible_, judge.intercept_hidden_ = map(np.asarray, (visible_bias, hidden_bias))
    return float(judge.score_samples(np.tile(rows, (10, 1))).mean())


def layer_likelihood(rows: np.ndarray, layer: RBM) -> float:
    return pseudo_likelihood(rows, *(parameter.detach() for parameter in layer.parameters()))


def beside_scikit_learn(
    work: str, precision: str, **others: Callable[[], object]
) -> tuple[Figure, dict[str, float]]:
    train, held_out = np.split(binary_rows(ROWS + 2000), [ROWS])
    ours = RBMTransformer(
        HIDDEN, batch_size=BATCH, max_epochs=EPOCHS, precision=precision, random_state=0
    )
    theirs = BernoulliRBM(HIDDEN, batch_size=BATCH, n_iter=EPOCHS, random_state=0)
    ours.fit(train[:BATCH])
    works = {"ours": partial(ours.fit, train), "theirs": partial(theirs.fit, train)}
    times = in_turns(works | others, 5)
    our_score = layer_likelihood(held_out, ours.encoder_.views["all"].layers[0])
    their_score = pseudo_likelihood(
        held_out, theirs.components_.T, theirs.intercept_visible_, theirs.intercept_hidden_
    )
    return Figure(
        work,
        f"{times['ours']:.2f} s, score {our_score:.1f}",
        f"scikit-learn {times['theirs']:.2f} s, score {their_score:.1f}",
        f"{times['theirs'] / times['ours']:.2f}x",
    ), times


def cd1(_: argparse.Namespace) -> Iterator[Figure]:
    from learnergy.models import bernoulli

    train, held_out = np.split(binary_rows(ROWS + 2000), [ROWS])
    rows, peers = torch.from_numpy(train), []

    def learnergy() -> None:
        peers.append(bernoulli.RBM(rows.shape[1], HIDDEN))
        peers[-1].fit(torch.utils.data.TensorDataset(rows, torch.zeros(ROWS)), BATCH, EPOCHS)

    figure, times = beside_scikit_learn("CD-1, float32", "32-true", learnergy=learnergy)
    yield figure
    score = pseudo_likelihood(
        held_out, *(p.detach() for p in (peers[-1].W, peers[-1].a, peers[-1].b))
    )
    ours = times["ours"]
    yield Figure(
        "CD-1, against learnergy",
        f"{ours:.2f} s",
        f"learnergy {times['learnergy']:.2f} s, score {score:.1f}",
        f"{times['learnergy'] / ours:.2f}x",
    )
    if fastest_precision() != "32-true":
        yield beside_scikit_learn("CD-1, bfloat16", "auto")[0]


class StepTimes(Callback):
    """Records each epoch's mean seconds for a step, including the Trainer's overhead."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_batch_start(self, trainer: Any, model: Any, batch: Any, index: int) -> None:
        if index == 0:
            self._start = time.perf_counter()

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        if model.device.type == "cuda":
            torch.cuda.synchronize()
        self.times.append((time.perf_counter() - self._start) / trainer.num_training_batches)


def penalty(_: argparse.Namespace) -> Iterator[Figure]:
    """Time the MC-AE paper's penalty, at equal widths so that its column groups apply."""
    rows = binary_rows(5000)
    plans: dict[str, dict[str, Any]] = {"plain": {"blocks": "none"}}
    plans |= {f"{n * n:,}": {"row_groups": n, "column_groups": n} for n in (2, 10, 100)}
    watches = {name: StepTimes() for name in plans}
    for _turn in range(20):
        for name, plan in plans.items():
            model = McrRBM(2, epochs=2, block_rows=1000, seed=0, **plan)
            fit_quietly(model, RBMDataModule(rows), callbacks=watches[name])
    steps = {name: 1000 * np.array(watch.times) for name, watch in watches.items()}
    plain = steps.pop("plain")
    yield Figure(
        f"The paper's penalty, {' / '.join(steps)} blocks",
        f"{' / '.join(f'{np.median(step):.2f}' for step in steps.values())} ms a step",
        f"a plain step {np.median(plain):.2f} ms",
        # Ratios within a turn, as a shared machine's speed drifts by more than the penalty costs.
        " / ".join(f"{np.median(step / plain) - 1:+.0%}" for step in steps.values()),
    )


def paper(_: argparse.Namespace) -> Iterator[Figure]:
    rows = clustered_rows(860, 892)[0]
    arguments = read_config("mcae-paper")["model"]["init_args"]
    model = MCAE(**arguments | {"n_clusters": 3, "visible_units": "gaussian", "seed": 0})
    start = time.process_time()
    wall = seconds(lambda: fit_quietly(model, RBMDataModule(rows)))
    ours = f"{wall:.0f} s, {time.process_time() - start:.0f} CPU seconds"
    yield Figure("`mcae-paper`, 860 x 892", ours, "7,216 CPU seconds in the paper, not run here")


def letter(options: argparse.Namespace) -> Iterator[Figure]:
    from umap import UMAP

    table = pd.read_csv(options.folder / "extra" / "letter.csv.gz")
    labels, found = table.pop("label"), {}

    def ours(rows: pd.DataFrame) -> None:
        found["ours"] = MCAEClusterer(26, random_state=0).fit_predict(rows)

    def umap(rows: pd.DataFrame) -> None:
        # With no seed, as UMAP would otherwise keep to one thread.
        steps = MinMaxScaler(), UMAP(n_components=10, min_dist=0), KMeans(26, n_init=10)
        found["UMAP + k-means"] = make_pipeline(*steps).fit_predict(rows)

    works = {"ours": partial(ours, table), "UMAP + k-means": partial(umap, table)}
    in_turns(works, 1)  # numba compiles.
    times = in_turns(works, 3)
    ours_shown, theirs = (
        f"{times[name]:.1f} s, NMI {normalized_mutual_info_score(labels, found[name]):.3f}"
        for name in works
    )
    ratio = f"{times['UMAP + k-means'] / times['ours']:.1f}x"
    yield Figure("`cluster` on letter", ours_shown, f"UMAP + k-means {theirs}", ratio)


def short_and_wide(_: argparse.Namespace) -> Iterator[Figure]:
    digits = load_digits(as_frame=True).data
    works = {"digits": partial(MCAEClusterer(10, random_state=0).fit, digits)}
    for shape in ((99, 2000), (99, 7000)):
        rows = pd.DataFrame(clustered_rows(*shape, spread=0.3)[0]).add_prefix("gene")
        works["{} x {:,}".format(*shape)] = partial(MCAEClusterer(4, random_state=0).fit, rows)
    times = in_turns(works, 3)
    usual = times.pop("digits")
    yield Figure(
        f"`cluster`, {' and '.join(times)}",
        " and ".join(f"{taken:.1f} s" for taken in times.values()),
        f"our fit of digits {usual:.1f} s",
        " and ".join(f"{taken / usual:.1f}x" for taken in times.values()) + " the time",
    )


_DEFAULT_FIT = """
import resource, sys, time, numpy, lightning_rbm
rows, labels = numpy.load(sys.argv[2]).values()
lightning_rbm.MCAEClusterer(2, max_epochs=1).fit(rows[:200])
model, start = eval(f"lightning_rbm.{sys.argv[1]}"), time.perf_counter()
model.fit(rows, labels)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""


def defaults(_: argparse.Namespace) -> Iterator[Figure]:
    """Time each default model beside that of release 0.5, each in a new process."""
    rows, labels = clustered_rows(6000)
    estimators = {
        "cluster": "MCAEClusterer(20)",
        "classify": "PCRBMClassifier()",
        "regress": "PCRBMRegressor()",
        "density": "RBMImputer()",
    }
    with TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", RELEASE_0_5], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=earlier, check=True)
        np.savez(table := f"{earlier}/table.npz", rows, labels % 2)

        def fit(estimator: str, code: object) -> list[float]:
            command = [sys.executable, "-W", "ignore", "-c", _DEFAULT_FIT, estimator, table]
            return list(map(float, subprocess.check_output(command, cwd=str(code)).split()))

        for recipe, estimator in estimators.items():
            turns = [[fit(estimator, code) for code in (ROOT, earlier)] for _ in range(3)]
            now, before = np.median(turns, 0)
            ours, beside = ("{:.1f} s, {:.2f} GB".format(*one) for one in (now, before))
            ratio = f"{now[0] / before[0]:.1f}x the time"
            yield Figure(f"`{recipe}`, 6,000 x 20", ours, f"release 0.5 {beside}", ratio)


def onnx(_: argparse.Namespace) -> Iterator[Figure]:
    import onnxruntime

    from lightning_rbm.encoder.onnx_export import to_onnx

    rows, calls = clustered_rows(5000)[0].astype(np.float64), 1000
    model = to_onnx(MCAEClusterer(20, random_state=0).fit(rows).encoder_)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    pipeline = make_pipeline(StandardScaler(), KMeans(20, random_state=0)).fit(rows)
    works = {
        "ours": lambda: [session.run(None, {"numbers": row}) for row in rows[:calls, None]],
        "theirs": lambda: [pipeline.predict(row) for row in rows[:calls, None]],
    }
    ours, theirs = (1e6 * time / calls for time in in_turns(works, 5).values())
    beside = f"a scaler + k-means pipeline {theirs:.0f} µs"
    yield Figure("One row through ONNX", f"{ours:.0f} µs", beside, f"{theirs / ours:.1f}x")


def one_row(_: argparse.Namespace) -> Iterator[Figure]:
    numbers, labels = clustered_rows(2000)
    table, words = pd.DataFrame(numbers, dtype=float).add_prefix("x"), [f"x{i}" for i in range(6)]
    for name in words:
        table[name] = pd.qcut(table[name], 5, list("abcde")).astype(str)
    coding = make_column_transformer((OneHotEncoder(), words), remainder="passthrough")
    models = {
        "theirs": make_pipeline(coding, HistGradientBoostingClassifier()).fit(table, labels % 2),
        "cluster": MCAEClusterer(20, random_state=0).fit(table).encoder_,
        "classify": PCRBMClassifier(random_state=0).fit(table, labels % 2).encoder_,
    }
    rows = [table.iloc[[row]] for row in range(200)]

    def predict_each(model: Any) -> None:
        for row in rows:
            model.predict(row)

    times = in_turns({name: partial(predict_each, model) for name, model in models.items()}, 5)
    theirs, *ours = (1e3 * taken / len(rows) for taken in times.values())
    for recipe, taken in zip(("cluster", "classify"), ours, strict=True):
        beside = f"one-hot coding + boosting {theirs:.1f} ms"
        work = f"One raw row through `{recipe}`'s `predict`"
        yield Figure(work, f"{taken:.1f} ms", beside, f"{theirs / taken:.1f}x")


if __name__ == "__main__":
    parts = cd1, penalty, paper, letter, short_and_wide, defaults, onnx, one_row
    main(__doc__, {part.__name__: part for part in parts})
