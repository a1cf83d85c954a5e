"""Which columns a name, glob or range means."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from lightning_rbm.errors import InputError, require, suggestion
from lightning_rbm.io.table import Table
from lightning_rbm.io.values import normalize_text

Selector = str | int | list[str | int]

_POSITIONS = re.compile(r"(\d+)\s*\.\.\s*(\d+)")


def one_column(table: Table, name: str | int, option: str) -> str:
    """The column with this name or, for an integer that names none, at this position."""
    text = str(name).strip()
    if found := table.find(text):
        return found
    if text.isdecimal() and 1 <= int(text) <= len(table.names):
        return table.names[int(text) - 1]
    raise InputError(f"{option}: there is no column {text!r}. {suggestion(text, table.names)}")


def select(
    table: Table, selector: Selector | None, option: str, barred: Collection[str] = ()
) -> list[str]:
    """The selected columns, in the table's order.

    Globs and ranges pass over a `barred` column, the label; to name one is an error.
    """
    if selector is None:
        return []
    items = [selector] if isinstance(selector, str | int) else selector
    require(isinstance(items, Collection), f"{option}: {selector!r} does not select columns.")
    chosen: set[str] = set()
    for item in items:
        text = str(item).strip()
        columns = None if table.find(text) else _several(table, text, option)
        if columns is None:
            columns = [one_column(table, text, option)]
            require(columns[0] not in barred, f"{option}: {columns[0]!r} is the label.")
        chosen.update(columns)
    return [name for name in table.names if name in chosen and name not in barred]


def _several(table: Table, text: str, option: str) -> Sequence[str] | None:
    if "," in text:
        return select(table, list(text.split(",")), option)
    if ".." in text:
        return _range(table, text, option)
    if set(text) & set("*?["):
        matches = [
            name for name in table.names if fnmatchcase(normalize_text(name), normalize_text(text))
        ]
        require(bool(matches), f"{option}: {text!r} matches no column.")
        return matches
    return None


def _range(table: Table, text: str, option: str) -> Sequence[str]:
    if positions := _POSITIONS.fullmatch(text):
        first, last = (int(position) for position in positions.groups())
        require(
            first >= 1 and last <= len(table.names),
            f"{option}: {text!r} is outside the table's columns, 1..{len(table.names)}.",
        )
    else:
        ends = text.split("..", 1)
        first, last = (table.positions[one_column(table, end, option)] + 1 for end in ends)
    require(first <= last, f"{option}: the range {text!r} runs backwards.")
    return table.names[first - 1 : last]
