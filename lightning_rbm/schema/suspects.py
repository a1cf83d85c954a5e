"""Warnings about numeric columns that seem to hold codes, ticks or weights."""

import re

import numpy as np
from pandas.api.types import is_numeric_dtype

from lightning_rbm.errors import warn
from lightning_rbm.schema.column import FEW, Column

_HIGH_CODES = {9, *(int(d * n) for d in "6789" for n in range(2, 8))}
_HIGH_CODES |= {10**n - less for n in range(2, 8) for less in (2, 3, 4)}
_LOW_CODES = {-1, -2, -7, -8, *(-code for code in _HIGH_CODES)}
# A rarer value may be one that was mistyped.
_LEAST_CODES = 3
_MAX_COMBINATIONS = 100

_SURVEY_WEIGHT = re.compile(
    r"(survey|sample|sampling|design|case|final|person|household|hh|respondent|post|per|psp"
    r"|an|[dfp])[\W_]?(weight|wgt|wght|wt)s?\d*|wgt|wght|fnlwgt|wt(ss|int|mec)\w*|weightvar"
    r"|.*\bweighting.*"
)
_WEIGHT = re.compile(r"(.*[\W_])?(weight|wt|wgt)s?([\W_\d].*)?")


def warn_of_codes(column: Column) -> None:
    """Warn if a `column` of numbers seems to have codes for "no answer"."""
    if codes := _likely_codes(column):
        warn(
            f"In column {column.name!r}, {' and '.join(map(str, codes))} may stand for no answer, "
            f"but is taken as a number. If it does, give `missing_values={codes}`.",
            column=column.name,
        )


def warn_of_spellings(column: Column) -> None:
    """Warn if a `column` of numbers has both 1.1 and 1.10, which may be two sections or codes."""
    if is_numeric_dtype(column.table.given.get(column.name, float)):
        return
    words = column.table.as_given(column.name).drop_duplicates().astype("string").str.strip()
    # Only decimals are written as 1.05, and halves are often written both ways.
    padded = words[words.str.fullmatch(r"\d+\.[1-46-9]0", na=False)]
    if len(twins := padded[padded.str[:-1].isin(words)]) and not words.str.contains(r"\.0\d").any():
        warn(
            f"Column {column.name!r} has both {twins.iloc[0][:-1]} and {twins.iloc[0]}, which are "
            "read as one number. If they are two codes, name it in `categorical`. If not, name it "
            "in `numeric`.",
            column=column.name,
        )


def warn_of_ticks(column: Column) -> None:
    """Warn if a `column` was read with decimal commas, but 1,2 may list its options 1 and 2."""
    if column.table.options.decimal or "," not in (column.table.marks or {}).values():
        return
    if len(distinct := np.unique(column.numbers)) > _MAX_COMBINATIONS:
        return
    numbers = {f"{number:g}" for number in distinct}
    pairs = [number.split(".") for number in sorted(numbers) if "." in number]
    are_options = all(first != last and {first, last} <= numbers for first, last in pairs)
    if are_options and any(last != "5" for _, last in pairs):  # Halves are no ticks.
        warn(
            f"Column {column.name!r} is read as decimals. If a comma there separates two ticked "
            "options, name it in `multi_select`. If not, give `decimal=','`.",
            repr(",".join(pairs[0])),
            column.name,
        )


def warn_of_weights(column: Column) -> None:
    """Warn if a `column` of numbers seems to hold survey weights."""
    name = column.name.lower().rpartition("/")[2]
    # A bare "weight" is more often that of a body, unless its mean is about 1.
    is_weight = _WEIGHT.fullmatch(name) and column.bounds[0] >= 0
    if _SURVEY_WEIGHT.fullmatch(name) or (is_weight and 0.9 < np.nanmean(column.numbers) < 1.1):
        warn(
            f"The model trains on {column.name!r}. If that is a survey weight, name it in "
            "`sample_weight`.",
            column=column.name,
        )


def _likely_codes(column: Column) -> list[int]:
    """Find codes such as 99 or -1 that repeat in a column, far from its other values."""
    low, high = column.bounds
    if column.is_in_array or not (low in _LOW_CODES or high in _HIGH_CODES):
        return []
    values, counts = np.unique(column.numbers[np.isfinite(column.numbers)], return_counts=True)
    is_usual = np.isin(values, [*_LOW_CODES, *_HIGH_CODES])
    is_usual |= (values == 8) & (high == 9) & (7 not in values)
    if len(others := values[~is_usual]) < 2:
        return []
    gap = max(2, np.ptp(others) / 2)
    # A short scale skips no step, and one that has negative steps is symmetric.
    is_high = values >= others[-1] + (2 if np.ptp(others) < FEW else gap)
    is_low = (values <= others[0] - gap) | ((values < 0) & (others[0] >= 0) & (len(others) > 2))
    is_apart = is_high | (is_low & (low != -others[-1]))
    return [int(code) for code in values[is_usual & is_apart & (counts >= _LEAST_CODES)]]
