"""The cells that a user fixes in every synthetic row."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from lightning_rbm.errors import DataWarning, InputError, listing, require, require_choice, warn
from lightning_rbm.inference.base import Model
from lightning_rbm.io.table import as_table
from lightning_rbm.schema.rules.wording import Wording
from lightning_rbm.schema.scaler import input_tensor
from lightning_rbm.schema.schema import Schema


def read_given(model: Model, schema: Schema, cells: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """Return the `given` of `Encoder.sample` as a row of features, and a mask of those fixed."""
    require(isinstance(cells, Mapping), "`given` must map columns to values, as in {age: 40}.")
    empty, row = as_table(pd.DataFrame(columns=schema.columns)), {}
    for name, value in cells.items():
        require_choice("A column in `given`", name := empty.find(str(name)) or name, schema.columns)
        require(pd.api.types.is_scalar(value), f"`given` needs one value for {name!r}.")
        row[name] = value
    table = as_table(pd.DataFrame([dict.fromkeys(schema.columns) | row]))
    try:
        with warnings.catch_warnings(action="error", category=DataWarning):
            features = torch.cat([input_tensor(view) for view in schema.encode(table).values()], 1)
    except DataWarning as warning:
        raise InputError(f"`given` cannot be met. {warning}") from None

    owners = pd.Index(schema.feature_columns)
    fixed = torch.from_numpy(owners.isin(list(row)))[None]
    lacking = owners[(fixed & ~model.scalers.known(features))[0].numpy()].unique()
    require(lacking.empty, f"`given` has no value for {listing(lacking)}.")

    broken = [r.describe(Wording(schema)) for r, rows in model.rules.broken(features) if rows[0]]
    require(not broken, f"`given` breaks the rule {listing(broken)}.")

    positions, (low, high) = model.scalers.number_positions[1], model.number_range()
    outside = (features[0, positions] < low) | (features[0, positions] > high)
    if not (unusual := owners[positions[outside].numpy()].unique()).empty:
        warn(f"`given` is outside the usual range of {listing(unusual)}. Samples are unreliable.")
    return features, fixed
