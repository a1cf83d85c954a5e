"""The columns that describe a row as an outlier: its score, its rank, and the cells responsible."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_rbm.encoder.density_queries import DensityQueries
from lightning_rbm.encoder.network import Network
from lightning_rbm.schema.schema import Schema

# Cells are named in rows that score higher than this percentage of the training rows.
_NAMED_PERCENTILE = 90
_NAMED_CELLS = 3
# A cell is named if its z-score is this large, and at least half of the largest in its row.
_NAMED_Z = 3.0


def describe_outliers(network: Network, inputs: Tensor) -> pd.DataFrame:
    """Return what `Encoder.outliers` does, for a `network` and its unscaled features `inputs`."""
    queries, usual_scores = DensityQueries(network), network.require_density().usual_scores
    scores = -queries.score(inputs).cpu().numpy()
    levels = np.linspace(0, 100, len(usual_scores))
    percentiles = np.interp(scores, usual_scores.cpu().double().numpy(), levels)
    names = np.full(len(scores), "", object)
    if (is_unusual := percentiles >= _NAMED_PERCENTILE).any():
        by_feature = queries.cell_scores(inputs[torch.from_numpy(is_unusual)])
        cells = by_column(network.schema, by_feature.numpy())
        names[is_unusual] = [_responsible(cells.columns, row) for row in cells.fillna(0).to_numpy()]
    return pd.DataFrame(
        {"outlier_score": scores, "outlier_percentile": percentiles, "outlier_columns": names}
    )


def by_column(schema: Schema, scores: np.ndarray) -> pd.DataFrame:
    """Each raw column's greatest of the features' `scores`, in the order of the `schema`."""
    return pd.DataFrame(scores.T).groupby(np.array(schema.feature_columns)).max().T[schema.columns]


def _responsible(names: Sequence[str] | pd.Index, scores: np.ndarray) -> str:
    least = max(_NAMED_Z, scores.max() / 2)
    largest = np.argsort(-scores, kind="stable")[:_NAMED_CELLS]
    return ", ".join(names[index] for index in largest if scores[index] >= least)
