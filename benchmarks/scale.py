"""Time and memory as tables grow. It needs 5 GB of room in TMPDIR, and Linux."""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from lightning import Callback
from pyarrow import csv, parquet
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import jaccard_score, normalized_mutual_info_score
from sklearn.pipeline import make_pipeline

from benchmarks.figures import Figure, binary_rows, clustered_rows, main, seconds
from benchmarks.speed import layer_likelihood
from lightning_rbm import (
    MCAE,
    DensityRBM,
    Encoder,
    MCAEClusterer,
    RBMDataModule,
    RBMImputer,
    RBMTransformer,
)
from lightning_rbm.estimators import PlainRBM
from lightning_rbm.neighbors.search import Space, exact_neighbours, nearest
from lightning_rbm.training.trainer import fit_quietly

LIGHTNING = [sys.executable, "-m", "lightning_rbm"]

_CHUNK = 50_000


class Finished(NamedTuple):
    printed: str
    seconds: float
    # The peak of all resident pages, those of libraries and mapped files included.
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.gigabytes:.2f} GB"


def long_table(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Eight groups with correlations of their own, and a ninth that holds 0.05% of the rows."""
    layout, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    centres, loadings = 2 * layout.standard_normal((9, 20)), layout.standard_normal((9, 3, 20)) / 2
    groups = rng.integers(8, size=n_rows)
    groups[rng.permutation(n_rows)[: n_rows // 2000]] = 8
    table = rng.standard_normal((n_rows, 20), np.float32) / 2
    for group, (centre, loading) in enumerate(zip(centres, loadings, strict=True)):
        members = groups == group
        table[members] += centre + rng.standard_normal((members.sum(), 3)) @ loading
    return table, groups


def fit_long(n_rows: int) -> None:
    """Print the seconds, the rare group's Jaccard index, and the `gap_errors`."""
    (table, groups), model = long_table(n_rows, 0), MCAEClusterer(9, random_state=0)
    taken, rare = seconds(lambda: model.fit(table)), groups == 8
    found = model.labels_ == np.bincount(model.labels_[rare]).argmax()
    print(taken, jaccard_score(rare, found), *gap_errors(model.encoder_))


def fit_long_density(n_rows: int) -> None:
    table, model = long_table(n_rows, 0)[0], RBMImputer(random_state=0)
    print(seconds(lambda: model.fit(table)), *gap_errors(model.encoder_))


def gap_errors(encoder: Encoder) -> list[float]:
    """The RMSE in a fifth of the cells of new rows: of all, and of those in the rare group."""
    new, groups = long_table(100_000, 1)
    gaps = np.random.default_rng(0).random(new.shape) < 0.2
    errors = np.square(encoder.impute(np.where(gaps, np.nan, new)).to_numpy() - new)
    return [np.sqrt(errors[cells].mean()) for cells in (gaps, gaps & (groups == 8)[:, None])]


def documents(n_rows: int, width: int) -> tuple[csr_array, np.ndarray]:
    """The word counts and topics of documents of 60 words, a third of them from their topic."""
    rng, topics = np.random.default_rng(0), np.arange(n_rows) % 10
    shape = (n_rows, 60)
    of_topic = np.where(rng.random(shape) < 0.3, topics[:, None], rng.integers(10, size=shape))
    words = 10 * (width // 10 * rng.random(shape) ** 3).astype(int) + of_topic
    cells = np.ones(words.size), (np.arange(n_rows).repeat(60), words.ravel())
    counts = csr_array(cells, (n_rows, width))
    counts.indices, counts.indptr = (a.astype(np.int32) for a in (counts.indices, counts.indptr))
    return counts, topics


def fit_sparse() -> None:
    counts, topics = documents(50_000, 50_000)
    peer = make_pipeline(TfidfTransformer(), KMeans(10, n_init=10, random_state=0))
    for model in (MCAEClusterer(10, random_state=0), peer):
        start, clusters = time.perf_counter(), model.fit_predict(counts)
        print(time.perf_counter() - start, normalized_mutual_info_score(topics, clusters))


def transform_sparse(threads: int) -> None:
    torch.set_num_threads(threads)
    counts = documents(20_000, 200_000)[0]
    RBMTransformer(batch_size=64, max_epochs=1).fit(counts[:2000]).transform(counts)


class Stopwatch(Callback):
    """Prints the seconds of a whole fit, once its processes have started, and its `score`."""

    def __init__(self, score: Callable[[Any], float]) -> None:
        self.score = score

    def setup(self, trainer: Any, model: Any, stage: str) -> None:
        self._start = time.perf_counter()

    def teardown(self, trainer: Any, model: Any, stage: str) -> None:
        if trainer.is_global_zero:
            print(time.perf_counter() - self._start, self.score(model))


def _own_score(name: str, model: Any) -> float:
    return model.scores[name]


def _pseudo_likelihood(model: Any) -> float:
    return layer_likelihood(binary_rows(52_000)[50_000:], model.encoder.views["all"].layers[0])


def fit_in_processes(work: str, count: int) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # For the workers.
    if work == "cluster":
        model, data = MCAE(20, seed=0), RBMDataModule(*clustered_rows(10_000, 1500, spread=0.3))
        score: Callable[[Any], float] = partial(_own_score, "nmi")
    elif work == "long":
        model, data = MCAE(9, seed=0), RBMDataModule(*long_table(1_000_000, 0))
        score = partial(_own_score, "nmi")
    elif work == "density":
        model, data = DensityRBM(seed=0), RBMDataModule(long_table(1_000_000, 0)[0])
        score = partial(_own_score, "log_likelihood")
    else:
        options: dict[str, Any] = {"learning_rate": 0.006, "eta": 1.0, "sampling": "discrete"}
        model = PlainRBM(hidden_sizes=[500], epochs=20, seed=0, **options)
        data = RBMDataModule(binary_rows(52_000)[:50_000], batch_size=500)
        score = _pseudo_likelihood
    fit_quietly(model, data, devices=count, strategy="ddp_spawn", callbacks=Stopwatch(score))


def in_a_new_process(call: str) -> Finished:
    return run(sys.executable, "-c", f"from benchmarks import scale; scale.{call}")


def run(*command: object, folder: str | None = None) -> Finished:
    # The kernel's own count of a child's peak would include this process, from which it forks.
    start, peak = time.perf_counter(), 0
    own_store = {name: v for name, v in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, cwd=folder, env=own_store, text=True
    ) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.05)
        printed = process.communicate()[0]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Finished(printed, time.perf_counter() - start, peak * 1024 / 1e9)


def rows(_: argparse.Namespace) -> Iterator[Figure]:
    for recipe, call in (("cluster", "fit_long"), ("density", "fit_long_density")):
        shown, figures = [], []
        for count in (1_000_000, 100_000):
            finished = in_a_new_process(f"{call}({count})")
            fit, *jaccard, error, of_rare = map(float, finished.printed.split())
            shown.append(
                f"{count:,} rows {fit:.0f} s, {finished.gigabytes:.2f} GB, "
                + "".join(f"rare group {index:.2f}, " for index in jaccard)
                + f"gaps {error:.3f} and {of_rare:.2f}"
            )
            figures.append((fit, finished.gigabytes))
        slower, larger = np.divide(*figures)
        result = f"{slower:.1f}x the time, {larger:.1f}x the memory"
        yield Figure(f"`{recipe}`, ten times the rows", *shown, result)


def space_of(points: np.ndarray, device: str = "cpu") -> Space:
    present = torch.ones(1, len(points), dtype=torch.bool, device=device)
    return Space([torch.from_numpy(points).to(device)], present)


def recall(space: Space, found: torch.Tensor) -> float:
    """At 10, on a thousand rows that are searched exactly."""
    some = space.indices[:: len(space) // 1000]
    truth = exact_neighbours(space, 10, some).cpu()
    return float((found[some.cpu()][:, None] == truth[:, :, None]).any(2).float().mean())


def neighbours(_: argparse.Namespace) -> Iterator[Figure]:
    from pynndescent import NNDescent

    points, found = clustered_rows(1_000_000, spread=3)[0], []
    ours = seconds(lambda: found.append(nearest(space_of(points), 10, 0)))
    space = space_of(points)
    shown = f"{ours:.0f} s, recall {recall(space, found[0]):.3f}"
    NNDescent(points[:5000])  # numba compiles.
    # Its lists count the row itself, and must be longer than ours for a similar recall.
    start = time.perf_counter()
    lists = NNDescent(points, n_neighbors=20).neighbor_graph[0][:, :11]
    theirs = time.perf_counter() - start
    beside = f"pynndescent {theirs:.0f} s, recall {recall(space, torch.from_numpy(lists)):.3f}"
    yield Figure("Neighbours, 1,000,000 x 20", shown, beside, f"{theirs / ours:.1f}x")


def _chunks(n_rows: int, width: int) -> Iterator[np.ndarray]:
    return (clustered_rows(_CHUNK, width, seed=seed)[0] for seed in range(n_rows // _CHUNK))


def _write(path: Path, n_rows: int, width: int) -> None:
    schema = pa.schema([(f"x{n}", pa.float32()) for n in range(1, width + 1)])
    as_parquet = path.suffix == ".parquet"
    with (
        parquet.ParquetWriter(path, schema, use_dictionary=False)
        if as_parquet
        else csv.CSVWriter(path, schema)
    ) as writer:
        for chunk in _chunks(n_rows, width):
            writer.write_table(pa.table(list(chunk.T), schema=schema))


def large(_: argparse.Namespace) -> Iterator[Figure]:
    n_rows, name = 2_500_000, "table.parquet"
    with TemporaryDirectory() as folder:
        _write(Path(folder, name), n_rows, 200)
        labels = [clustered_rows(_CHUNK, 1, seed=n)[1] for n in range(n_rows // _CHUNK)]
        np.save(Path(folder, "labels.npy"), np.concatenate(labels))
        options = "--data.label={file: labels.npy}", "--model.n_clusters=20", "--registry.name=m"
        fit = run(*LIGHTNING, "fit", "-c", "cluster", "--data.path", name, *options, folder=folder)
        encode = run(*LIGHTNING, "encode", "models:/m/1", name, "-o", "out.parquet", folder=folder)
        assert parquet.read_metadata(Path(folder, "out.parquet")).num_rows == n_rows
    yield Figure("`cluster` on 2 GB of Parquet", f"fit {fit}, NMI {_nmi(fit):.3f}; encode {encode}")


def _nmi(fit: Finished) -> float:
    return float(re.findall(r"nmi (\S+)", fit.printed)[0])


def encode(_: argparse.Namespace) -> Iterator[Figure]:
    table = pd.DataFrame(clustered_rows(5000)[0], columns=[f"x{n}" for n in range(1, 21)])
    with TemporaryDirectory() as folder:
        MCAEClusterer(20, random_state=0).fit(table).encoder_.save(Path(folder, "model"))
        runs = {}
        for count in (5_000_000, 500_000):
            _write(Path(folder, "rows.csv"), count, 20)
            runs[count] = run(
                *LIGHTNING, "encode", "model", "rows.csv", "-o", "codes.csv", folder=folder
            )
    many, few = runs.values()
    shown = (f"{count:,} rows {finished}" for count, finished in runs.items())
    yield Figure(
        "`encode`, CSV to CSV", *shown, f"{many.gigabytes / few.gigabytes:.2f}x the memory"
    )


def sparse(_: argparse.Namespace) -> Iterator[Figure]:
    finished = in_a_new_process("fit_sparse()")
    ours, our_nmi, peer, peer_nmi = map(float, finished.printed.split())
    yield Figure(
        "`cluster`, sparse 50,000 x 50,000",
        f"{ours:.0f} s, NMI {our_nmi:.3f}, {finished.gigabytes:.2f} GB",
        f"tf-idf + k-means {peer:.0f} s, NMI {peer_nmi:.3f}",
        f"{ours / peer:.1f}x the time",
    )
    one, two = (in_a_new_process(f"transform_sparse({n})").gigabytes for n in (1, 2))
    ours = f"{one:.2f} GB with one thread, {two:.2f} GB with two"
    yield Figure("`RBMTransformer`, 200,000 sparse columns", ours)


def processes(_: argparse.Namespace) -> Iterator[Figure]:
    works = {
        "plain": ("One RBM, 50,000 x 784", "score"),
        "density": ("`density`, 1,000,000 x 20", "log-likelihood"),
        "long": ("`cluster`, 1,000,000 x 20", "NMI"),
        "cluster": ("`cluster`, 10,000 x 1,500", "NMI"),
    }
    for work, (name, score) in works.items():
        runs = (in_a_new_process(f"fit_in_processes({work!r}, {count})") for count in (2, 1))
        two, one = (list(map(float, finished.printed.split())) for finished in runs)
        ours, beside = (f"{taken:.0f} s, {score} {value:.3f}" for taken, value in (two, one))
        yield Figure(f"{name}, two processes", ours, f"one {beside}", f"{one[0] / two[0]:.2f}x")


if __name__ == "__main__":
    main(__doc__, {p.__name__: p for p in (rows, neighbours, large, encode, sparse, processes)})
