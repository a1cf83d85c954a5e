"""The apostrophe that keeps a spreadsheet from running a cell of a CSV file as a formula."""

import math
import re

from lightning_rbm.io.notation import TypedAmount
from lightning_rbm.io.values import as_number

_START = "[-+=@\t\r\n]"
# Text that already has apostrophes there gets one more, so reading can always remove one.
_LIKE_FORMULA = re.compile(f"'*{_START}")
ESCAPED = re.compile(f"''*{_START}")  # A literal first character makes a search of a file fast.
_ONLY_SIGNS = re.compile("[-+][-+/]*")
# -A$5 and -USD100 are amounts to us, and references to a spreadsheet.
_REFERENCE = re.compile(r".\$?[A-Za-z]{1,3}\$?\d+")


def escaped(cell: str) -> str:
    """Return the text to write for a `cell`. Numbers, amounts and bare signs stay as they are."""
    return f"'{cell}" if _LIKE_FORMULA.match(cell) and not _is_plain_value(cell) else cell


def unescaped(text: str) -> str:
    """Return the cell that `escaped` writes as this `text`."""
    return text[1:] if ESCAPED.match(text) else text


def _is_plain_value(cell: str) -> bool:
    if cell[0] not in "+-" or _REFERENCE.fullmatch(cell):
        return False
    is_number = not math.isnan(as_number(cell))
    return is_number or bool(_ONLY_SIGNS.fullmatch(cell) or TypedAmount.parse(cell))
