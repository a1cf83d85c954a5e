"""Columns that identify a person, however often their values repeat, and fresh ids for samples."""

import re
from itertools import combinations

import numpy as np
import pandas as pd

from lightning_rbm.io.matrices import dense
from lightning_rbm.io.notation import TypedAmount
from lightning_rbm.schema.column import FEW, MAX_COLUMNS, Column

_PERSON = (
    "patient|subject|participant|person|respondent|customer|client|user|student|employee|member"
    "|borrower|applicant|owner|contact|household|account|card|passport|animal|mouse"
    "|acct|policy|nhs|doctor"
)
_NAME = re.compile(
    rf"(.*/)?(({_PERSON})[ _]?(no|nr|number|code|name)?"
    r"|(full|first|middle|last|given|family|maiden|sur|fore|nick|f|l)?[ _]?name"
    r"|(e-?mail|street|home|ip)?[ _]?address|e-?mail|(tele|mobile[ _]?)?phone[ _]?(no|number)?"
    r"|tel|street|ssn|iban|mrn|pid|u?subjid"
    # In other European languages. Only for text, since "nombre" or "Mitarbeiter" may head a count.
    "|(?P<of_text>(vor|nach|familien)name|(pr[eé])?nom|nombre|apellidos?|(sobre|cog)?nome|nazwisko"
    "|imi[eę]|(voor|achter)?naam|(f[oö]r|efter|etter)?na[mv]n|adres(se?)?|anschrift|direcci[oó]n"
    "|indirizzo|t[eé]l[eé](f|ph)on[eo]?|kunde|klant|cliente|pa[cz]iente|mitarbeiter))",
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
# People may share a name, so its rows may differ up to this share as often as any two rows do.
_SHARED_NAMES = 0.25
# A spreadsheet keeps 15 digits.
_FRESH_IDS = 10**14, 9 * 10**14


def identifies_people(column: Column) -> bool:
    """Whether a `column` holds names, addresses or personal numbers, by its name or its cells."""
    name = None if column.is_in_array else _NAME.fullmatch(column.name)
    is_named = name is not None and (not name["of_text"] or column.has_words)
    if column.has_words:
        words = column.counts.index[:_EXAMPLES]
        emails, others, codes = (
            np.mean([bool(form.fullmatch(word)) for word in words])
            for form in (_EMAIL, _FORMS, _CODE_OR_NAME)
        )
        if np.mean([*map(_has_unit_sign, words)]) > 0.5:
            return False
        if emails > 0.5 or (len(words) > FEW and (is_named or others > 0.9)):
            return True
        return (bool(codes > 0.9) and _has_own_number(column)) or _has_own_traits(column)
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


def _has_unit_sign(word: str) -> bool:
    """Whether a cell is an amount such as $80 or 4%. One such as RM-80 may be a code."""
    amount = TypedAmount.parse(word)
    return bool(amount and amount.unit and not amount.unit[-1].isalpha())


def _repeats_as_people_do(column: Column) -> bool:
    count, n_cells = len(column.counts), column.counts.sum()
    has_few_rows = count >= _LEAST_PEOPLE and 1.5 * count < n_cells <= _MAX_ROWS_EACH * count
    return has_few_rows and len(column.table.names) <= MAX_COLUMNS


def _has_own_traits(column: Column) -> bool:
    """Whether the rows of each value share two unrelated facts, such as a town and an illness.

    A town's region and its country are related, since one follows from the other.
    """
    table = column.table
    others = [name for name in table.names if name != column.name]
    if len(others) < 2 or not _repeats_as_people_do(column):
        return False
    cells = pd.DataFrame({name: table.column(name).codes for name in others})
    owners = table.column(column.name).codes
    cells, owners = cells[owners >= 0], owners[owners >= 0]
    previous = cells.groupby(owners).shift().dropna()
    changes = cells.loc[previous.index].ne(previous).mean()
    by_chance = cells.apply(lambda own: 1 - (own.value_counts(normalize=True) ** 2).sum())
    traits = cells.loc[:, changes < _SHARED_NAMES * by_chance]
    traits = traits.groupby(owners).first()
    pairs = (traits[list(pair)] for pair in combinations(traits, 2))
    return any(len(pair.drop_duplicates()) >= 1.5 * pair.nunique().max() for pair in pairs)


def _has_own_number(column: Column) -> bool:
    """Whether the values look like people: each has a few rows and, say, a unique salary."""
    if not _repeats_as_people_do(column):
        return False
    table, count = column.table, len(column.counts)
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
