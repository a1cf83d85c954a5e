"""The working tree's CPU seconds beside an earlier commit's. They are printed, not recorded."""

import pickle
import subprocess
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from sklearn.datasets import load_iris

from benchmarks import ROOT, speed
from benchmarks.figures import ratio
from benchmarks.fits import Case, Cost
from benchmarks.startup import fit_command, median_costs, python

# The tables of each work, or None for the command line, and how many turns it gets.
WORKS: dict[str, tuple[Callable[[Path], list[Case]] | None, int]] = {
    "speed-narrow": (speed.narrow_cases, 1),
    "speed-150-rows": (lambda _: [Case(*load_iris(return_X_y=True))], 3),
    "speed-classify": (speed.classification_cases, 1),
    "speed-multi-view": (speed.multi_view_cases, 1),
    "speed-command": (None, 3),
}
_FITS = """
import pathlib, pickle
from benchmarks.fits import our_cost
print(*our_cost(pickle.loads(pathlib.Path("cases.pickle").read_bytes())))
"""


def _fits(folder: Path, code: Path) -> Cost:
    seconds, name, score = python(folder, code, "-c", _FITS)[1].split()[-3:]
    return Cost(float(seconds), name, float(score))


def compare(commit: str, folder: Path, names: Collection[str]) -> None:
    """Run the named works with the working tree and with a commit, in turns."""
    with TemporaryDirectory() as earlier, TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", commit, "lightning_rbm"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=earlier, check=True)
        for name, (cases, turns) in WORKS.items():
            if name not in names:
                continue
            if cases:
                Path(scratch, "cases.pickle").write_bytes(pickle.dumps(cases(folder)))
            works = [
                partial(_fits, Path(scratch), code) if cases else fit_command(Path(scratch), code)
                for code in (ROOT, Path(earlier))
            ]
            now, before = median_costs(works, turns)
            result = ratio(now.seconds, before.seconds)
            print(f"{name}: {now}; {commit} {before}; {result}", flush=True)
