"""`Date`, the column type of dates and times: elapsed days, and the cycles that they span."""

import math
import re
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd
from dateutil import parser

from lightning_rbm.errors import InputError, require, warn
from lightning_rbm.io.values import as_number
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.column_types import ColumnType

# Each cycle's length in days.
CYCLES = {"day": 1.0, "week": 7.0, "year": 365.2425}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
DATE = re.compile(
    r"(?:[a-z]{3,9},? )?"  # A weekday.
    rf"(?:(?:\d{{4}}|\d\d?)([-/.])\d{{1,2}}\1\d{{1,4}}|{_DAY}[-/ ]?{_MONTH}[-/, ]*\d{{2,4}}"
    rf"|{_MONTH} {_DAY},? \d{{4}})(?:[ T,].*)?",
    re.IGNORECASE,
)
_MONTH_OF_YEAR = re.compile(rf"\d{{4}}(-\d\d?)?|{_MONTH}[- ]\d{{4}}", re.IGNORECASE)
# 20240331, with or without hours, minutes and seconds. As Unix time, these would be after 2029.
_DIGITS = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?")
_RESPELLINGS: list[tuple[str, Any]] = [
    (r"(?i)^q([1-4])[-/ ]?(\d{4})$", r"\2Q\1"),
    (r"(?i)^(\d{4})[-/ ]?q([1-4])$", lambda quarter: f"{quarter[1]}-{3 * int(quarter[2]) - 2}"),
    (r"^(\d{4})[年년] ?(\d+)[月월] ?(\d+)[日일]", r"\1-\2-\3"),
    (r"^(\d+)\. (\d+)\. (\d+)", r"\1.\2.\3"),
    (r"^(\d\d?)[-/.](\d{4})$", r"\2-\1"),
    (r"^((?:19|20)\d\d)/?(0[1-9]|1[0-2])$", r"\1-\2"),
    # dateutil takes GMT-0500 for five hours ahead, as POSIX does.
    (r"(?:GMT|UTC)([-+]\d[\d:]*)( \(.*\))?$", r"\1"),
]
_YEAR_LAST = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)([-/.])(\d\d?)\2(\d+)")
_ISO = re.compile(r"\d{4}-\d\d-\d\d")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EXCEL_EPOCH = 25_569
SECONDS_IN_DAY = 86_400
# The range of plausible Unix times, by ticks per second.
UNIX_TIMES = {1: (1e8, 5e9), 1e3: (1e10, 1e13), 1e6: (1e13, 1e16), 1e9: (1e16, 1e19)}
_OFFSETS = {"UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7}


class Date(ColumnType):
    """Dates as days since 1970, with a sine and a cosine for each cycle that the training spans.

    Attributes:
        cycles: The names of those cycles.
        day_first: Whether 03/04/2024 is in April, if the training cells were written so.
    """

    cycles: tuple[str, ...] | list[str] = ()
    day_first: bool | None = None

    def fit(self, column: Column) -> None:
        self.day_first = self._order(column)
        days = self._days(column)
        days = days[~np.isnan(days)]
        self.cycles = [name for name, length in CYCLES.items() if _go_round(days, length)]
        self.features = ["days", *(f"{c}_{wave}" for c in self.cycles for wave in ("sin", "cos"))]

    def encode(self, column: Column) -> np.ndarray:
        days = self._days(column)
        angles = [2 * np.pi * days / CYCLES[name] for name in self.cycles]
        return np.column_stack([days, *(wave(a) for a in angles for wave in (np.sin, np.cos))])

    def decode(self, features: np.ndarray) -> np.ndarray:
        unit, ticks = ("s", SECONDS_IN_DAY) if "day" in self.cycles else ("D", 1)
        dates = (features[:, 0] * ticks).round().astype(f"datetime64[{unit}]")
        return np.where(np.isnat(dates), np.array(None), dates.astype(str).astype(object))

    def _days(self, column: Column) -> np.ndarray:
        cells = column.table.as_text(column.name)
        words = pd.Series(cells.categories, dtype=object)
        # pandas reads the usual form many times faster than dateutil.
        usual = words.where(words.map(_ISO.match).notna())
        times = pd.to_datetime(usual, format="ISO8601", utc=True, errors="coerce")
        days = np.array((times - _EPOCH) / timedelta(days=1), float)
        day_first = bool(self._order(column))
        days[np.isnan(days)] = [_days_of(_tidy(word), day_first) for word in words[np.isnan(days)]]
        days = np.append(days, np.nan)[cells.codes]
        if (unread := np.isnan(days) & (cells.codes >= 0)).any():
            raise column.unreadable(unread, "dates such as 2024-03-31")
        return days

    def _order(self, column: Column) -> bool | None:
        """Whether the day comes first. The option decides, then the cells, then the training."""
        if (given := column.table.options.day_first) is not None:
            return given
        words = column.table.as_text(column.name).categories
        found = [
            m for word in words if not _ISO.match(word) and (m := _YEAR_LAST.match(_tidy(word)))
        ]
        if len({m[1] for m in found}) <= 6 < len({m[4] for m in found if len(m[4]) == 2}) / 3:
            warn(
                f"Column {self.name!r} is read with the year last, but seems to have it first. If "
                "so, write its years with four digits.",
                column=self.name,
            )
        needs = {int(m[1]) > 12: m.string for m in found if max(int(m[1]), int(m[3])) > 12}
        unclear = [m for m in found if 12 >= int(m[1]) != int(m[3]) <= 12]
        require(
            len(needs) < 2,
            f"Column {self.name!r} has the day first in {needs.get(True)!r}, but the month first "
            f"in {needs.get(False)!r}. Write all its dates in one way.",
        )
        order = next(iter(needs), self.day_first)
        if unclear and self.day_first not in (None, order):
            warn(
                f"Column {self.name!r} has the {'day' if order else 'month'} first, unlike the "
                "training table, and is read so. If that is wrong, set `day_first`.",
                repr(needs[bool(order)]),
                self.name,
            )
        if unclear and order is None:
            if all(m[2] == "." for m in unclear):
                return True  # No country writes the month first between points.
            raise InputError(
                f"In column {self.name!r}, {unclear[0].string!r} may have the day or the month "
                "first. Give `day_first=True` or `day_first=False`."
            )
        return order


class _Calendar(parser.parserinfo):
    """dateutil would choose the century by today's date, and so change a stored model's answers."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year > 99 else year + (2000 if year < 50 else 1900)


_PARSER = parser.parser(_Calendar())


def _go_round(days: np.ndarray, length: float) -> bool:
    """Whether the dates span a cycle of this length, and fall at different points of it."""
    return np.ptp(days) >= 0.85 * length and abs(np.exp(2j * np.pi * days / length).mean()) < 0.99


def _tidy(word: str) -> str:
    """Respell the forms of a date that dateutil would refuse or misread."""
    for pattern, replacement in _RESPELLINGS:
        word = re.sub(pattern, replacement, word)
    return word


def _days_of(word: str, day_first: bool) -> float:
    """The days since 1970 in UTC, or NaN if the `word` is no date."""
    number = as_number(word)
    if 2200 < number < 100_000:
        return number - EXCEL_EPOCH
    for ticks, (low, high) in UNIX_TIMES.items():
        if low <= abs(number) < high and not _DIGITS.fullmatch(word):
            return number / ticks / SECONDS_IN_DAY
    if not any(form.fullmatch(word) for form in (DATE, _MONTH_OF_YEAR, _DIGITS)):
        return math.nan
    word = word.ljust(14, "0") if _DIGITS.fullmatch(word) else word
    year_last = _YEAR_LAST.match(word)
    try:
        # Told that the day is first, dateutil would also swap the parts of 2024/03/04.
        time = _PARSER.parse(word, _EPOCH, dayfirst=bool(day_first and year_last), tzinfos=_zone)
        days = (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) / timedelta(days=1)
    except (ValueError, OverflowError, KeyError):
        return math.nan
    # It also swaps a day and a month that are impossible as they stand.
    return math.nan if year_last and time.month != int(year_last[3 if day_first else 1]) else days


def _zone(name: str | None, offset: int | None) -> int | None:
    """A time zone's offset in seconds. dateutil would ignore a name, or use the local zone."""
    return 3600 * _OFFSETS[name] if offset is None and name else offset
