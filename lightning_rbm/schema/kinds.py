"""Whether a column holds numbers, categories, or nothing that a model should learn from."""

import re
from collections.abc import Collection, Sequence
from enum import Enum

import numpy as np
import pandas as pd
from scipy import sparse

from lightning_rbm.errors import InputError
from lightning_rbm.schema.cells import as_number, category_key
from lightning_rbm.schema.matrices import dense
from lightning_rbm.schema.numbers import column_range
from lightning_rbm.schema.table import Table


class Kind(Enum):
    NUMBER = "numbers"
    CATEGORY = "categories"
    EMPTY = "empty"
    ID = "an id"
    DATE = "dates"
    TEXT = "ids or free text"


# Up to this many distinct values may be a list of codes; more are measurements or names.
_FEW = 10
# Words in fewer than this share of a column's cells are slips, not categories.
_RARE = 0.05

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|zip|zip_?code|post(al)?[_ ]?code|phone)$|^id[\W_]|^unnamed: \d+$)"
    r"|[a-z](Id|ID)$"
)
# Such a name may as well be a count's, so the values must all differ too.
_NUMBERING_NAME = re.compile(r"(?i:[\W_](no|nr|num|number)\.?$)|[a-z](No|Nr|Num|Number)$")
_TIME_NAME = re.compile(r"time|date|stamp|created|updated|(^|_)(ts|at)$", re.IGNORECASE)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{1,4}}([-/.])\d{{1,2}}\2\d{{1,4}}|\d{{1,2}}[- ]{_MONTH}[-, ]+\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}})([ T,].*)?",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"[-+]?[$€£¥]\s?-?[\d.,]+|[-+]?[\d.,]+\s?[%$€£¥-]|\([\d.,]+\)")


def column_kinds(
    table: Table, names: Sequence[str], numeric: Collection[str], categorical: Collection[str]
) -> dict[str, Kind]:
    """The kind of each named column. `numeric` and `categorical` are the user's own word."""
    numbers = table.matrix(names)
    lowest, highest = column_range(numbers)
    # Ids and dates are never mostly zeros, and a sparse matrix is slow to give up a column.
    mostly_zero = np.full(len(names), False)
    if sparse.issparse(numbers):
        mostly_zero = np.bincount(numbers.indices, minlength=len(names)) < len(table) / 2
    kinds = {}
    for name, low, high, is_thin in zip(names, lowest, highest, mostly_zero, strict=True):
        has_words = name in table.text and len(table.text[name].categories) > 0
        if np.isnan(low) and not has_words:
            kinds[name] = Kind.EMPTY
        elif name in categorical:
            kinds[name] = Kind.CATEGORY
        elif name in numeric:
            kinds[name] = Kind.NUMBER
        elif not has_words and isinstance(table.given.get(name), pd.Categorical):
            kinds[name] = Kind.CATEGORY
        elif has_words:
            kinds[name] = _kind_of_text(table, name)
        else:
            kinds[name] = Kind.NUMBER if is_thin else _kind_of_numbers(table, name, low, high)
    return kinds


def _kind_of_numbers(table: Table, name: str, low: float, high: float) -> Kind:
    span = float(high) - float(low) + 1
    if not (_FEW <= span < np.inf and low.is_integer() and high.is_integer()):
        return Kind.NUMBER
    values = dense(table.matrix([name]))[:, 0].astype(float)
    values = values[~np.isnan(values)]
    if (values % 1).any():
        return Kind.NUMBER
    if _are_dates(name, values):
        return Kind.DATE
    distinct = len(pd.unique(values))
    if _ID_NAME.search(name):
        return Kind.ID if distinct > min(_FEW, len(values) - 1) else Kind.NUMBER
    # Among this many measurements in so narrow a range, some would be equal.
    expected_ties = len(values) ** 2 / (2 * span)
    numbered = expected_ties > 7 or _NUMBERING_NAME.search(name)
    return Kind.ID if distinct == len(values) and numbered else Kind.NUMBER


def _are_dates(name: str, values: np.ndarray) -> bool:
    """Written as 20240117, or under a telling name as a spreadsheet's days or as Unix time."""

    def within(numbers: np.ndarray, low: float, high: float) -> bool:
        return bool(((low <= numbers) & (numbers <= high)).all())

    year, month, day = values // 10_000, values // 100 % 100, values % 100
    if within(year, 1900, 2100) and within(month, 1, 12) and within(day, 1, 31):
        return True
    if "date" in name.lower() and within(values, 20_000, 60_000):
        return True
    since_1970 = within(values, 6e8, 4e9) or within(values, 6e11, 4e12)
    return since_1970 and bool(_TIME_NAME.search(name))


def _kind_of_text(table: Table, name: str) -> Kind:
    words = table.text[name]
    counts = np.bincount(words.codes[words.codes >= 0])
    filled = counts.sum()
    is_word = np.isnan([as_number(word) for word in words.categories])
    word_share = counts[is_word].sum() / filled
    measurements = (~is_word).sum() > _FEW and is_word.sum() <= _FEW
    if word_share == 0:
        return Kind.NUMBER
    slips = word_share < _RARE or counts[is_word].sum() == 1
    if word_share < 0.5 and (slips or measurements) and not _ID_NAME.search(name):
        raise InputError(
            f"Column {name!r} holds numbers, but also {words.categories[is_word][0]!r}. Correct "
            "or empty such cells. If the column is meant to be categories, name it in "
            "--data.categorical; to leave it out, in --data.ignore."
        )
    is_amount = np.array([bool(_AMOUNT.fullmatch(word)) for word in words.categories])
    if counts[is_amount].sum() > counts[is_word].sum() / 2:
        raise InputError(
            f"Column {name!r} holds amounts such as {words.categories[is_amount][0]!r}. Write "
            "them as plain numbers, or name the column in --data.categorical or --data.ignore."
        )
    is_date = np.array([bool(_DATE.fullmatch(word)) for word in words.categories])
    if counts[is_date].sum() > filled / 2:
        return Kind.DATE
    distinct = len({category_key(word) for word in words.categories})
    if distinct == filled > 4 or distinct > max(2 * _FEW, filled / 2):
        return Kind.TEXT
    return Kind.ID if _ID_NAME.search(name) and distinct > _FEW else Kind.CATEGORY
