"""Time and memory as tables grow. It needs 5 GB of room in TMPDIR, and Linux."""

import os
import re
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from lightning import Callback
from pyarrow import parquet

from benchmarks import ROOT
from benchmarks.figures import Cells, Timing, clustered_rows, ratio, seconds
from lightning_rbm import MCAE, DensityRBM, ExpPCRBM, RBMDataModule, RegressionRBM
from lightning_rbm.neighbors.search import Space, exact_neighbours, nearest
from lightning_rbm.training.trainer import fit_quietly

LIGHTNING = [sys.executable, "-m", "lightning_rbm"]
MANY_ROWS, FILE_ROWS = 1_000_000, 2_500_000
# Each default recipe, and the score that is shown beside its time.
SCORES = {"cluster": "nmi", "classify": "accuracy", "regress": "r2", "density": "log_likelihood"}

_CHUNK = 50_000


class Finished(NamedTuple):
    printed: str
    seconds: float
    # The peak of all resident pages, those of libraries and mapped files included.
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s, {self.gigabytes:.2f} GB"


def long_table(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Eight groups with correlations of their own, and a ninth that holds 0.05% of the rows."""
    layout, rng = np.random.default_rng(0), np.random.default_rng([1, 0])
    centres, loadings = 2 * layout.standard_normal((9, 20)), layout.standard_normal((9, 3, 20)) / 2
    groups = rng.integers(8, size=n_rows)
    groups[rng.permutation(n_rows)[: n_rows // 2000]] = 8
    table = rng.standard_normal((n_rows, 20), np.float32) / 2
    for group, (centre, loading) in enumerate(zip(centres, loadings, strict=True)):
        members = groups == group
        table[members] += centre + rng.standard_normal((members.sum(), 3)) @ loading
    return table, groups


class Stopwatch(Callback):
    """Prints the seconds of a whole fit, once its processes have started, and one of its scores."""

    def __init__(self, score: str) -> None:
        self.score = score

    def setup(self, trainer: Any, model: Any, stage: str) -> None:
        self._start = time.perf_counter()

    def teardown(self, trainer: Any, model: Any, stage: str) -> None:
        if trainer.is_global_zero:
            print(time.perf_counter() - self._start, model.scores[self.score])


def fit_long(recipe: str, n_rows: int, processes: int) -> None:
    """Fit a default recipe to a `long_table`, and print what the `Stopwatch` does."""
    table, groups = long_table(n_rows)
    target = groups + np.sin(table[:, 0]) + np.random.default_rng(0).normal(size=n_rows)
    model, labels = {
        "cluster": (MCAE(9, seed=0), groups),
        "classify": (ExpPCRBM(seed=0), target > np.median(target)),
        "regress": (RegressionRBM(seed=0), target),
        "density": (DensityRBM(seed=0), None),
    }[recipe]
    options = {"devices": processes, "strategy": "ddp_spawn"} if processes > 1 else {}
    fit_quietly(model, RBMDataModule(table, labels), callbacks=Stopwatch(SCORES[recipe]), **options)


class LongFit(NamedTuple):
    seconds: float
    score: float
    gigabytes: float


@cache
def _long_fit(recipe: str, n_rows: int, processes: int) -> LongFit:
    """Call `fit_long` in a new process, with one thread for each worker."""
    call = f"from benchmarks import scale; scale.fit_long({recipe!r}, {n_rows}, {processes})"
    finished = run("env", "OMP_NUM_THREADS=1", sys.executable, "-c", call)
    return LongFit(*map(float, finished.printed.split()), finished.gigabytes)


def _every_recipe(n_rows: int, processes: int, other: str, others_rows: int) -> Cells:
    """Compare each default recipe's fit with one in a single process, with a line for each."""

    def shown(recipe: str, fit: LongFit) -> str:
        memory = f", {fit.gigabytes:.2f} GB" if processes == 1 else ""
        return f"{fit.seconds:.0f} s{memory}, {SCORES[recipe]} {fit.score:.3f}"

    lines = []
    for name in SCORES:
        ours, theirs = _long_fit(name, n_rows, processes), _long_fit(name, others_rows, 1)
        result = ratio(ours.seconds, theirs.seconds)
        lines.append((f"`{name}` {shown(name, ours)}", f"{other} {shown(name, theirs)}", result))
    return tuple("<br>".join(cell) for cell in zip(*lines, strict=True))


def two_processes(_: Path) -> Cells:
    return _every_recipe(MANY_ROWS, 2, "one process", MANY_ROWS)


def ten_times_the_rows(_: Path) -> Cells:
    return _every_recipe(MANY_ROWS, 1, f"{MANY_ROWS // 10:,} rows", MANY_ROWS // 10)


def run(*command: object, folder: str | Path = ROOT) -> Finished:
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


def space_of(points: np.ndarray, device: str = "cpu") -> Space:
    present = torch.ones(1, len(points), dtype=torch.bool, device=device)
    return Space([torch.from_numpy(points).to(device)], present)


def recall(space: Space, found: torch.Tensor) -> float:
    """At 10, on a thousand rows that are searched exactly."""
    some = space.indices[:: len(space) // 1000]
    truth = exact_neighbours(space, 10, some).cpu()
    return float((found[some.cpu()][:, None] == truth[:, :, None]).any(2).float().mean())


def neighbours(_: Path) -> Cells:
    from pynndescent import NNDescent

    points, found = clustered_rows(MANY_ROWS, spread=3)[0], []
    ours = seconds(lambda: found.append(nearest(space_of(points), 10, 0)))
    space = space_of(points)
    shown = f"{ours:.0f} s, recall {recall(space, found[0]):.3f}"
    NNDescent(points[:5000])  # numba compiles.
    # Its lists count the row itself, and must be longer than ours for a similar recall.
    start = time.perf_counter()
    lists = NNDescent(points, n_neighbors=20).neighbor_graph[0][:, :11]
    theirs = time.perf_counter() - start
    beside = f"pynndescent {theirs:.0f} s, recall {recall(space, torch.from_numpy(lists)):.3f}"
    return shown, beside, ratio(ours, theirs)


def _write_large(folder: Path, name: str) -> None:
    """Write a Parquet file of 200 columns a chunk at a time, and its labels beside it."""
    schema, labels = pa.schema([(f"x{n}", pa.float32()) for n in range(1, 201)]), []
    with parquet.ParquetWriter(folder / name, schema, use_dictionary=False) as writer:
        for seed in range(FILE_ROWS // _CHUNK):
            rows, clusters = clustered_rows(_CHUNK, len(schema), seed=seed)
            writer.write_table(pa.table(list(rows.T), schema=schema))
            labels.append(clusters)
    np.save(folder / "labels.npy", np.concatenate(labels))


def large_file(_: Path) -> Cells:
    name = "table.parquet"
    with TemporaryDirectory() as folder:
        _write_large(Path(folder), name)
        options = "--data.label={file: labels.npy}", "--model.n_clusters=20", "--registry.name=m"
        fit = run(*LIGHTNING, "fit", "-c", "cluster", "--data.path", name, *options, folder=folder)
        encode = run(*LIGHTNING, "encode", "models:/m/1", name, "-o", "out.parquet", folder=folder)
        assert parquet.read_metadata(Path(folder, "out.parquet")).num_rows == FILE_ROWS
    nmi = float(re.findall(r"nmi (\S+)", fit.printed)[0])
    return f"fit {fit}, NMI {nmi:.3f}; encode {encode}", "", ""


TIMINGS = {
    "speed-processes": Timing("Two DDP processes on 1,000,000 rows", two_processes),
    "speed-rows": Timing("Ten times the rows: 1,000,000", ten_times_the_rows),
    "speed-large-file": Timing("`cluster` on 2 GB of Parquet", large_file),
    "speed-neighbours": Timing("Neighbours, 1,000,000 x 20", neighbours),
}
