"""The columns that describe a row as an outlier: its score, its rank, and the cells responsible."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_rbm.encoder.density_queries import DensityQueries
from lightning_rbm.schema.schema import Schema

# Cells are named in rows that score higher than this percentage of the training rows.
_NAMED_PERCENTILE = 90
_NAMED_CELLS = 3
# A cell is named if its z-score is this large, and at least half of the largest in its row.
_NAMED_Z = 3.0


def describe_outliers(
    queries: DensityQueries, schema: Schema, usual_scores: Tensor, inputs: Tensor
) -> pd.DataFrame:
    """Return what `Encoder.outliers` does, for the unscaled features `inputs`.

    Args:
        queries: The model's density.
        schema: Its columns.
        usual_scores: The quantiles of the training rows' scores, in equal steps.
        inputs: The rows.
    """
    scores = -queries.score(inputs).cpu().numpy()
    levels = np.linspace(0, 100, len(usual_scores))
    percentiles = np.interp(scores, usual_scores.cpu().numpy(), levels)
    names = np.full(len(scores), "", object)
    if (is_unusual := percentiles >= _NAMED_PERCENTILE).any():
        cells = by_column(schema, queries.cell_scores(inputs[torch.from_numpy(is_unusual)]).numpy())
        names[is_unusual] = [_responsible(cells.columns, row) for row in cells.fillna(0).to_numpy()]
    return pd.DataFrame(
        {"outlier_score": scores, "outlier_percentile": percentiles, "outlier_columns": names}
    )


def by_column(schema: Schema, scores: np.ndarray) -> pd.DataFrame:
    """Each raw column's greatest of the features' `scores`, in the order of the `schema`."""
    owner = {f: kind.name for v in schema.views for kind in v.custom for f in kind.feature_names}
    columns = [owner.get(name, name) for view in schema.views for name in view.features]
    return pd.DataFrame(scores.T).groupby(np.array(columns)).max().T[schema.columns]


def _responsible(names: Sequence[str] | pd.Index, scores: np.ndarray) -> str:
    least = max(_NAMED_Z, scores.max() / 2)
    largest = np.argsort(-scores, kind="stable")[:_NAMED_CELLS]
    return ", ".join(names[index] for index in largest if scores[index] >= least)
