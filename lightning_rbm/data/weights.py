"""Sample weights: reading them from a column or an array, and checking them."""

from typing import Any

import numpy as np
import pandas as pd

from lightning_rbm.errors import InputError, require
from lightning_rbm.io.joins import labels_in_order
from lightning_rbm.io.selectors import one_column
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.source import Source


def read_weights(source: Source, given: Any) -> np.ndarray:
    """Read weights that are `given` as a column or as numbers, and scale them to a mean of 1."""
    if isinstance(given, str | int):
        column = one_column(source.table, given, "`sample_weight`")
        require(column not in source.label_columns, f"`sample_weight`: {column!r} is the label.")
        values = np.concatenate([Column(table, column).numbers for table in source.tables()])
    else:
        values = _as_numbers(given, source)
    for is_wrong, problem in (
        (~np.isfinite(values), "missing, or not a finite number"),
        (values < 0, "negative"),
    ):
        require(
            not is_wrong.any(),
            f"`sample_weight`: the weight of row {is_wrong.argmax() + 1:,} is {problem}. "
            "Every row needs a weight of 0 or more.",
        )
    require(bool(values.any()), "`sample_weight`: every weight is zero.")
    values = values / values.max()  # So that their sum cannot overflow.
    return (values / values.mean()).astype(np.float32)


def _as_numbers(given: Any, source: Source) -> np.ndarray:
    if isinstance(given, pd.Series) and len(given) == source.n_rows:
        given = labels_in_order(given, source.tables(), "weight").to_numpy(object, na_value=np.nan)
    try:
        values = np.asarray(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"`sample_weight` must name a column, or hold numbers: {error}") from None
    require(
        values.shape == (source.n_rows,),
        f"`sample_weight` needs one number for each of {source.n_rows:,} rows, but its shape is "
        f"{values.shape}.",
    )
    return values
