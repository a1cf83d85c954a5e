"""Giving synthetic rows the types that a schema knows of their columns."""

from collections.abc import Collection

import pandas as pd

from lightning_rbm.io.values import as_number
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.imputed import as_integers
from lightning_rbm.schema.schema import Schema


def in_own_types(rows: pd.DataFrame, schema: Schema, whole: Collection[str]) -> pd.DataFrame:
    """Convert decoded `rows`, whose numbers are floats and whose dates are text.

    Amounts stay numbers, which programs compute with. `whole` names the features that were whole
    numbers in training.
    """
    columns, booleans = dict(rows.items()), set(schema.booleans)
    for name, cells in columns.items():
        kind = schema.types.get(name)
        if name in booleans:  # As a tick box or a category, it is decoded as a word.
            flags = (cells if kind is None else cells.map(as_number)).astype(float)
            is_true = flags >= 0.5
            columns[name] = (
                is_true.astype("boolean").mask(flags.isna()) if flags.hasnans else is_true
            )
        elif isinstance(kind, Date):
            times = cells.astype("datetime64[s]")
            days = times.dt.date.astype(object).where(times.notna(), None)
            columns[name] = times if "day" in kind.cycles else days
        elif kind is None and name in whole:
            columns[name] = as_integers(cells.to_numpy())
    return pd.DataFrame(columns)
