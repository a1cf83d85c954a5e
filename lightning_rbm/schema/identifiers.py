"""Columns that identify a person, however often their values repeat, and fresh ids for samples."""

import re

import numpy as np
import pandas as pd

from lightning_rbm.io.matrices import dense
from lightning_rbm.schema.column import FEW, MAX_COLUMNS, Column

_PERSON = (
    "patient|subject|participant|person|respondent|customer|client|user|student|employee|member"
    "|borrower|applicant|owner|contact|household|account|card|passport|animal|mouse"
    "|acct|policy|nhs|doctor"
)
_NAME = re.compile(
    rf"(.*/)?(({_PERSON})[ _]?(no|nr|number|code|name)?"
    r"|(full|first|last|given|family|sur)?[ _]?name|(e-?mail|street|home|ip)?[ _]?address"
    r"|e-?mail|(tele|mobile[ _]?)?phone[ _]?(no|number)?|tel|street|ssn|iban|mrn|pid|u?subjid)",
    re.IGNORECASE,
)
_EMAIL = re.compile(r"[^@]{1,100}@[\w-]+(\.[\w-]+)+>?")
# Phone, card and social security numbers, and then IP addresses, UUIDs and IBANs.
_FORMS = re.compile(
    r"[+0]\d[\d ().-]{7,}\d|\(?\d{2,5}\)?([ .-]\d{2,7}){2,4}"
    r"|\d{1,3}(\.\d{1,3}){3}|[0-9a-f-]{24,}|[a-z]{2}\d\d[a-z ]{0,5}\d[a-z\d ]{9,}",
    re.IGNORECASE,
)
# A code, or a name or an address of several words.
_CODE_OR_NAME = re.compile(r".*\d{4}.*|[^a-z]\S*( [^a-z]\S*)+")
_EXAMPLES, _LEAST_DIGITS, _DIGITS_OF_A_CODE = 1000, 6, 8
# To count as people, a column needs this many values, with at most this many rows each on average.
_LEAST_PEOPLE, _MAX_ROWS_EACH = 30, 20
# A spreadsheet keeps 15 digits.
_FRESH_IDS = 10**14, 9 * 10**14


def identifies_people(column: Column) -> bool:
    """Whether a `column` holds names, addresses or personal numbers, by its name or its cells."""
    is_named = bool(_NAME.fullmatch(column.name))
    if column.has_words:
        words = column.counts.index[:_EXAMPLES]
        emails, others, codes = (
            np.mean([bool(form.fullmatch(word)) for word in words])
            for form in (_EMAIL, _FORMS, _CODE_OR_NAME)
        )
        if emails > 0.5 or (len(words) > FEW and (is_named or others > 0.9)):
            return True
        return bool(codes > 0.9) and _has_own_number(column)
    if not (is_named or column.bounds[0] >= 10 ** (_LEAST_DIGITS - 1)) or column.integers is None:
        return False
    distinct = np.unique(column.integers)
    if is_named or len(distinct) <= FEW:
        return len(distinct) > FEW
    shortest, longest = (len(f"{end:.0f}") for end in column.bounds)
    if shortest < longest or (distinct % 10 > 0).mean() < 0.5:
        return False
    repeats = len(distinct) < 0.8 * len(column.integers)
    are_codes = longest >= _DIGITS_OF_A_CODE and repeats and _are_sparse(distinct)
    return are_codes or _has_own_number(column)


def fresh_ids(n: int, are_numbers: bool, rng: np.random.Generator) -> np.ndarray:
    """Return distinct ids. They start at a large random number, to avoid the real ones."""
    ids = rng.integers(*_FRESH_IDS) + np.arange(n)
    return ids if are_numbers else np.array([f"synthetic-{number}" for number in ids], object)


def _has_own_number(column: Column) -> bool:
    """Whether the values look like people: each has a few rows and, say, a unique salary."""
    table, count, n_cells = column.table, len(column.counts), column.counts.sum()
    is_of_people = count >= _LEAST_PEOPLE and 1.5 * count < n_cells <= _MAX_ROWS_EACH * count
    if not is_of_people or len(table.names) > MAX_COLUMNS:
        return False
    codes = table.column(column.name).codes
    others = dense(table.matrix([name for name in table.names if name != column.name]))
    for _, cells in pd.DataFrame(others, codes)[codes >= 0].items():
        distinct = np.unique(cells.dropna())
        if 0.9 * count <= len(distinct) <= count and cells.groupby(level=0).nunique().max() == 1:
            cents = (100 * distinct).round()
            last_digits = cents if (cents % 100).any() else distinct
            # Prices end in the same few digits.
            if _are_sparse(last_digits) and len(np.unique(last_digits % 10)) > FEW / 2:
                return True
    return False


def _are_sparse(distinct: np.ndarray) -> bool:
    """Whether sorted whole numbers lie too far apart for any to repeat by chance."""
    return bool(np.median(np.diff(distinct)) > 100)
