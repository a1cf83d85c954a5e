r"""Quotes inside a quoted cell, which the CSV standard doubles and Spark and R write as \"."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain

_BACKSLASHES_AND_QUOTE = re.compile(r'(\\+)"')


def records(lines: Iterable[str], separator: str, consumed: list[str]) -> Iterator[list[str]]:
    """Each row's cells. A row may span several lines, which are all appended to `consumed`."""

    def recorded() -> Iterator[str]:
        for line in lines:
            consumed.append(line)
            yield line

    return csv.reader(recorded(), delimiter=separator, skipinitialspace=True)


def with_doubled_quotes(lines: Iterator[str], separator: str) -> Iterator[str]:
    """Yield the lines, converting backslashed quotes once a row is valid only with them."""
    inner = f"[^{re.escape(separator)} \n]"
    # Atomic groups, since Python 3.11.2 gets a possessive repeat of a group wrong.
    standard = re.compile(rf'(?>(?:[^"]++|(?<!{inner})"(?>(?:[^"]++|"")*)"(?!{inner}))*)')
    # By the standard's rules, such a row may seem to end in the middle of a cell.
    backslashed = re.compile(
        rf'(?>(?:[^"]++|(?<!{inner})"(?>(?:[^"\\]++|\\.)*)(?:"(?!{inner})|\Z))*)', re.DOTALL
    )
    for line in lines:
        row = [line]
        if line.count('"') % 2:
            next(records(chain([line], lines), separator, row := []))
        if '\\"' in (text := "".join(row)) and (
            backslashed.fullmatch(text) and not standard.fullmatch(text)
        ):
            yield from (_BACKSLASHES_AND_QUOTE.sub(_doubled, rest) for rest in chain(row, lines))
            return
        yield from row


def _doubled(found: re.Match[str]) -> str:
    n_backslashes, is_escaped = divmod(len(found[1]), 2)
    return "\\" * n_backslashes + '"' * (1 + is_escaped)
