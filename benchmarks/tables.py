"""The tables in the data folder's suites, by names such as "wider/adult"."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import ALL_SETS

TUNED_ON = "benchmarks", "wider"
SUITES = *TUNED_ON, "fresh"
SECONDS = {"CPU seconds": (ALL_SETS, "seconds")}


def files(folder: Path, tasks: Sequence[str], suites: Sequence[str] = SUITES) -> dict[str, Path]:
    """Return the file of each set of these `tasks` in these `suites`, by the set's name."""
    suffixes = {task: ".mat" if task == "multi_view" else ".csv.gz" for task in tasks}
    return {
        f"{suite}/{path.name.removesuffix(suffix)}": path
        for suite in suites
        for task, suffix in suffixes.items()
        for path in sorted((folder / suite / task).glob(f"*{suffix}"))
    }


def read(folder: Path, name: str, tasks: Sequence[str]) -> tuple[pd.DataFrame, pd.Series]:
    """Return the columns and the labels of the table `name`, which is of one of these `tasks`."""
    rows = pd.read_csv(files(folder, tasks)[name])
    return rows, rows.pop("label")


def by_suite(
    heading: str, score: str, suites: Sequence[str] = SUITES
) -> dict[str, tuple[str, str]]:
    """Return a summary's columns for the mean `score` of each suite."""
    return {f"{heading}, {suite}": (suite, score) for suite in suites}


def as_numbers(rows: pd.DataFrame) -> np.ndarray:
    """Return `rows` as the baselines get them: categories one-hot, and medians for blanks."""
    coded = pd.get_dummies(rows, dtype=float).astype(float)
    return coded.fillna(coded.median().fillna(0)).to_numpy()
