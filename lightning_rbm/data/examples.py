"""Examples: the few rows whose cluster the user has named."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lightning_rbm.errors import require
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
    return Examples(list(names), clusters)
