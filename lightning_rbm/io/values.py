"""What a cell or a column name means, however it is spelled."""

import math
import re
import unicodedata
from typing import TYPE_CHECKING

import numpy as np

from lightning_rbm.errors import InputError
from lightning_rbm.io.matrices import Matrix, column_range, dense

if TYPE_CHECKING:
    from lightning_rbm.io.table import Table

MISSING_MARKERS = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
# Among numbers None is a gap. Among words it is an answer, as in None, Mild, Severe.
NUMERIC_MISSING_MARKERS = MISSING_MARKERS | {"none"}

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII)
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
_TRUTH = {"false": 0.0, "true": 1.0}


def normalize_text(text: object) -> str:
    """Text without its differences of case, spacing and Unicode form."""
    plain = unicodedata.normalize("NFKC", str(text)).replace("\N{MINUS SIGN}", "-")
    return " ".join(plain.casefold().split())


def as_number(cell: object) -> float:
    """The cell's value, or NaN if it holds no number."""
    text = normalize_text(cell)
    return float(text) if _NUMBER.fullmatch(text) else _TRUTH.get(text, math.nan)


def category_key(cell: object) -> str:
    """The form in which categories are compared. Parsers turn 007 into 7 and 1 into 1.0."""
    number = as_number(cell)
    if math.isnan(number):
        return _FULL_STOP.sub("", normalize_text(cell))
    return repr(number + 0.0)


# Any larger, and the difference of two numbers could overflow.
MAX_MAGNITUDE = 1e306


def checked_numbers(table: "Table", names: list[str]) -> Matrix:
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
    if len(huge := np.flatnonzero(np.abs(column_range(numbers)).max(0) > MAX_MAGNITUDE)):
        cells = np.abs(dense(numbers[:, huge[:1]]))[:, 0]
        row = int(np.nanargmax(cells))
        size = "infinite" if np.isinf(cells[row]) else f"beyond {MAX_MAGNITUDE:g}"
        raise InputError(
            f"Column {names[huge[0]]!r} is {size} in row {table.row_name(row)}. "
            "Correct that cell, or empty it."
        )
    return numbers
