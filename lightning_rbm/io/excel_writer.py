"""Writing a table as an Excel sheet whose cells hold each value exactly."""

import math
from collections.abc import Iterable
from datetime import date, datetime, time
from io import BytesIO
from typing import IO, Any

import pandas as pd

from lightning_rbm.errors import require
from lightning_rbm.io.nested import cell_text
from lightning_rbm.io.values import LONG_INTEGER

_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS = 2**20, 2**14, 2**15 - 1


def write_sheet(frames: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    """Write `frames` to `stream` as a workbook of one sheet."""
    from xlsxwriter import Workbook  # Slow to import, and most commands never need it.

    # Built in memory: on a full disk, XlsxWriter would leave open and temporary files behind.
    options = {"in_memory": True, "use_zip64": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    book = Workbook(packed := BytesIO(), options)
    sheet, n_rows = book.add_worksheet(), 0
    of_days = book.add_format({"num_format": "yyyy-mm-dd"})
    for frame in frames:
        require(n_rows + len(frame) < _MAX_ROWS, "`output`: a sheet cannot hold so many rows.")
        require(frame.shape[1] <= _MAX_COLUMNS, "`output`: a sheet cannot hold so many columns.")
        for column, (name, cells) in enumerate(frame.items()):
            _write_cell(sheet, 0, column, str(name), name, of_days)
            for row, cell in enumerate(cells.astype(object), n_rows + 1):
                _write_cell(sheet, row, column, cell, name, of_days)
        n_rows += len(frame)
    book.close()
    stream.write(packed.getbuffer())


def _write_cell(sheet: Any, row: int, column: int, cell: Any, name: object, of_days: Any) -> None:
    """Write a number or a date if Excel can hold it exactly, and anything else as plain text."""
    if pd.isna(cell) is True:
        return
    if isinstance(cell, float) and LONG_INTEGER <= abs(cell) <= 2**53 and cell.is_integer():
        cell = int(cell)
    if (
        (isinstance(cell, float) and math.isfinite(cell))
        or (isinstance(cell, int) and abs(cell) < LONG_INTEGER)
        or (isinstance(cell, date) and cell.year > 1900 and _is_plain_time(cell))
    ):
        is_day = cell.time() == time() if isinstance(cell, datetime) else isinstance(cell, date)
        sheet.write(row, column, cell, of_days if is_day else None)
        return
    text = cell_text(cell)
    require(
        len(text.encode("utf-16-le", "surrogatepass")) <= 2 * _MAX_CHARACTERS,
        f"`output`: a cell of a sheet holds at most {_MAX_CHARACTERS:,} characters, and row "
        f"{row + 1:,} of column {str(name)[:80]!r} has more. Use .csv or .parquet.",
    )
    sheet.write_string(row, column, text)


def _is_plain_time(cell: date) -> bool:
    """Excel has no time zones, and nothing finer than a millisecond."""
    return not isinstance(cell, datetime) or (cell.tzinfo is None and not cell.microsecond % 1000)
