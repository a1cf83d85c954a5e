"""Where the header and the rows lie in a file that a person saved."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pandas as pd

from lightning_rbm.errors import InputError, listing, require
from lightning_rbm.io.values import NUMERIC_MISSING_MARKERS, as_number, normalize_text

# This many lines at the top of a file are enough to tell its layout.
HEAD_LINES = 200

_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?")


@dataclass(frozen=True)
class ReadOptions:
    """What the user has said about a file. The rest is found out, or asked for."""

    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_lines: Collection[int] = ()
    decimal: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        require(self.decimal in (None, ".", ","), "--data.decimal is '.' or ','.")
        lines = [self.skip_lines] if isinstance(self.skip_lines, int) else self.skip_lines or []
        object.__setattr__(self, "skip_lines", frozenset(lines))

    @classmethod  # TRANSITIONAL
    def of(
        cls,
        separator: str | None,
        encoding: str | None,
        header: bool | None,
        skip_lines: int | Collection[int] | None,
        decimal: str | None,
        sheet: str | None,
    ) -> "ReadOptions":
        require(decimal in (None, ".", ","), "--data.decimal is '.' or ','.")
        lines = [skip_lines] if isinstance(skip_lines, int) else skip_lines or []
        return cls(separator, encoding, header, frozenset(lines), decimal, sheet)

    def flags(self) -> list[str]:
        """The same, as a command's options."""
        values = vars(self) | {"skip_lines": sorted(self.skip_lines) or None}
        return [f"--data.{name}={value}" for name, value in values.items() if value is not None]


@dataclass(frozen=True)
class Header:
    # None if the columns have no names.
    names: list[str] | None
    # How many lines come before the first row.
    lines: int
    width: int

    def positions(self, columns: Collection[str] | None) -> list[int]:
        """Where these columns are, given by name or 1-based position. None means all."""
        if columns is None:
            return list(range(self.width))
        names = [normalize_text(name) for name in self.names or []]
        found = [index for index, name in enumerate(names) if name in map(normalize_text, columns)]
        return found + [int(c) - 1 for c in columns if c.isdecimal() and c not in names]

    def name(self, frame: pd.DataFrame, rows_before: int = 0, least_width: int = 1) -> pd.DataFrame:
        """The frame under this header, without the empty columns that a spreadsheet adds."""
        names = self.names or []
        kept = [
            index
            for index in range(frame.shape[1])
            if any(names[index : index + 1]) or frame.iloc[:, index].notna().any()
        ]
        if self.names is None:
            return frame.iloc[:, : max(least_width, max(kept, default=0) + 1)]
        if kept and kept[-1] >= len(names):
            row = rows_before + frame.iloc[:, kept[-1]].notna().argmax() + 1
            raise InputError(
                f"the header has {len(names)} cells, but row {row:,} has {kept[-1] + 1}. Quote "
                "cells that hold the separator, or set --data.separator."
            )
        titles = [names[index] or f"Unnamed: {index}" for index in kept]
        return frame.iloc[:, kept].set_axis(titles, axis=1)


def find_header(head: Sequence[Sequence[str]], layout: ReadOptions) -> Header:
    """`head` holds the cells of the first lines, without those that the user skips."""
    rows = [[cell.strip() for cell in row] for row in head]
    filled = [row for row in rows if any(row)]
    require(bool(filled), "the file is empty.")
    lengths = Counter(len(row) for row in filled)
    usual = max(lengths, key=lambda length: (lengths[length], length))
    used = sum(any(column) for column in zip_longest(*filled[1:] or filled, fillvalue=""))
    start = next(
        (i for i, row in enumerate(rows) if any(row) and not _is_title(row, min(usual, used))), 0
    )
    width = max(len(row) for row in rows[start:])
    if layout.header is False:
        # Here a row that is mostly gaps may be data; only one that opens with words is a title.
        numeric = (i for i, row in enumerate(rows[:start]) if row and _is_number(row[0]))
        return Header(None, next(numeric, start), width)

    names, body = rows[start], [row for row in rows[start + 1 :] if any(row)]
    columns = list(zip_longest(*body, fillvalue=""))
    if layout.header is None and _looks_like_data(names, columns):
        raise InputError(
            f"the first row ({listing(names, 3)}) looks like data, not column names. Set "
            "--data.header false if the file has no header, or true if this is one."
        )
    if _has_second_header(columns):
        line = _line_in_file(rows.index(body[0], start + 1), layout.skip_lines)
        raise InputError(
            f"line {line} ({listing(filter(None, body[0]), 3)}) has words above columns of "
            "numbers, like a row of units or a second header. Leave out the line that does not "
            f"name the columns, for example with --data.skip_lines {line}."
        )
    return Header(names, start + 1, width)


def check_last_row(
    cells: Sequence[str], index: int, above: Sequence[Sequence[str]], layout: ReadOptions
) -> None:
    """Refuse a row of totals, a note, or a row that is cut short, at this index of the lines."""
    first = next((normalize_text(cell) for cell in cells if cell.strip()), "")
    is_total = _TOTAL.fullmatch(first) and not any(
        first in map(normalize_text, row) for row in above
    )
    is_short = len(cells) < min((len(row) for row in above if len(row) > 1), default=0)
    if is_total or is_short:
        line = _line_in_file(index, layout.skip_lines)
        what = "looks like a row of totals" if is_total else "has fewer cells than the others"
        raise InputError(
            f"line {line} ({listing(filter(None, cells), 3)}) {what}. If it is no data, leave "
            f"it out with --data.skip_lines {line}."
        )


def _is_title(row: Sequence[str], width: int) -> bool:
    if width > 1 and bool(row[0]) and not any(row[1:]):
        return True
    return sum(map(bool, row)) < width / 2 or len(row) <= min(2, width - 1)


def _is_number(cell: str) -> bool:
    return not np.isnan(as_number(cell.replace(",", "")))


def _looks_like_data(names: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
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


def _has_second_header(columns: Sequence[Sequence[str]]) -> bool:
    def is_numeric(cells: Sequence[str]) -> bool:
        values = [
            cell for cell in cells[:20] if normalize_text(cell) not in NUMERIC_MISSING_MARKERS
        ]
        return len(values) > 1 and all(map(_is_number, values))

    tops = [column[0] for column in columns[:HEAD_LINES] if is_numeric(column[1:])]
    words = sum(
        normalize_text(top) not in NUMERIC_MISSING_MARKERS and not _is_number(top) for top in tops
    )
    return words > 0 and not any(map(_is_number, tops)) and len(columns) > 1


def _line_in_file(index: int, skipped: Collection[int]) -> int:
    line = index + 1
    for gone in sorted(set(skipped)):
        line += gone <= line
    return line
