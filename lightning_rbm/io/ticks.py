"""Cells that list several ticked options, such as "App;Phone" or "1,4,5"."""

import re
from collections import Counter

import pandas as pd

from lightning_rbm.io.values import is_missing

SEPARATORS = ";|,"
_MAX_FOUND_OPTIONS, _READ_CELLS = 50, 1000
# As JSON and pandas write a list into one cell.
_QUOTED = "\"([^\"]+)\"|'([^']+)'"
_QUOTED_LIST = re.compile(rf"\[((?:{_QUOTED})(, ?)?)*\]")
_NUMBERED = re.compile(r"[1-9]\d?")
# From here on, a number stands for "other" or "no answer".
_FIRST_CODE = 77
# Among so many decimals, some would have the same digit on both sides of the comma.
_PAIRS_TO_TELL = 100


def options_of(cell: str, separator: str) -> list[str]:
    """Split a cell into its options. A separator inside brackets does not split."""
    if _QUOTED_LIST.fullmatch(cell):
        return [double or single for double, single in re.findall(_QUOTED, cell)]
    parts = re.findall(rf"(?:\([^()]*\)|[^{separator.strip()}])+", cell)
    return list(filter(None, map(str.strip, parts)))


def tick_separator(counts: pd.Series) -> str | None:
    """The separator of a column's ticks, if it has them. `counts` tallies its distinct cells."""
    counts = counts.nlargest(_READ_CELLS)
    counts = counts[[not is_missing(cell) for cell in counts.index]]
    for separator in (mark for mark in SEPARATORS if any(mark in cell for cell in counts.index)):
        lists = Counter[tuple[str, ...]]()
        for cell, count in counts.items():
            lists[tuple(options_of(cell.casefold(), separator))] += count
        has_words = any(option[0].isalpha() for own in lists for option in own[1:])
        if _are_ticks(lists) and (has_words or separator != "," or _are_no_decimals(lists)):
            return separator
    return None


def _are_ticks(lists: Counter[tuple[str, ...]]) -> bool:
    """Whether a few options come in more combinations than there are options, and in any place.

    In "Paris, France" or "Yes, often", what comes last never comes first.
    """
    if any(len(set(own)) < len(own) for own in lists):
        return False
    ticks = Counter[str]()
    for own, count in lists.items():
        ticks.update(dict.fromkeys(own, count))
    options = {option for option, count in ticks.items() if count > 1}  # Not what one person wrote.
    combinations = {frozenset(options.intersection(own)) for own in lists} - {frozenset()}
    first, later = {own[0] for own in lists if own}, {o for own in lists for o in own[1:]} & options
    return (
        len(options) <= min(len(combinations) - 1, _MAX_FOUND_OPTIONS)
        and 2 * len(later & first) >= len(later)
        and 2 * (len(ticks) - len(options)) < lists.total()
    )


def _are_no_decimals(lists: Counter[tuple[str, ...]]) -> bool:
    """Whether cells such as 2,5 are lists of numbered options, and not decimal numbers."""
    several = {own: count for own, count in lists.items() if len(own) > 1}
    if not all(_NUMBERED.fullmatch(option) for own in several for option in own):
        return False
    numbers = [[*map(int, own)] for own in several]
    if any(len(own) > 2 for own in numbers):
        return True
    # Halves, as in 1,5 and 2,5, always end alike. Decimals have few digits in front.
    ends = {last for _, last in numbers if last < _FIRST_CODE}
    if len(ends) < 2 or 2 * len({first for first, _ in numbers}) < max(ends):
        return False
    is_ascending = all(first < last for first, last in numbers)
    return is_ascending or sum(several.values()) >= _PAIRS_TO_TELL
