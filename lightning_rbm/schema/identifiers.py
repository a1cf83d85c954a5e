"""Columns that identify a person, however often their values repeat, and fresh ids for samples."""

import re

import numpy as np

from lightning_rbm.schema.column import FEW, Column

_PERSON = (
    "patient|subject|participant|person|respondent|customer|client|user|student|employee|member"
    "|borrower|applicant|owner|contact|household|account|card|passport|animal|mouse"
)
_NAME = re.compile(
    rf"(.*/)?(({_PERSON})[ _]?(no|nr|number|code|name)?"
    r"|(full|first|last|given|family|sur)?[ _]?name|(e-?mail|street|home|ip)?[ _]?address"
    r"|e-?mail|(tele|mobile[ _]?)?phone[ _]?(no|number)?|ssn|iban)",
    re.IGNORECASE,
)
_EMAIL = re.compile(r"[^@]{1,100}@[\w-]+(\.[\w-]+)+>?")
# Phone, card and social security numbers, and then IP addresses, UUIDs and IBANs.
_FORMS = re.compile(
    r"\+\d[\d ().-]{7,}|\(?\d{2,5}\)?([ .-]\d{2,7}){2,4}"
    r"|\d{1,3}(\.\d{1,3}){3}|[0-9a-f-]{24,}|[a-z]{2}\d\d[a-z ]{0,5}\d[a-z\d ]{9,}",
    re.IGNORECASE,
)
_EXAMPLES, _LEAST_DIGITS = 1000, 7
# A spreadsheet keeps 15 digits.
_FRESH_IDS = 10**14, 9 * 10**14


def identifies_people(column: Column) -> bool:
    """Whether a `column` holds names, addresses or personal numbers, by its name or its cells."""
    is_named = bool(_NAME.fullmatch(column.name))
    if column.has_words:
        words = column.counts.index[:_EXAMPLES]
        emails, others = (
            np.mean([bool(form.fullmatch(word)) for word in words]) for form in (_EMAIL, _FORMS)
        )
        return bool(emails > 0.5 or (len(words) > FEW and (is_named or others > 0.9)))
    if not (is_named or column.bounds[0] >= 10 ** (_LEAST_DIGITS - 1)) or column.integers is None:
        return False
    distinct = np.unique(column.integers)
    return len(distinct) > FEW and (is_named or _are_codes(distinct, len(column.integers)))


def fresh_ids(n: int, are_numbers: bool, rng: np.random.Generator) -> np.ndarray:
    """Return `n` ids that differ. Their start is so large and random that no real id has it."""
    ids = rng.integers(*_FRESH_IDS) + np.arange(n)
    return ids if are_numbers else np.array([f"synthetic-{number}" for number in ids], object)


def _are_codes(distinct: np.ndarray, n_cells: int) -> bool:
    """Long numbers of one length that are not round, and repeat though they lie far apart."""
    has_one_length = len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    are_sparse = np.median(np.diff(distinct)) > 100 and (distinct % 10 > 0).mean() > 0.5
    return bool(has_one_length and are_sparse and len(distinct) < 0.8 * n_cells)
