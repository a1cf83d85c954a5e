"""Cells that list several ticked options, such as "App;Phone" or "1,4,5"."""

import re
from itertools import pairwise

import pandas as pd

from lightning_rbm.io.values import is_missing

SEPARATORS = ";|,"
_MAX_FOUND_OPTIONS, _READ_CELLS = 50, 1000
_NUMBERED = re.compile(r"[1-9]\d?")
# Among so many decimals, some would have the same digit on both sides of the comma.
_PAIRS_TO_TELL = 100


def options_of(cell: str, separator: str) -> list[str]:
    """The options that a `cell` lists with this `separator`."""
    return list(filter(None, (part.strip() for part in cell.split(separator))))


def tick_separator(counts: pd.Series) -> str | None:
    """The separator of a column's ticks, if it has them. `counts` tallies its distinct cells.

    Such a column has more combinations than options. "Yes, often" and "Paris, France" do not.
    """
    counts = counts[:_READ_CELLS]
    counts = counts[[not is_missing(cell) for cell in counts.index]]
    for separator in (mark for mark in SEPARATORS if any(mark in cell for cell in counts.index)):
        lists = [options_of(cell, separator) for cell in counts.index]
        options = {option.casefold() for own in lists for option in own}
        if len(options) > min(len(lists) - 1, _MAX_FOUND_OPTIONS):
            continue
        if any(len(set(own)) < len(own) for own in lists):
            continue
        has_words = any(option[0].isalpha() for own in lists for option in own)
        if has_words or separator != "," or _are_no_decimals(lists, counts.tolist()):
            return separator
    return None


def _are_no_decimals(lists: list[list[str]], counts: list[int]) -> bool:
    """Whether cells such as 2,5 list options that are numbered from 1."""
    if not all(_NUMBERED.fullmatch(option) for own in lists for option in own):
        return False
    numbers = [[*map(int, own)] for own in lists]
    options, several = {n for own in numbers for n in own}, [own for own in numbers if own[1:]]
    if any(own[2:] for own in several):
        return True
    # Halves, as in 1,5 and 2,5, always end alike. Decimals have few digits in front.
    if len({own[-1] for own in several}) < 2 or 2 * len({own[0] for own in several}) < max(options):
        return False
    n_pairs = sum(count for count, own in zip(counts, numbers, strict=True) if own[1:])
    return n_pairs >= _PAIRS_TO_TELL or all(a < b for own in several for a, b in pairwise(own))
