"""Giving synthetic rows the types and notations that a schema knows of their columns."""

from collections.abc import Collection

import pandas as pd

from lightning_rbm.schema.amounts import Amount
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.imputed import as_integers
from lightning_rbm.schema.schema import Schema


def in_own_types(rows: pd.DataFrame, schema: Schema, whole: Collection[str]) -> pd.DataFrame:
    """Convert decoded `rows`, whose numbers are floats and whose dates are text.

    `whole` names the features that were whole numbers in training.
    """
    columns = dict(rows.items())
    for name, cells in columns.items():
        kind = schema.types.get(name)
        if isinstance(kind, Date):
            times = cells.astype("datetime64[s]")
            days = times.dt.date.astype(object).where(times.notna(), None)
            columns[name] = times if "day" in kind.cycles else days
        elif type(kind) is Amount:
            columns[name] = cells.map(kind.write, na_action="ignore") if kind.notation else cells
        elif kind is None and name in whole:
            columns[name] = as_integers(cells.to_numpy())
    return pd.DataFrame(columns)
