"""Reading CSV and other delimited text: its separator and decimal mark."""

import csv
import io
import warnings
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise

import clevercsv
import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

from lightning_rbm.errors import InputError, require
from lightning_rbm.io.header import HEAD_LINES, ReadOptions, check_last_row, find_header
from lightning_rbm.io.table import require_width
from lightning_rbm.io.text import MAX_LINE_LENGTH

_CHUNK_CHARACTERS = 2**22
_CHUNK_LINES = 2**16
# How much text the separator is detected from.
_SEPARATOR_SAMPLE = 30_000

_SEPARATORS = [",", ";", "\t", "|"]
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}

# For each decimal mark, the patterns of a thousands separator and of a number.
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_THOUSANDS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
_NUMBER = {
    mark: "[-+\N{MINUS SIGN}]?"
    rf"(?:[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|\d+)(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?"
    for mark, thousands in _THOUSANDS.items()
}


def parse_delimited(
    text: Iterable[str],
    options: ReadOptions,
    verbatim: Collection[str] | None,
    chunked: bool = False,
) -> Iterator[pd.DataFrame]:
    """Parse delimited text into data frames. Empty rows are kept.

    Args:
        text: The file's lines.
        options: What the user has said about the format.
        verbatim: Columns to keep as text, by name or 1-based position. None means all.
        chunked: Whether to yield several frames of bounded size instead of one.
    """
    lines, separator = _lines_and_separator(text, options)
    consumed: list[str] = []
    head = list(islice(_records(lines, separator, consumed), HEAD_LINES))
    header = find_header(head, options)
    # Start again, and stop where the data begins.
    lines, consumed = chain(consumed, lines), []
    list(islice(_records(lines, separator, consumed), header.n_lines))

    chunks = _line_chunks(lines, separator) if chunked else [list(lines)]
    as_text, decimal = header.positions(verbatim), options.decimal
    n_lines, n_rows, width = len(consumed), 0, 1
    for chunk, following in pairwise(chain(chunks, [[]])):
        if _last_nonempty(following, separator) < 0:
            last = _last_nonempty(chunk, separator)
            # Not checked: a file's only row, or the end of a quoted cell of several lines.
            if last >= (0 if n_rows else 1) and chunk[last].count('"') % 2 == 0:
                row = next(_records([chunk[last]], separator, []))
                above = head[header.n_lines : n_lines + last]
                check_last_row(row, n_lines + last, above, options)
        body = "".join(chunk).encode()
        require(b"\0" not in body, "there are NUL characters among the rows.")
        read = partial(_read_csv, body, separator, header.width, n_rows)
        frame = read(dict.fromkeys(as_text, str))
        if not decimal and (decimal := _detect_decimal(frame, as_text)) == ",":
            require(n_rows == 0, f"decimal commas begin only after row {n_rows:,}. Set `decimal`.")
        if decimal:
            strings = read(str)
            if decimal == "," and not options.decimal:
                _refuse_points(strings.loc[:, list(map(is_float_dtype, frame.dtypes))], separator)
            frame = _normalize_numbers(strings, decimal, as_text)
        frame = header.apply(frame, n_rows, width)
        n_lines, n_rows, width = n_lines + len(chunk), n_rows + len(frame), frame.shape[1]
        yield frame


def _lines_and_separator(text: Iterable[str], options: ReadOptions) -> tuple[Iterator[str], str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    skipped = options.skipped
    lines = (line for number, line in enumerate(text, 1) if number not in skipped)
    head = list(islice(lines, HEAD_LINES))
    require("\0" not in "".join(head), "there are NUL characters. If it is text, set `encoding`.")
    require_width(max((max(map(line.count, _SEPARATORS)) for line in head), default=0))
    separator = _detect_separator(head) if options.separator is None else options.separator
    separator = _NAMED_SEPARATORS.get(separator, separator)
    require(len(separator) == 1, "`separator` must be one character, 'tab' or 'space'.")
    if separator == " ":
        return (line.replace("\t", " ").strip() + "\n" for line in chain(head, lines)), separator
    return chain(head, lines), separator


def _detect_separator(lines: list[str]) -> str:
    sample = [line for line in lines if line.strip()]
    while len(sample) > 8 and sum(map(len, sample)) > _SEPARATOR_SAMPLE:
        sample = sample[: len(sample) // 2]
    dialect = clevercsv.Detector().detect("".join(sample), _SEPARATORS, method="consistency")
    if dialect is None:
        raise InputError("the separator is not clear. Set `separator`.")
    spaced = [line for line in sample if sum(word[-1].isdigit() for word in line.split()) > 1]
    if not dialect.delimiter and len(spaced) > len(sample) / 2:
        raise InputError("the columns seem to be aligned with spaces. Give `separator='space'`.")
    return dialect.delimiter or ","


def _records(lines: Iterable[str], separator: str, consumed: list[str]) -> Iterator[list[str]]:
    """Each row's cells. A row may span several lines, which are all appended to `consumed`."""

    def recorded() -> Iterator[str]:
        for line in lines:
            consumed.append(line)
            yield line

    return csv.reader(recorded(), delimiter=separator, skipinitialspace=True)


def _line_chunks(lines: Iterator[str], separator: str) -> Iterator[list[str]]:
    """Lists of lines, cut only between rows. One empty list if there are no lines."""
    chunk: list[str] = []
    size = 0
    for line in lines:
        if size >= _CHUNK_CHARACTERS or len(chunk) >= _CHUNK_LINES:
            yield chunk
            chunk, size = [], 0
        size += len(line)
        if '"' in line:
            next(_records(chain([line], lines), separator, chunk))
        else:
            chunk.append(line)
    yield chunk


def _last_nonempty(lines: list[str], separator: str) -> int:
    return next((i for i in reversed(range(len(lines))) if lines[i].strip(f"{separator} \n")), -1)


def _read_csv(body: bytes, separator: str, width: int, offset: int, dtype: object) -> pd.DataFrame:
    try:
        # pandas only warns when it cuts off the cells of a row that is too long.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            return pd.read_csv(
                io.BytesIO(body),
                sep=separator,
                names=range(width),
                index_col=False,
                dtype=dtype,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                float_precision="round_trip",
                low_memory=False,
            )
    except pd.errors.ParserError as error:
        if not offset:
            raise
        raise ValueError(f"counting from row {offset + 1:,}: {error}") from error


def _is_number(cells: pd.Series, decimal: str) -> pd.Series:
    return cells.str.fullmatch(_NUMBER[decimal]).fillna(False).astype(bool)


def _text_columns(frame: pd.DataFrame, verbatim: list[int]) -> Iterator[tuple[int, pd.Series]]:
    for position, column in frame.items():
        if position not in verbatim and not is_numeric_dtype(column):
            yield position, column.astype("string").str.strip()


def _detect_decimal(frame: pd.DataFrame, verbatim: list[int]) -> str | None:
    """The decimal mark under which columns of text are numbers. None if there are no such."""
    candidates = []
    for _, cells in _text_columns(frame, verbatim):
        numbers = cells[cells.str.fullmatch("|".join(_NUMBER.values()), na=False)]
        if len(numbers) > cells.count() / 2 and numbers.str.contains(_THOUSANDS["."]).any():
            candidates.append(numbers)
    if not candidates:
        return None
    cells = pd.concat(candidates)
    with_point, with_comma = (_is_number(cells, mark).sum() for mark in ".,")
    if with_point == with_comma and len(ambiguous := cells[cells.str.contains(",")]):
        raise InputError(
            f"{ambiguous.iloc[0]!r} may have a decimal comma or a comma between thousands. Give "
            "`decimal=','` for the first, or `decimal='.'` for the second."
        )
    return "," if with_comma > with_point else "."


def _refuse_points(floats: pd.DataFrame, separator: str) -> None:
    """Refuse decimal points in these columns' text, which reading decimal commas would drop."""
    for _, column in floats.items():
        dotted = column[column.str.contains(".", regex=False, na=False)].str.strip()
        # A comma-separated file is unlikely to group thousands with points.
        points = dotted if separator == "," else dotted[~_is_number(dotted, ",")]
        if len(points):
            raise InputError(
                f"some columns seem to have decimal commas, but {points.iloc[0]!r} has a point. "
                "Give `decimal='.'` to read the cells with commas as text, or `decimal=','` to "
                "read them as numbers."
            )


def _normalize_numbers(strings: pd.DataFrame, decimal: str, verbatim: list[int]) -> pd.DataFrame:
    """Rewrite the numbers in a frame of text as Python spells them."""
    frame, other = strings.copy(), "," if decimal == "." else "."
    for position, cells in _text_columns(strings, verbatim):
        plain = cells.str.replace(_THOUSANDS[decimal], "", regex=True).str.replace(",", ".")
        is_number = _is_number(cells, decimal)
        # In a column that also holds 0.167, the point in 3.261 does not separate thousands.
        if _is_number(cells[~is_number], other).any():
            is_number &= ~_is_number(cells, other)
        frame.isetitem(position, cells.mask(is_number, plain))
    return frame
