"""Drift, in the words of the commands."""

import pandas as pd

from lightning_rbm.encoder.drift import DriftMonitor
from lightning_rbm.errors import listing, warn
from lightning_rbm.schema.formatting import as_percent

_SHOWN = 20


def describe_drift(monitor: DriftMonitor, columns: pd.DataFrame) -> str:
    """Say which of a `monitor`'s `columns` have drifted, and how its predictions have shifted."""
    drifted, rows = _drifted(columns), f"{monitor.n_rows:,} row{'s' * (monitor.n_rows != 1)}"
    lines = [f"{len(drifted):,} of {len(columns):,} columns drifted in {rows}."]
    if monitor.n_rows < 100:
        lines[0] += " So few rows show only a large change."
    lines += [f"  {name!r}: {change}" for name, change in drifted["change"][:_SHOWN].items()]
    lines += [f"  and {len(drifted) - _SHOWN:,} more"] * (len(drifted) > _SHOWN)
    if monitor.has_predictions:
        shares = monitor.predictions()
        lines += ["", f"The predictions have {_shift(shares)}."]
        largest = (shares["now"] - shares["training"]).abs().nlargest(_SHOWN).index
        lines += [
            f"  {_label(row)}: {as_percent(row['now'])} now, {as_percent(row['training'])} before"
            for _, row in shares[shares.index.isin(largest)].iterrows()
        ]
    return "\n".join(lines)


def warn_of_drift(monitor: DriftMonitor) -> None:
    """Give a `DataWarning` if any column of the rows that a `monitor` has seen has drifted."""
    if not monitor.n_rows or (drifted := _drifted(monitor.columns())).empty:
        return
    message = f"These rows differ from the training rows in {listing(drifted.index)}"
    if monitor.has_predictions:
        message += f", and the predictions have {_shift(monitor.predictions())}"
    example = f"{drifted.index[0]!r}: {drifted['change'].iloc[0]}"
    warn(f"{message}. lightning drift shows more.", example)


def _drifted(columns: pd.DataFrame) -> pd.DataFrame:
    return columns[columns["drifted"]].sort_values("score", ascending=False, kind="stable")


def _shift(shares: pd.DataFrame) -> str:
    if not shares["significant"].any():
        return "shifted by no more than chance"
    total_variation = (shares["now"] - shares["training"]).abs().sum() / 2
    return f"shifted by {as_percent(total_variation)} of the rows"


def _label(row: pd.Series) -> str:
    return f"{row.name} {row['name']!r}" if "name" in row else " ".join(str(row.name).split())
