"""What a density's report shows: how well each column is filled, and what outliers are like."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_rbm.encoder.outliers import by_column
from lightning_rbm.inference.base import Model
from lightning_rbm.reporting import uncertainty
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.text import Text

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

    Args:
        model: A machine.
        training: Other rows, which give the means and modes.
        true: Held-out rows.
        filled: What `refilled` made of them.
        groups: Their groups.
    """
    names, is_choice = model.schema.encoded_features, _are_choices(model)
    # The value that is nearest to the mean, since the model's fills are valid values too.
    nearest = (training - training.nanmean(0)).abs().nan_to_num(torch.inf).argmin(0, keepdim=True)
    usual = training.gather(0, nearest)[0].where(~is_choice, model.scalers.typical(training))

    def errors(guesses: Tensor, cells: Tensor) -> Tensor:
        sizes = (guesses - cells).abs()
        return (sizes > 0).to(sizes).where(is_choice & ~sizes.isnan(), sizes)

    # Each column counts the same, whatever its units.
    scale, own, plain = (
        errors(usual, training).nanmean(0),
        errors(filled, true),
        errors(usual, true),
    )
    is_used = (scale > 0) & _are_filled(model) & ~own.isnan().all(0)
    by_row = ((part / scale)[:, is_used].nansum(1).numpy() for part in (own, plain))
    lead = uncertainty.reduction(*by_row)
    if not is_used.any() or math.isnan(margin := lead.margin(groups)):
        return {}
    columns = zip(names, is_choice.tolist(), own.nanmean(0), plain.nanmean(0), strict=True)
    fills = [
        {"column": name, "is_choice": choice, "error": float(error), "plain": float(other)}
        for (name, choice, error, other), used in zip(columns, is_used, strict=True)
        if used
    ]
    leads = {"The mean or mode": [lead.value, margin]}
    return {"fills": fills[:_SHOWN_COLUMNS], "leads": leads, "n_tested": len(true)}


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


def _are_filled(model: Model) -> Tensor:
    """Text and tick boxes are never filled, and a date is written by its days alone."""
    schema = model.schema
    kinds = zip(schema.encoded_features, map(schema.types.get, schema.feature_columns), strict=True)
    is_skipped = [
        isinstance(kind, Text) or (isinstance(kind, Date) and not name.endswith(":days"))
        for name, kind in kinds
    ]
    return ~torch.tensor(is_skipped) & ~model.scalers.known(model.scalers.nothing(1))[0]
