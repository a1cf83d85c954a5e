"""What a density's report shows: how well each column is filled, and what outliers are like."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_rbm.encoder.outliers import by_column
from lightning_rbm.inference.base import Model
from lightning_rbm.reporting import uncertainty
from lightning_rbm.reporting.features import Feature, readable_features
from lightning_rbm.schema.formatting import as_date, as_percent, readable

_PASSES = 10
_SHOWN_COLUMNS = 50
_OUTLIER_SHARE, _LEAST_OUTLIERS, _OUTLIER_COLUMNS = 0.01, 5, 10


def refilled(model: Model, inputs: Tensor) -> Tensor:
    """A `model`'s fill for every cell of `inputs`, with a tenth of the columns hidden at a time."""
    passes = torch.from_numpy(pd.factorize(pd.Index(model.schema.feature_columns))[0] % _PASSES)
    filled = inputs.clone()
    for is_hidden in (passes == number for number in passes.unique()):
        filled[:, is_hidden] = model.impute(inputs.where(~is_hidden, torch.nan))[:, is_hidden]
    return filled


def fill_errors(
    model: Model, training: Tensor, true: Tensor, filled: Tensor, groups: np.ndarray
) -> dict[str, Any]:
    """Compare a `model`'s fills with each column's mean or mode, as fields of its card.

    `true` are held-out rows, and `filled` is what `refilled` made of them.
    """
    features, is_choice = [*readable_features(model.schema)], _are_choices(model)
    is_filled = torch.zeros_like(is_choice)
    is_filled[[feature.position for feature in features]] = True
    is_filled &= ~model.scalers.known(model.scalers.nothing(1))[0]  # A tick box is never missing.
    # The value that is nearest to the mean, since the model's fills are valid values too.
    nearest = (training - training.nanmean(0)).abs().nan_to_num(torch.inf).argmin(0, keepdim=True)
    usual = training.gather(0, nearest)[0].where(~is_choice, model.scalers.typical(training))

    def errors(guesses: Tensor, cells: Tensor) -> Tensor:
        sizes = (guesses - cells).abs()
        return (sizes > 0).to(sizes).where(is_choice & ~sizes.isnan(), sizes)

    own, plain = errors(filled, true), errors(usual, true)
    scale = errors(usual, training).nanmean(0)  # Each column counts the same, whatever its units.
    is_used = (scale > 0) & is_filled & ~own.isnan().all(0)
    by_row = ((part / scale)[:, is_used].nansum(1).numpy() for part in (own, plain))
    lead = uncertainty.reduction(*by_row)
    shown = [feature for feature in features if is_used[feature.position]][:_SHOWN_COLUMNS]
    fills = [_fill(f, *(float(e[:, f.position].nanmean()) for e in (own, plain))) for f in shown]
    leads = {"fills": [lead.value, 0.0, lead.margin(groups)]}
    return {"fills": fills, "leads": leads, "n_tested": len(true)} if fills else {}


def _fill(feature: Feature, error: float, plain: float) -> dict[str, Any]:
    def size(value: float) -> str:
        if feature.is_choice:
            return f"{as_percent(value)} wrong"
        is_amount = isinstance(feature.show, partial)  # A date or an answer is no difference.
        days = " days" * (feature.show is as_date)
        return (feature.show if is_amount else readable)(value, value / 100) + days

    gain = 1 - error / plain if plain else 0.0
    return {"column": feature.name, "error": size(error), "plain": size(plain), "gain": gain}


def outlier_columns(model: Model, inputs: Tensor) -> list[dict[str, Any]]:
    """The columns that are furthest out in a `model`'s most unusual `inputs`. No cell is named."""
    count = min(len(inputs), max(_LEAST_OUTLIERS, round(_OUTLIER_SHARE * len(inputs))))
    rows = inputs[model.outlier_scores(inputs).topk(count).indices.cpu()]
    sizes = by_column(model.schema, model.cell_scores(rows).numpy()).fillna(0)
    is_high = (rows > model.scalers.typical(inputs)).double().where(~_are_choices(model), torch.nan)
    sides = by_column(model.schema, is_high.numpy())
    found: list[dict[str, Any]] = [
        {
            "column": str(name),
            "share": len(own) / count,
            "deviations": float(own[name].median()),
            "side": _side(sides[name][own.index].tolist()),
        }
        for name, own in sizes.groupby(sizes.idxmax(axis=1))
    ]
    return sorted(found, key=lambda one: (-one["share"], -one["deviations"]))[:_OUTLIER_COLUMNS]


def _side(are_high: Sequence[float]) -> str:
    if np.isnan(are_high).any():
        return "an unexpected category"
    return "high" if all(are_high) else "high or low" if any(are_high) else "low"


def _are_choices(model: Model) -> Tensor:
    by_view = (
        [n.is_flag for n in v.numbers] + [True] * len(v.categories) for v in model.schema.views
    )
    return torch.tensor([is_choice for view in by_view for is_choice in view])
