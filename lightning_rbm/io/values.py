"""What a cell or a column name means, however it is spelled."""

import math
import re
import unicodedata
from decimal import Decimal

MISSING_MARKERS = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
BOOLEANS = {"false": 0.0, "true": 1.0}
# Any larger, and the difference of two numbers could overflow.
MAX_MAGNITUDE = 1e306
# A float holds every whole number below this, and may have rounded one from here on.
EXACT_BELOW = 2**53
# Excel keeps 15 digits of a number, and a float does not always keep 16.
LONG_INTEGER = 10**15
# The longest name of a cluster, in characters.
MAX_NAME_LENGTH = 200
# A zero-padded code such as a postcode. It needs three digits, as 07 may be a month or an hour.
PADDED_CODE = re.compile(r"0\d{2,}(-\d+)?")

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII)
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
_NO_ANSWER = re.compile(
    r"(\d+ ?[-.:=)] ?)?((do ?n.?t know|do not know|can.?t say|no (answer|opinion|response)|unsure"
    r"|not (sure|applicable)|refused|prefer not to [a-z]+|n/a)( ?/ ?| or |$))+|.*\(n/a\)"
)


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


def is_no_answer(word: str) -> bool:
    """Whether a word is a survey's non-answer, such as "Don't know"."""
    return bool(_NO_ANSWER.fullmatch(category_key(word)))


def as_typed(value: object) -> str:
    """Return a `value` of an option as text. YAML has read No and Yes as booleans."""
    return ("No", "Yes")[value] if isinstance(value, bool) else str(value).strip()


def as_number(cell: object) -> float:
    """Return the cell's number, 1 or 0 for true or false, and otherwise NaN."""
    text = normalize_text(cell)
    return float(text) if _NUMBER.fullmatch(text) else BOOLEANS.get(text, math.nan)


def category_key(cell: object) -> str:
    """Return the form in which categories are compared: parsers turn 007 into 7 and 1 into 1.0."""
    number = as_number(cell)
    if math.isnan(number):
        return _FULL_STOP.sub("", normalize_text(cell))
    if EXACT_BELOW <= abs(number) < math.inf:
        return str(int(Decimal(normalize_text(cell))))
    return repr(number + 0.0)
