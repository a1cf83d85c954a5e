"""A table's columns of numbers: their range, and whether a model can take them."""

import numpy as np
from scipy import sparse

from lightning_rbm.errors import InputError
from lightning_rbm.schema.matrices import Matrix, dense
from lightning_rbm.schema.table import Table

# Any larger, and the difference of two numbers could overflow.
LARGEST = 1e306


def column_range(numbers: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest number; NaN where it has none."""
    if sparse.issparse(numbers):
        return dense(numbers.nanmin(axis=0)), dense(numbers.nanmax(axis=0))
    return np.fmin.reduce(numbers).astype(float), np.fmax.reduce(numbers).astype(float)


def checked_numbers(table: Table, names: list[str]) -> Matrix:
    """These columns of the table, which must hold only finite numbers and gaps."""
    for name in names:
        if name in table.text:
            words = table.text[name]
            stray = np.flatnonzero(np.isnan(dense(table.matrix([name]))[:, 0]) & (words.codes >= 0))
            if len(stray):
                raise InputError(
                    f"Column {name!r} should hold numbers, but row {table.row_name(stray[0])} has "
                    f"{words[stray[0]]!r}. Correct that cell, or empty it."
                )
    numbers = table.matrix(names)
    if 0 in numbers.shape:
        return numbers
    if len(huge := np.flatnonzero(np.abs(column_range(numbers)).max(0) > LARGEST)):
        cells = np.abs(dense(numbers[:, huge[:1]]))[:, 0]
        row = int(np.nanargmax(cells))
        size = "infinite" if np.isinf(cells[row]) else f"beyond {LARGEST:g}"
        raise InputError(
            f"Column {names[huge[0]]!r} is {size} in row {table.row_name(row)}. "
            "Correct that cell, or empty it."
        )
    return numbers
