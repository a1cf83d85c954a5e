"""The columns that describe a row as an outlier: its score, rank, cells and broken rules."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_rbm.inference.base import Model
from lightning_rbm.schema.rules.wording import Wording
from lightning_rbm.schema.schema import Schema

# Cells are named in rows that score higher than this percentage of the training rows.
_NAMED_PERCENTILE = 90
_NAMED_CELLS = 3
# A cell is named if its z-score is this large, and at least half of the largest in its row.
_NAMED_Z = 3.0


def describe_outliers(model: Model, inputs: Tensor) -> pd.DataFrame:
    """Compute the table of `Encoder.outliers` from unscaled features."""
    scores, usual_scores = model.outlier_scores(inputs).cpu().numpy(), model.usual_scores()
    levels = np.linspace(0, 100, len(usual_scores))
    percentiles = np.interp(scores, usual_scores.cpu().double().numpy(), levels)
    names = np.full(len(scores), "", object)
    if (is_unusual := percentiles >= _NAMED_PERCENTILE).any():
        by_feature = model.cell_scores(inputs[torch.from_numpy(is_unusual)])
        cells = by_column(model.schema, by_feature.numpy())
        names[is_unusual] = [_responsible(cells.columns, row) for row in cells.fillna(0).to_numpy()]
    found = {"outlier_score": scores, "outlier_percentile": percentiles, "outlier_columns": names}
    if model.rules.rules:
        found["broken_rules"] = np.array(list(map("; ".join, broken_rules(model, inputs))), object)
    return pd.DataFrame(found)


def broken_rules(model: Model, inputs: Tensor) -> list[list[str]]:
    """List the rules that each row breaks."""
    wording = Wording(model.schema.with_label(model.label))
    found: list[list[str]] = [[] for _ in range(len(inputs))]
    for rule, is_broken in model.rules.broken(inputs):
        text = rule.describe(wording) if is_broken.any() else ""
        for row in np.flatnonzero(is_broken):
            found[row].append(text)
    return found


def by_column(schema: Schema, scores: np.ndarray) -> pd.DataFrame:
    """Reduce the features' scores to one for each raw column, by taking the maximum."""
    return pd.DataFrame(scores.T).groupby(np.array(schema.feature_columns)).max().T[schema.columns]


def _responsible(names: Sequence[str] | pd.Index, scores: np.ndarray) -> str:
    least = max(_NAMED_Z, scores.max() / 2)
    largest = np.argsort(-scores, kind="stable")[:_NAMED_CELLS]
    return ", ".join(names[index] for index in largest if scores[index] >= least)
