"""Reading a sheet of an Excel workbook as a person sees it."""

import io
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pandas as pd

from lightning_rbm.errors import listing, notices, require, require_choice
from lightning_rbm.io.delimited import parse_delimited
from lightning_rbm.io.formulas import ESCAPED
from lightning_rbm.io.header import HEAD_LINES, table_start
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.io.table import MARKS

# The format stores a control character as _xHHHH_, which openpyxl leaves to its caller.
_CONTROL_CHARACTER = re.compile("_x(?!0000)(00[01][0-9A-F])_")
_WORKBOOK = re.compile(r"xl/workbook\d*\.xml")
_FORMULA_OR_MERGE = re.compile(rb"<(?:\w+:)?(?:f|mergeCell)[\s/>]")


def read_sheet(file: Path, options: ReadOptions, verbatim: Collection[str] | None) -> pd.DataFrame:
    """Read a sheet through the CSV parser, which handles titles, empty rows and typed numbers."""
    name, cells = _chosen_sheet(file, options.sheet)
    merged, uncalculated = _merges_and_uncalculated(file, name, options.skipped)
    require(
        not uncalculated,
        f"the formulas in {listing(uncalculated, 3)} have never been calculated. Open the file in "
        "a spreadsheet, recalculate it and save it.",
    )
    dates = {str(cell): cell for cell in cells.to_numpy().flat if isinstance(cell, datetime)}
    cells = _unmerged(cells, merged).map(_for_csv, expects_commas=options.expects_commas)
    # With both line ends, a cell that holds either is quoted.
    text = io.StringIO(cells.to_csv(index=False, header=False, lineterminator="\r\n"), newline=None)
    marks = {",": ","} if options.expects_commas else {}
    (frame,) = parse_delimited(text, replace(options, separator=",", fitted_marks=marks), verbatim)
    for position, (_, column) in enumerate(frame.items() if dates else ()):
        if column.isin(dates).any():  # So that they are written as dates again.
            restored = [dates.get(cell, cell) for cell in column]
            frame.isetitem(position, pd.Series(restored, frame.index, object))
    frame.attrs[MARKS] = {}  # A sheet tells nothing about the marks of CSV files.
    return frame


def _chosen_sheet(file: Path, name: str | None) -> tuple[str, pd.DataFrame]:
    """The sheet of this `name`, or else the one visible sheet that holds a table."""
    with pd.ExcelFile(file, engine="openpyxl") as book:
        names = [sheet.title for sheet in book.book.worksheets if sheet.sheet_state == "visible"]
        if name is not None:
            require_choice("`sheet`", name, book.sheet_names)
        elif hidden := [other for other in book.sheet_names if other not in names]:
            notices.info("Skipping hidden sheets: %s. To read one, set `sheet`.", listing(hidden))
        wanted = names if name is None else [name]
        require(bool(wanted), "every sheet is hidden. Name one in `sheet`.")
        sheets = pd.read_excel(book, wanted, header=None, dtype=object, keep_default_na=False)
    # A sheet of notes is small beside the table.
    largest = max(cells.size for cells in sheets.values())
    filled = [name for name, cells in sheets.items() if cells.size > largest / 20]
    require(len(filled) < 2, f"the sheets {listing(filled)} have rows. Name one in `sheet`.")
    name = (filled or wanted)[0]
    if len(sheets) > 1:
        notices.info("Reading the sheet %r. For another, set `sheet`.", name)
    return name, sheets[name]


def _merges_and_uncalculated(
    file: Path, name: str, skipped: Collection[int]
) -> tuple[list[str], list[str]]:
    """A sheet's merged ranges, and its formulas without a result outside the `skipped` rows.

    The XML is parsed directly, since openpyxl would load every cell twice to report these.
    """
    with ZipFile(file) as archive:
        main = PurePosixPath(next(filter(_WORKBOOK.fullmatch, archive.namelist()), "workbook.xml"))
        book = ElementTree.fromstring(archive.read(str(main)))
        links = ElementTree.fromstring(archive.read(f"{main.parent}/_rels/{main.name}.rels"))
        sheet = next(s for s in book.iterfind("{*}sheets/*") if s.get("name") == name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(part.attrib["Target"] for part in links if part.get("Id") == link)
        content = archive.read(str(main.parent / target).lstrip("/"))
    if not _FORMULA_OR_MERGE.search(content):
        return [], []

    merged = []
    results: dict[str, dict[str, str | None]] = defaultdict(dict)  # By column, then by cell.
    for _, element in ElementTree.iterparse(io.BytesIO(content)):
        if element.tag.endswith("}mergeCell"):
            merged.append(element.attrib["ref"])
        elif element.tag.endswith("}row"):
            is_read = int(element.get("r", 0)) not in skipped
            for cell in element.iterfind("{*}c/{*}f/..") if is_read else ():
                place, result = cell.get("r", "a cell"), cell.findtext("{*}v")
                is_text = cell.get("t") in ("str", "inlineStr")  # Which may be empty.
                results[place.rstrip("0123456789")][place] = result or ("" if is_text else None)
            element.clear()
    # XlsxWriter stores 0 as every result, and asks the spreadsheet to calculate on opening.
    is_stale = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    uncalculated = []
    for column in results.values():
        are_stand_ins = is_stale and set(column.values()) == {"0"}
        uncalculated += [cell for cell, result in column.items() if are_stand_ins or result is None]
    return merged, uncalculated


def _unmerged(cells: pd.DataFrame, merged: list[str]) -> pd.DataFrame:
    """Copy each merged range's value into its cells. Headings and notes do not spread sideways."""
    from openpyxl.utils import range_boundaries  # Slow to import, and few commands need it.

    if not merged or cells.empty:
        return cells
    values = cells.to_numpy(object, copy=True)
    is_filled = values != ""
    per_row, per_column = is_filled.sum(1), is_filled.sum(0)
    head = np.where(is_filled[:HEAD_LINES], values[:HEAD_LINES], "")
    header = table_start([list(map(str, row)) for row in head])
    for left, top, right, bottom in map(range_boundaries, merged):
        rows = top - 1 + np.flatnonzero(per_row[top - 1 : bottom])
        columns = left - 1 + np.flatnonzero(per_column[left - 1 : right])
        if len(rows) and len(columns):
            is_note = per_row[top - 1] == 1 and not per_column[: left - 1].any()
            is_heading = top - 1 <= header or is_note
            values[np.ix_(rows, [left - 1] if is_heading else columns)] = values[top - 1, left - 1]
    return pd.DataFrame(values, dtype=object)


def _for_csv(cell: Any, expects_commas: bool) -> str:
    if isinstance(cell, str):
        text = _CONTROL_CHARACTER.sub(lambda found: chr(int(found[1], 16)), cell)
        # A sheet's text is exact, so an apostrophe that the CSV reader would drop is doubled.
        return f"'{text}" if ESCAPED.match(text) else text
    text = "" if pd.isna(cell) else str(cell)
    # Decimal commas apply only to text cells. Pad a real 4.125, so that it is not read as 4125.
    return f"{text}0" if expects_commas and isinstance(cell, float) and text[-4:-3] == "." else text
