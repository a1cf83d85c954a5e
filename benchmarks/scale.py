"""Time and memory as tables grow. It needs 25 GB of room in TMPDIR, and Linux."""

import argparse
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pyarrow import csv, parquet
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import normalized_mutual_info_score
from sklearn.pipeline import make_pipeline

from benchmarks.figures import Figure, clustered_rows, main, seconds
from lightning_rbm import MCAEClusterer
from lightning_rbm.neighbors.search import Space, exact_neighbours, nearest

LIGHTNING = [sys.executable, "-m", "lightning_rbm"]

_CHUNK = 50_000


class Finished(NamedTuple):
    printed: str
    seconds: float
    # The peak of all resident pages, those of libraries and mapped files included.
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.gigabytes:.2f} GB"


def fit_dense(n_rows: int) -> None:
    table, labels = clustered_rows(n_rows)
    model = MCAEClusterer(20, random_state=0)
    print(seconds(lambda: model.fit(table)), normalized_mutual_info_score(labels, model.labels_))


def fit_sparse(n_rows: int) -> None:
    """Cluster documents of 60 words, a third of them from their topic, in a square table."""
    rng, topics = np.random.default_rng(0), np.arange(n_rows) % 10
    shape = (n_rows, 60)
    of_topic = np.where(rng.random(shape) < 0.3, topics[:, None], rng.integers(10, size=shape))
    words = 10 * (n_rows // 10 * rng.random(shape) ** 3).astype(int) + of_topic
    cells = np.ones(words.size), (np.arange(n_rows).repeat(60), words.ravel())
    counts = csr_array(cells, (n_rows, n_rows))
    counts.indices, counts.indptr = (a.astype(np.int32) for a in (counts.indices, counts.indptr))
    peer = make_pipeline(TfidfTransformer(), KMeans(10, n_init=10, random_state=0))
    for model in (MCAEClusterer(10, random_state=0), peer):
        start, clusters = time.perf_counter(), model.fit_predict(counts)
        nmi = normalized_mutual_info_score(topics, clusters)
        print(f"{time.perf_counter() - start:.0f} s, NMI {nmi:.3f}")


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
    for few in (20_000, 100_000):
        shown, figures = [], []
        for count in (10 * few, few):
            finished = in_a_new_process(f"fit_dense({count})")
            fit, nmi = map(float, finished.printed.split())
            shown.append(f"{count:,} rows {fit:.1f} s, {finished.gigabytes:.2f} GB, NMI {nmi:.3f}")
            figures.append((fit, finished.gigabytes))
        slower, larger = np.divide(*figures)
        result = f"{slower:.1f}x the time, {larger:.1f}x the memory"
        yield Figure(f"`cluster`, ten times {few:,} x 20", *shown, result)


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
    # Its lists count the row itself. Longer ones are its way to a higher recall.
    for length in (11, 20):
        start = time.perf_counter()
        lists = NNDescent(points, n_neighbors=length).neighbor_graph[0][:, :11]
        theirs = time.perf_counter() - start
        beside = f"{theirs:.0f} s, recall {recall(space, torch.from_numpy(lists)):.3f}"
        work = f"Neighbours, 1,000,000 x 20, against pynndescent with lists of {length}"
        yield Figure(work, shown, beside, f"{theirs / ours:.1f}x")


def _chunks(n_rows: int, width: int) -> Iterator[np.ndarray]:
    return (clustered_rows(_CHUNK, width, seed=seed)[0] for seed in range(n_rows // _CHUNK))


def _write(path: Path, n_rows: int, width: int) -> None:
    if path.suffix == ".npy":
        array = np.lib.format.open_memmap(path, "w+", np.float32, (n_rows, width))
        for index, chunk in enumerate(_chunks(n_rows, width)):
            array[index * len(chunk) : (index + 1) * len(chunk)] = chunk
        array.flush()
        return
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
    n_rows, width = 10_000_000, 200
    layer = "-c mcrgrbm --model.blocks=none --model.hidden_sizes=[64] --model.epochs=1"
    cases = {
        "One layer on 8 GB of Parquet": ("table.parquet", f"{layer} --data.batch_size=1000"),
        "`cluster` on 8 GB of `.npy`": ("table.npy", "-c cluster"),
    }
    for work, (name, recipe) in cases.items():
        with TemporaryDirectory() as folder:
            _write(Path(folder, name), n_rows, width)
            seeds = range(n_rows // _CHUNK)
            np.save(
                Path(folder, "labels.npy"),
                np.concatenate([clustered_rows(_CHUNK, 1, seed=n)[1] for n in seeds]),
            )
            options = [*recipe.split(), "--data.label={file: labels.npy}", "--model.n_clusters=20"]
            fit = run(
                *LIGHTNING, "fit", "--data.path", name, *options, "--registry.name=m", folder=folder
            )
            encode = run(
                *LIGHTNING, "encode", "models:/m/1", name, "-o", "codes.parquet", folder=folder
            )
            assert parquet.read_metadata(Path(folder, "codes.parquet")).num_rows == n_rows
        yield Figure(work, f"fit {fit}, NMI {_nmi(fit):.3f}; encode {encode}")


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
    finished = in_a_new_process("fit_sparse(50_000)")
    ours, peer = finished.printed.splitlines()
    memory = f"{finished.gigabytes:.2f} GB; the table would take 10 if dense"
    yield Figure("`cluster`, sparse 50,000 x 50,000", ours, f"tf-idf + k-means {peer}", memory)


def processes(_: argparse.Namespace) -> Iterator[Figure]:
    shown = []
    with TemporaryDirectory() as folder:
        load_digits(as_frame=True).frame.to_csv(Path(folder, "digits.csv"), index=False)
        fit = "fit -c cluster --data.path=digits.csv --data.label=target --model.n_clusters=10"
        for devices in (2, 1):
            options = [*fit.split(), f"--trainer.devices={devices}", "--run.pictures=false"]
            runs = [
                run(*LIGHTNING, *options, f"--seed_everything={n}", folder=folder) for n in range(3)
            ]
            scores = list(map(_nmi, runs))
            shown.append(f"NMI {np.mean(scores):.3f} ± {np.std(scores, ddof=1):.3f}")
    yield Figure("`cluster` on digits, two processes", shown[0], f"one process, {shown[1]}")


if __name__ == "__main__":
    main(__doc__, {p.__name__: p for p in (rows, neighbours, large, encode, sparse, processes)})
