"""What a cell or a column name means, however it is spelled."""

import math
import re
import unicodedata

GAPS = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
# Among numbers None is a gap. Among words it is an answer, as in None, Mild, Severe.
NUMBER_GAPS = GAPS | {"none"}

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII)
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
_TRUTH = {"false": 0.0, "true": 1.0}


def fold(text: object) -> str:
    """Text without its differences of case, spacing and Unicode form."""
    plain = unicodedata.normalize("NFKC", str(text)).replace("\N{MINUS SIGN}", "-")
    return " ".join(plain.casefold().split())


def as_number(cell: object) -> float:
    """The cell's value, or NaN if it holds no number."""
    text = fold(cell)
    return float(text) if _NUMBER.fullmatch(text) else _TRUTH.get(text, math.nan)


def category_key(cell: object) -> str:
    """The form in which categories are compared. Parsers turn 007 into 7 and 1 into 1.0."""
    number = as_number(cell)
    if math.isnan(number):
        return _FULL_STOP.sub("", fold(cell))
    return repr(number + 0.0)
