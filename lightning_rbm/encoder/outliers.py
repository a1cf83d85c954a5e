"""The columns that describe a row as an outlier: its score, rank and cells, and its nearness."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_rbm.inference.base import Model
from lightning_rbm.io.matrices import chunks, random_rows
from lightning_rbm.schema.schema import Schema

# Cells are named in rows that score higher than this percentage of the training rows.
_NAMED_PERCENTILE = 90
_NAMED_CELLS = 3
# A cell is named if its z-score is this large, and at least half of the largest in its row.
_NAMED_Z = 3.0
_MAX_COMPARED_ROWS = 1000


def describe_outliers(model: Model, inputs: Tensor) -> pd.DataFrame:
    """Return what `Encoder.outliers` does, for a `model` and its unscaled features `inputs`."""
    scores, usual_scores = model.outlier_scores(inputs).cpu().numpy(), model.usual_scores()
    levels = np.linspace(0, 100, len(usual_scores))
    percentiles = np.interp(scores, usual_scores.cpu().double().numpy(), levels)
    names = np.full(len(scores), "", object)
    if (is_unusual := percentiles >= _NAMED_PERCENTILE).any():
        by_feature = model.cell_scores(inputs[torch.from_numpy(is_unusual)])
        cells = by_column(model.schema, by_feature.numpy())
        names[is_unusual] = [_responsible(cells.columns, row) for row in cells.fillna(0).to_numpy()]
    return pd.DataFrame(
        {"outlier_score": scores, "outlier_percentile": percentiles, "outlier_columns": names}
    )


def by_column(schema: Schema, scores: np.ndarray) -> pd.DataFrame:
    """Each raw column's greatest of the features' `scores`, in the order of the `schema`."""
    return pd.DataFrame(scores.T).groupby(np.array(schema.feature_columns)).max().T[schema.columns]


def nearness(model: Model, samples: Tensor, rows: Tensor) -> dict[str, float]:
    """Return what `Encoder.nearness` does, for a `model` and unscaled `samples` and `rows`."""
    samples, rows = model.points(samples[:_MAX_COMPARED_ROWS]), model.points(rows)
    to_rows = _nearest(samples, rows, 1)
    # A real row's nearest is itself, so its second nearest is taken.
    between_rows = _nearest(rows[random_rows(len(rows), _MAX_COMPARED_ROWS)], rows, 2)
    return {
        "sample_distance": float(to_rows.mean()),
        "row_distance": float(between_rows.mean()),
        "copied_share": float((to_rows < 1e-4).double().mean()),
    }


def _nearest(points: Tensor, rows: Tensor, rank: int) -> Tensor:
    """Each point's distance to the `rank`-th nearest of the `rows`."""
    rank = min(rank, len(rows))
    parts = (torch.cdist(points[chunk], rows) for chunk in chunks(len(points), len(rows)))
    return torch.cat([part.topk(rank, largest=False).values[:, -1] for part in parts])


def _responsible(names: Sequence[str] | pd.Index, scores: np.ndarray) -> str:
    least = max(_NAMED_Z, scores.max() / 2)
    largest = np.argsort(-scores, kind="stable")[:_NAMED_CELLS]
    return ", ".join(names[index] for index in largest if scores[index] >= least)
