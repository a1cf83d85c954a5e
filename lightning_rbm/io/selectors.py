"""Which columns a name, position, glob or range means."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from lightning_rbm.errors import InputError, require, suggestion
from lightning_rbm.io.table import Table
from lightning_rbm.io.values import normalize_text

Selector = str | int | list[str | int]

_POSITIONS = re.compile(r"(\d+)\s*\.\.\s*(\d+)")


def one_column(table: Table, name: str | int, argument: str) -> str:
    """Find a column by name, or else by position from 1. `argument` starts the error message."""
    text = str(name).strip()
    if found := table.find(text):
        return found
    if text.isdecimal() and 1 <= int(text) <= len(table.names):
        return table.names[int(text) - 1]
    raise InputError(f"{argument}: there is no column {text!r}. {suggestion(text, table.names)}")


def id_name(table: Table, given: str | int) -> str:
    """Return what results call the id column of `table`, which is `given` by name or position."""
    name = str(given).strip()
    # Joined files have only copies of it, under their views' names.
    is_copied = table.ids and not name.isdecimal() and not table.find(name)
    return name if is_copied else one_column(table, name, "`id`")


def select(
    table: Table, selector: Selector | None, argument: str, barred: Collection[str] = ()
) -> list[str]:
    """Return the names of the selected columns, in the table's order.

    Args:
        table: The table to search.
        selector: A name, position, glob or `first..last` range, or several of them in a list or
            separated by commas. A column's own name wins over any other reading.
        argument: What starts an error's message, such as "`ignore`".
        barred: The label's columns. Globs and ranges skip them, and to name one is an error.
    """
    if selector is None:
        return []
    items = [selector] if isinstance(selector, str | int) else selector
    require(isinstance(items, Collection), f"{argument}: {selector!r} does not select columns.")
    chosen: set[str] = set()
    for item in items:
        text = str(item).strip()
        columns = None if table.find(text) else _expand(table, text, argument)
        if columns is None:
            columns = [one_column(table, text, argument)]
            require(columns[0] not in barred, f"{argument}: {columns[0]!r} is the label.")
        chosen.update(columns)
    return [name for name in table.names if name in chosen and name not in barred]


def _expand(table: Table, text: str, argument: str) -> Sequence[str] | None:
    """The columns of a list, range or glob. None if the text is none of these."""
    if "," in text:
        return select(table, list(text.split(",")), argument)
    if ".." in text:
        return _range(table, text, argument)
    if set(text) & set("*?["):
        pattern = normalize_text(text)
        matches = [name for name in table.names if fnmatchcase(normalize_text(name), pattern)]
        require(bool(matches), f"{argument}: {text!r} matches no column.")
        return matches
    return None


def _range(table: Table, text: str, argument: str) -> Sequence[str]:
    if positions := _POSITIONS.fullmatch(text):
        first, last = map(int, positions.groups())
        require(
            first >= 1 and last <= len(table.names),
            f"{argument}: {text!r} is outside the table's columns, 1..{len(table.names)}.",
        )
    else:
        ends = text.split("..", 1)
        first, last = (table.positions[one_column(table, end, argument)] + 1 for end in ends)
    require(first <= last, f"{argument}: the range {text!r} runs backwards.")
    return table.names[first - 1 : last]
