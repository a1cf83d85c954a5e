"""Measure every figure of docs/results.md and docs/speed.md that is not recorded yet."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from benchmarks import (
    against,
    classification,
    clustering,
    contention,
    density,
    embedding,
    figures,
    harness,
    imputation,
    monitoring,
    papers,
    prediction,
    scale,
    sharing,
    speed,
    startup,
)

# A benchmark comes after those whose records it reuses.
_TASKS = clustering, classification, prediction, density, sharing, imputation, embedding, monitoring
QUALITY = {name: one for module in (*_TASKS, papers) for name, one in module.BENCHMARKS.items()}
SPEED = speed.TIMINGS | startup.TIMINGS | scale.TIMINGS | contention.TIMINGS


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, names = parser.add_argument, list(dict.fromkeys([*QUALITY, *SPEED, *against.WORKS]))
    add("folder", type=Path, help="the data folder that docs/data.md describes")
    add("--only", nargs="+", choices=names, default=names, metavar="NAME", help="of %(choices)s")
    add("--sets", nargs="+", default=(), help="only these sets, or folders of sets")
    add("--methods", nargs="+", default=(), help="only these methods, or `ours` or `baselines`")
    add("--seeds", nargs="+", default=(), type=int, help="only these seeds")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--discard", action="store_true", help="first discard all selected figures")
    mode("--against", metavar="COMMIT", help="only print our times beside those of a commit")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    folder = options.folder.resolve()
    if not folder.is_dir():
        parser.error(f"There is no folder {folder}.")
    if options.against:
        against.compare(options.against, folder, options.only)
        return

    selection = harness.Selection(options.sets, options.methods, options.seeds)
    quality = {name: one for name, one in QUALITY.items() if name in options.only}
    timings = [timing for name, timing in SPEED.items() if name in options.only]
    if selection != harness.Selection():  # A speed benchmark has no sets, methods or seeds.
        timings = []
    if options.discard:
        for name, benchmark in quality.items():
            harness.discard(name, benchmark, selection)
        for timing in timings:
            figures.discard(timing.work)

    for name, benchmark in quality.items():
        harness.measure_missing(name, benchmark, folder, selection)
    skipped = []
    for work, measure in timings:
        if work not in figures.recorded():
            try:
                with warnings.catch_warnings(action="ignore"):
                    figures.record(figures.Figure(work, *measure(folder)))
            except ModuleNotFoundError as error:
                skipped.append(f"Skipped {work}: {error}. Install '.[benchmarks]'.")
    if skipped:
        sys.exit("\n".join(skipped))


if __name__ == "__main__":
    main()
