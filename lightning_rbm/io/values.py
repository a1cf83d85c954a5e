"""What a cell or a column name means, however it is spelled."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np

from lightning_rbm.errors import InputError
from lightning_rbm.io.matrices import Matrix, column_range, dense

if TYPE_CHECKING:
    from lightning_rbm.io.table import Table

MISSING_MARKERS = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
# Any larger, and the difference of two numbers could overflow.
MAX_MAGNITUDE = 1e306
# A float holds every whole number below this, and may have rounded one from here on.
EXACT_BELOW = 2**53

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII)
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
_BOOLEANS = {"false": 0.0, "true": 1.0}


def normalize_text(text: object) -> str:
    """Remove differences of case, spacing and Unicode form."""
    plain = unicodedata.normalize("NFKC", str(text)).replace("\N{MINUS SIGN}", "-")
    return " ".join(plain.casefold().split())


def is_missing(cell: object, among_numbers: bool = False) -> bool:
    """Whether a cell's text marks a missing value.

    "None" does so only `among_numbers`. In text it is a category, as in None, Mild, Severe.
    """
    text = normalize_text(cell)
    return text in MISSING_MARKERS or (among_numbers and text == "none")


def as_number(cell: object) -> float:
    """Return the cell's number, 1 or 0 for true or false, and otherwise NaN."""
    text = normalize_text(cell)
    return float(text) if _NUMBER.fullmatch(text) else _BOOLEANS.get(text, math.nan)


def category_key(cell: object) -> str:
    """Return the form in which categories are compared: parsers turn 007 into 7 and 1 into 1.0."""
    number = as_number(cell)
    if math.isnan(number):
        return _FULL_STOP.sub("", normalize_text(cell))
    if EXACT_BELOW <= abs(number) < math.inf:
        return str(int(Decimal(normalize_text(cell))))
    return repr(number + 0.0)


def checked_numbers(table: "Table", names: list[str]) -> Matrix:
    """Return the named columns as a matrix. Text or an infinite value in one is an error."""
    for name in filter(table.words.__contains__, names):
        words = table.words[name]
        is_text = np.isnan(dense(table.matrix([name]))[:, 0]) & (words.codes >= 0)
        if len(rows := np.flatnonzero(is_text)):
            raise InputError(
                f"Column {name!r} should hold numbers, but row {table.row_name(rows[0])} has "
                f"{words.categorical[rows[0]]!r}. Correct that cell, or empty it."
            )
    numbers = table.matrix(names)
    if 0 in numbers.shape:
        return numbers
    if len(huge := np.flatnonzero(np.abs(column_range(numbers)).max(0) > MAX_MAGNITUDE)):
        magnitudes = np.abs(dense(numbers[:, huge[:1]]))[:, 0]
        row = int(np.nanargmax(magnitudes))
        size = "infinite" if np.isinf(magnitudes[row]) else f"beyond {MAX_MAGNITUDE:g}"
        raise InputError(
            f"Column {names[huge[0]]!r} is {size} in row {table.row_name(row)}. "
            "Correct that cell, or empty it."
        )
    return numbers
