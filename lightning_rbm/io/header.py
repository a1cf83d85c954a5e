"""A text file's layout: the options that state it, and finding the header and the last row."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pandas as pd

from lightning_rbm.errors import InputError, listing, require
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.io.values import as_number, is_missing, normalize_text

# The separator and the header are detected from this many lines at the top of a file.
HEAD_LINES = 200

_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?")
_PLACEHOLDER = re.compile("(Open-Ended )?Response")
_IMPORT_ID = re.compile("""{["']ImportId""")

Cells = Sequence[str]


@dataclass(frozen=True)
class Header:
    """A text file's column names (if any), number of lines before the data, and width."""

    names: list[str] | None
    n_lines: int
    width: int

    def positions(self, columns: Collection[str] | None) -> set[int]:
        """Return the indices of `columns`, given as names or 1-based positions. None means all."""
        if columns is None:
            return set(range(self.width))
        names = [normalize_text(name) for name in self.names or []]
        wanted = set(map(normalize_text, columns))
        found = {index for index, name in enumerate(names) if name in wanted}
        return found | {int(c) - 1 for c in wanted.difference(names) if c.isdecimal()}

    def apply(self, frame: pd.DataFrame, offset: int, min_width: int) -> pd.DataFrame:
        """Name the columns of a `frame`, and drop the empty unnamed ones that a spreadsheet adds.

        `offset` counts the rows of earlier chunks. A file without names keeps `min_width` columns.
        """
        names = self.names or []
        kept = [
            index
            for index in range(frame.shape[1])
            if any(names[index : index + 1]) or frame.iloc[:, index].notna().any()
        ]
        if self.names is None:
            return frame.iloc[:, : max(min_width, max(kept, default=0) + 1)]
        if kept and kept[-1] >= len(names):
            row = offset + frame.iloc[:, kept[-1]].notna().argmax() + 1
            raise InputError(
                f"the header has {len(names)} cells, but row {row:,} has {kept[-1] + 1}. Quote "
                "cells that hold the separator, or set `separator`."
            )
        return frame.iloc[:, kept].set_axis([names[i] or f"Unnamed: {i}" for i in kept], axis=1)


def find_header(head: Sequence[Cells], options: ReadOptions) -> Header:
    """Find the header in a file's first rows, below any titles. An unclear one is an error."""
    rows = [[cell.strip() for cell in row] for row in head]
    start = table_start(rows)
    width = max(len(row) for row in rows[start:])
    if options.header is False:
        # A nearly empty row may then be data, so only one that starts with text is a title.
        numeric = (i for i, row in enumerate(rows[:start]) if row and _is_number(row[0]))
        return Header(None, next(numeric, start), width)
    # Below its names, Qualtrics writes the questions and then its own ids.
    for i in [i for i, row in enumerate(rows) if i > start and any(row)][:2]:
        if any(map(_IMPORT_ID.match, rows[i])):
            return Header(rows[start], i + 1, width)
    for top in range(max(0, start - 1), start + 1):
        if joined := _questions_and_options(*rows[top:]):
            return Header(joined, top + 2, width)

    names, body = rows[start], [row for row in rows[start + 1 :] if any(row)]
    columns = list(zip_longest(*body, fillvalue=""))
    if options.header is None and _looks_like_data(names, columns):
        raise InputError(
            f"the first row ({listing(names, 3)}) looks like data, not column names. Give "
            "`header=False` if the file has no header, or `header=True` if this is one."
        )
    if _has_second_header(columns):
        line = _line_number(rows.index(body[0], start + 1), options.skipped)
        raise InputError(
            f"line {line} ({listing(filter(None, body[0]), 3)}) has words above columns of "
            "numbers, like a row of units or a second header. Leave out the line that does not "
            f"name the columns, for example with `skip_lines={line}`."
        )
    return Header(names, start + 1, width)


def table_start(rows: Sequence[Cells]) -> int:
    """Return the position of the first of the `rows` that is neither empty nor a title."""
    filled = [row for row in rows if any(row)]
    require(bool(filled), "the file is empty.")
    lengths = Counter(len(row) for row in filled)
    usual = max(lengths, key=lambda length: (lengths[length], length))
    used = sum(any(column) for column in zip_longest(*filled[1:] or filled, fillvalue=""))
    return next(
        (i for i, row in enumerate(rows) if any(row) and not _is_title(row, min(usual, used))), 0
    )


def has_row_names(head: Sequence[Cells]) -> bool:
    """Whether each row starts with a name that has no cell in the header, as R writes tables."""
    header, *body = [row for row in head if any(row)] or [[]]
    if not all(header) or {len(row) for row in body} != {len(header) + 1}:
        return False
    columns = list(zip(*body, strict=True))
    # A separator at the end of each row, or a title above the header, has the same shape.
    return (
        len(set(columns[0])) == len(body) and any(columns[-1]) and not _has_second_header(columns)
    )


def check_last_row(row: Cells, index: int, above: Sequence[Cells], options: ReadOptions) -> None:
    """Refuse a last row that looks like totals or a note, or that is cut short.

    `index` is its position among the lines that are not skipped.
    """
    first = next((normalize_text(cell) for cell in row if cell.strip()), "")
    earlier = (normalize_text(cell) for cells in above for cell in cells)
    is_total = _TOTAL.fullmatch(first) and first not in earlier
    is_short = len(row) < min((len(cells) for cells in above if len(cells) > 1), default=0)
    if is_total or is_short:
        line = _line_number(index, options.skipped)
        problem = "looks like a row of totals" if is_total else "has fewer cells than the others"
        raise InputError(
            f"line {line} ({listing(filter(None, row), 3)}) {problem}. If it is not data, leave "
            f"it out with `skip_lines={line}`."
        )


def _questions_and_options(top: Cells, second: Cells = (), *body: Cells) -> list[str] | None:
    """Join a survey export's two header rows, which have each question above its options."""
    pairs = list(zip_longest(top, second, fillvalue=""))
    placeholders = {option for option in second if _PLACEHOLDER.fullmatch(option)}
    is_data = any(map(_is_number, second)) or not all(map(placeholders.isdisjoint, body))
    has_placeholder = bool(placeholders) and not is_data
    # The respondent's id has no option, but every respondent has an id.
    has_spans = any(option and not question for question, option in pairs) and (
        any(top[:1]) and not second[0] and all(row[0] for row in body if any(row))
    )
    if not (body and sum(map(bool, top)) > 1 and (has_placeholder or has_spans)):
        return None
    names, latest = [], ""
    for question, option in pairs:
        latest = question or latest
        is_plain = not option or _PLACEHOLDER.fullmatch(option)
        names.append(question if is_plain else f"{latest}: {option}")
    return names


def _is_title(row: Cells, width: int) -> bool:
    if width > 1 and bool(row[0]) and not any(row[1:]):
        return True
    return sum(map(bool, row)) < width / 2 or len(row) <= min(2, width - 1)


def _is_number(cell: str) -> bool:
    return not np.isnan(as_number(cell.replace(",", "")))


def _looks_like_data(names: Cells, columns: Sequence[Cells]) -> bool:
    numbers = [as_number(name) for name in names if not np.isnan(as_number(name))]
    steps = np.diff(numbers)
    # Positions, years or wavelengths make a header of numbers that rise in even steps.
    if (len(numbers) > 2 or numbers == [0, 1]) and steps[0] > 0 and np.allclose(steps, steps[0]):
        return False
    like_data = [
        _is_number(name) or column.count(name) > 1
        for name, column in zip(names, columns, strict=False)
        if name
    ]
    return bool(like_data) and sum(like_data) >= len(like_data) / 2


def _has_second_header(columns: Sequence[Cells]) -> bool:
    """Whether the first row has text, and no number, above the numeric columns."""

    def present(cells: Cells) -> list[str]:
        return [cell for cell in cells if not is_missing(cell, among_numbers=True)]

    def is_numeric(cells: Cells) -> bool:
        return len(cells) > 1 and all(map(_is_number, cells))

    tops = present([cells[0] for cells in columns[:HEAD_LINES] if is_numeric(present(cells[1:21]))])
    return bool(tops) and not any(map(_is_number, tops)) and len(columns) > 1


def _line_number(index: int, skipped: Collection[int]) -> int:
    line = index + 1
    for number in sorted(skipped):
        line += number <= line
    return line
