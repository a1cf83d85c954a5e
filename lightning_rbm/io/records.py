"""Reading ARFF and JSON Lines: text with one record on each line."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import arff
import pandas as pd
from pandas.api.types import infer_dtype

from lightning_rbm.errors import InputError, listing, require, warn
from lightning_rbm.io.table import require_size
from lightning_rbm.io.values import LONG_INTEGER

_LONG_DIGITS = re.compile(r"[-+]?\d{16,}")
_ATTRIBUTE = re.compile(
    r"""\s*@attribute\s+(?P<name>".*?"|'.*?'|\S+)\s+"""
    r"(?P<kind>numeric|real|integer|date)(?:\s+(?P<format>.*?))?\s*",
    re.IGNORECASE,
)
# ARFF spells a date's format as Java's SimpleDateFormat does.
_DATE_FIELD = re.compile(r"'([^']*)'|([A-Za-z])\2*")
_DATE_CODES = {
    **{"yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j"},
    **{"EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "a": "%p", "m": "%M", "s": "%S"},
    **{"S": "%f", "Z": "%z", "X": "%z", "z": "%Z"},
}


def read_json_lines(lines: Iterable[str], name: str) -> pd.DataFrame:
    """Read one object on each line. pandas and pyarrow would guess at dates and round integers."""
    records = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                records.append(json.loads(line))
            except json.JSONDecodeError as error:
                raise InputError(f"line {number:,} is not JSON: {error.msg}.") from None
            require(isinstance(records[-1], dict), f"line {number:,} is not a JSON object.")
    keys = dict.fromkeys(key for record in records for key in record)
    require_size(len(records) * len(keys))  # Each record may bring keys of its own.
    columns, nested = {}, []
    for key in keys:
        cells = [record.get(key) for record in records]
        if {list, dict} & set(map(type, cells)):
            nested.append(key)
        else:
            columns[key] = _exact_column(cells)
    if nested:
        require(bool(columns), "every column holds nested values.")
        warn(f"Left out of {name}, holding nested values: {listing(nested)}.")
    return pd.DataFrame(columns)


def read_arff(lines: Iterable[str]) -> pd.DataFrame:
    """Read ARFF. Nominal attributes become categories, and dates timestamps."""
    parsers: dict[str, Callable[[str], Any]] = {}
    number = 0

    def as_strings() -> Iterator[str]:
        # liac-arff refuses dates, truncates integers and passes over bad numbers. So it only
        # splits these attributes' cells, which are parsed here.
        nonlocal number
        for line in lines:
            number += 1
            if found := _ATTRIBUTE.fullmatch(line):
                parsers[found["name"].strip("\"'")] = _parser(found["kind"], found["format"])
            yield f"@attribute {found['name']} string" if found else line

    try:
        content = arff.load(as_strings(), return_type=arff.DENSE_GEN)
        columns: dict[str, list[Any]] = {name: [] for name, _ in content["attributes"]}
        for row in content["data"]:
            for (name, cells), cell in zip(columns.items(), row, strict=True):
                cells.append(cell if cell is None else parsers.get(name, str)(cell))
    except InputError:
        raise
    except arff.ArffException as error:
        # Its own `str` fails on a value with a percent sign.
        reason = re.sub(r",? (at|in) line %d", "", error.message)[:200]
        raise InputError(f"line {number:,} is not valid ARFF. {reason}") from None
    except ValueError as error:
        raise InputError(f"line {number:,} is not valid ARFF: {error}.") from None
    frame = pd.DataFrame({name: _exact_column(cells) for name, cells in columns.items()})
    nominal = [name for name, kind in content["attributes"] if isinstance(kind, list)]
    return frame.astype(dict.fromkeys(nominal, "category"))


def _exact_column(cells: Sequence[Any]) -> pd.Series:
    """The cells in the dtype that pandas infers, unless that would make floats of integers."""
    column = pd.Series(cells)
    are_long = (isinstance(cell, int) and abs(cell) >= LONG_INTEGER for cell in cells)
    if column.dtype.kind == "f" and (infer_dtype(cells) == "integer" or any(are_long)):
        whole = [int(c) if isinstance(c, float) and c.is_integer() else c for c in cells]
        fits = infer_dtype(whole) == "integer" and column.abs().max() < 2**63
        return pd.Series(whole, dtype="Int64" if fits else object)
    return column


def _parser(kind: str, java_format: str | None) -> Callable[[str], Any]:
    if kind.lower() != "date":
        return partial(_number, is_integer=kind.lower() == "integer")
    if not java_format:
        return partial(_date, pattern=None)
    unquoted = re.sub(r"""^(["'])(.*)\1$""", r"\2", java_format).replace("\\", "")
    return partial(_date, pattern=_DATE_FIELD.sub(_date_code, unquoted))


def _number(text: str, is_integer: bool) -> int | float:
    if _LONG_DIGITS.fullmatch(text):
        return int(text)
    value = float(text)
    return int(value) if is_integer and value.is_integer() else value


def _date_code(field: re.Match[str]) -> str:
    if field[2] is None:
        return field[1] or "'"
    if code := _DATE_CODES.get(field[0]) or _DATE_CODES.get(field[2]):
        return code
    raise ValueError(f"{field[0]!r} in a date's format is not read")


def _date(text: str, pattern: str | None) -> datetime:
    date = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
    # A column has one time zone, and offsets change in summer.
    return date.astimezone(UTC) if date.tzinfo else date
