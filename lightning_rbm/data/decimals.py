"""Numbers written with a decimal comma, or with marks between the thousands."""

from collections.abc import Collection

import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

from lightning_rbm.errors import InputError

_SIGN = "[-+\N{MINUS SIGN}]"
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_THOUSANDS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}


def _pattern(decimal: str) -> str:
    whole = rf"[1-9]\d{{0,2}}(?:{_THOUSANDS[decimal]}\d{{3}})+|\d+"
    return rf"{_SIGN}?(?:{whole})(?:[{decimal}]\d+)?(?:[eE][-+]?\d+)?"


def _fits(cells: pd.Series, decimal: str) -> pd.Series:
    return cells.str.fullmatch(_pattern(decimal)).fillna(False).astype(bool)


def decimal_mark(frame: pd.DataFrame, verbatim: Collection[int]) -> str | None:
    """The mark that makes numbers of columns that were read as text; None if there are none."""
    marked = []
    for position, (_, column) in enumerate(frame.items()):
        if position not in verbatim and not is_numeric_dtype(column):
            cells = column.dropna().astype("string").str.strip()
            numbers = cells[cells.str.fullmatch(f"{_pattern('.')}|{_pattern(',')}")]
            if len(numbers) > len(cells) / 2 and numbers.str.contains(_THOUSANDS["."]).any():
                marked.append(numbers)
    if not marked:
        return None
    cells = pd.concat(marked)
    point, comma = (_fits(cells, mark).sum() for mark in ".,")
    if point == comma and len(doubtful := cells[cells.str.contains(",")]):
        raise InputError(
            f"{doubtful.iloc[0]!r} may have a decimal comma or a comma between thousands. Set "
            "--data.decimal to ',' for the first, or to '.' for the second."
        )
    return "," if comma > point else "."


def refuse_decimal_points(frame: pd.DataFrame, spelled: pd.DataFrame, separator: str) -> None:
    """In a file that seems to have decimal commas, and so would lose its numbers' points.

    `frame` has the types that the parser found, and `spelled` the same cells as text.
    """
    for _, column in spelled.loc[:, list(map(is_float_dtype, frame.dtypes))].items():
        dotted = column[column.str.contains(".", regex=False, na=False)].str.strip()
        # Whoever separates with commas hardly groups thousands with points.
        points = dotted if separator == "," else dotted[~_fits(dotted, ",")]
        if len(points):
            raise InputError(
                f"some columns seem to have decimal commas, but {points.iloc[0]!r} has a point. "
                "Set --data.decimal to '.' to read the cells with commas as text, or to ',' to "
                "read them as numbers."
            )


def plain_numbers(frame: pd.DataFrame, decimal: str, verbatim: Collection[int]) -> pd.DataFrame:
    """The frame with each number in its text columns respelled as Python reads it."""
    frame, other = frame.copy(), "," if decimal == "." else "."
    for position, (_, column) in enumerate(frame.items()):
        if position not in verbatim and not is_numeric_dtype(column):
            cells = column.astype("string").str.strip()
            plain = cells.str.replace(_THOUSANDS[decimal], "", regex=True).str.replace(",", ".")
            is_number = _fits(cells, decimal)
            # Beside 0.167, 3.261 is no three thousand.
            if _fits(cells[~is_number], other).any():
                is_number &= ~_fits(cells, other)
            frame.isetitem(position, cells.mask(is_number, plain))
    return frame
