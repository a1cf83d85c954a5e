"""Examples: the few rows whose cluster the user has named."""

import difflib
import string
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lightning_rbm.errors import require, warn
from lightning_rbm.io.matrices import subsample
from lightning_rbm.io.values import MAX_NAME_LENGTH
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.source import Source
from lightning_rbm.schema.vocabulary import usual_spellings

_MAX_ROWS_OF_A_NAME = 250


@dataclass(frozen=True, eq=False)
class Examples:
    """The names of some clusters, and each row's position among those names, or -1."""

    names: list[str]
    clusters: np.ndarray

    def rows(self, seed: int) -> np.ndarray:
        """The rows that are examples. A cluster with very many gets a seeded sample of them."""
        by_name = (np.flatnonzero(self.clusters == own) for own in range(len(self.names)))
        kept = [subsample(rows, _MAX_ROWS_OF_A_NAME, seed) for rows in by_name]
        return np.sort(np.concatenate(kept))


def read_examples(source: Source, column: str, is_usable: np.ndarray) -> Examples:
    """Read the cluster names that a column gives for the usable rows."""
    cells = pd.concat([Column(table, column).text for table in source.tables()], ignore_index=True)
    cells = cells.where(is_usable).str.replace(r"\s+", " ", regex=True)
    clusters, names = pd.factorize(cells.map(usual_spellings(pd.Categorical(cells))), sort=True)
    require(
        len(names) > 0,
        f"`examples`: column {column!r} is empty. Write the name of a cluster in a few rows.",
    )
    require(
        max(map(len, names)) <= MAX_NAME_LENGTH,
        f"`examples`: a name in column {column!r} has more than {MAX_NAME_LENGTH} characters.",
    )
    _warn_of_typos(pd.Series(np.bincount(clusters[clusters >= 0]), names))
    return Examples(list(names), clusters)


def _warn_of_typos(counts: pd.Series) -> None:
    """A mistyped name would get a cluster of its own. "Group A" and "Group B" are no typos."""
    for name in counts.index[counts == 1]:
        stem = name.rpartition(" ")[0] or name.rstrip(string.digits)
        others = [n for n in counts.index[counts > 1] if stem == name or not n.startswith(stem)]
        for meant in difflib.get_close_matches(name, others, n=1, cutoff=0.8):
            warn(f"One example is called {name!r}, and gets a cluster of its own. Is it {meant!r}?")
