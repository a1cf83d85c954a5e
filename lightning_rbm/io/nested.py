"""Cells that hold lists, records or maps, and writing any value as JSON."""

import json
import math
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

_CONTAINERS = (list, tuple, dict, np.ndarray)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str)


def is_nested(cells: pd.Series) -> bool:
    """Whether a column's first known cell is a list, a record or a map."""
    return cells.dtype.kind == "O" and isinstance(next(iter(cells.dropna()), None), _CONTAINERS)


def cell_text(cell: object) -> str:
    """Return a `cell` as text. A nested one is JSON, since NumPy prints arrays only in part."""
    return as_json(cell) if isinstance(cell, _CONTAINERS) else str(cell)


def as_json(value: object) -> str:
    """Return a `value` as standard JSON, with null for NaN, text for infinity and ISO times."""
    return _ENCODER.encode(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return None if math.isnan(value) else json.dumps(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, _CONTAINERS):
        return [_plain(item) for item in value]
    is_numpy_number = isinstance(value, np.number | np.bool_)
    return _plain(value.item()) if is_numpy_number else value
