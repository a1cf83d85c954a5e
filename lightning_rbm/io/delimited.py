"""Reading CSV and other delimited text: its separator, and its rows in chunks."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise, zip_longest

import clevercsv
import pandas as pd
from pandas.api.types import infer_dtype

from lightning_rbm.errors import InputError, require
from lightning_rbm.io.decimals import NumberReader
from lightning_rbm.io.formulas import ESCAPED, unescaped
from lightning_rbm.io.header import (
    HEAD_LINES,
    check_last_row,
    find_header,
    has_row_names,
    table_start,
)
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.io.quotes import records, with_doubled_quotes
from lightning_rbm.io.table import MARKS, SEPARATOR, require_width
from lightning_rbm.io.text import MAX_LINE_LENGTH

_CHUNK_CHARACTERS = 2**22
_CHUNK_LINES = 2**16
# How much text the separator is detected from.
_SEPARATOR_SAMPLE = 30_000

# From 3.1 on, pandas always reads floats exactly, and deprecates the argument.
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT_FLOATS = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}

_SEPARATORS = [",", ";", "\t", "|"]
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
# The header that R's write.table gives by default.
_QUOTED_WORDS = re.compile(r'"[^"]*"( "[^"]*")+\s*')
_QUOTED_CELL = re.compile(
    r'(?<![^,;|\s])(?:"(?:[^"]++|"")*+"|"(?:[^"\\]++|\\.)*+")(?![^,;|\s])', re.DOTALL
)


def parse_delimited(
    text: Iterable[str],
    options: ReadOptions,
    verbatim: Collection[str] | None,
    chunked: bool = False,
) -> Iterator[pd.DataFrame]:
    """Parse lines into data frames, as `read_rows` describes. Empty rows are kept."""
    lines, separator = _lines_and_separator(text, options)
    lines = with_doubled_quotes(lines, separator)
    if options.header is not False:
        lines = _with_header_for_row_names(lines, separator)
    if options.transpose:
        lines = _transposed(lines, separator)
    consumed: list[str] = []
    head = [[*map(unescaped, r)] for r in islice(records(lines, separator, consumed), HEAD_LINES)]
    header = find_header(head, options)
    # Start again, and stop where the data begins.
    lines, consumed = chain(consumed, lines), []
    list(islice(records(lines, separator, consumed), header.n_lines))

    chunks = _line_chunks(lines, separator) if chunked else [list(lines)]
    as_text = header.positions(verbatim)
    if header.names and options.fitted_numbers is not None:
        as_text |= {*range(header.width)} - header.positions(options.fitted_numbers)
    numbers = NumberReader(options, separator, as_text, head[header.n_lines :])
    n_lines, n_rows, width = len(consumed), 0, 1
    for chunk, following in pairwise(chain(chunks, [[]])):
        if _last_nonempty(following, separator) < 0:
            last = _last_nonempty(chunk, separator)
            # Not checked: a file's only row, or the end of a quoted cell of several lines.
            if last >= (0 if n_rows else 1) and chunk[last].count('"') % 2 == 0:
                row = next(records([chunk[last]], separator, []))
                above = head[header.n_lines : n_lines + last]
                check_last_row(row, n_lines + last, above, options)
        body = "".join(chunk).encode()
        parse = partial(_read_csv, body, separator, header.width, n_rows)
        frame = header.apply(numbers.read(parse, body, n_rows), n_rows, width)
        frame.attrs[MARKS] = {separator: numbers.mark} if numbers.mark else {}
        frame.attrs[SEPARATOR] = separator
        n_lines, n_rows, width = n_lines + len(chunk), n_rows + len(frame), frame.shape[1]
        yield frame


def _lines_and_separator(text: Iterable[str], options: ReadOptions) -> tuple[Iterator[str], str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    skipped = options.skipped
    lines = (line for number, line in enumerate(text, 1) if number not in skipped)
    head = list(islice(lines, HEAD_LINES))
    require_width(max((max(map(line.count, _SEPARATORS)) for line in head), default=0))
    separator = _detect_separator(head) if options.separator is None else options.separator
    separator = _NAMED_SEPARATORS.get(separator, separator)
    require(len(separator) == 1, "`separator` must be one character, 'tab' or 'space'.")
    if separator == " ":
        return (line.replace("\t", " ").strip() + "\n" for line in chain(head, lines)), separator
    return chain(head, lines), separator


def _detect_separator(lines: list[str]) -> str:
    sample = [line for line in lines if line.strip()]
    if sample and _QUOTED_WORDS.fullmatch(sample[0]):
        return " "
    while len(sample) > 8 and sum(map(len, sample)) > _SEPARATOR_SAMPLE:
        sample = sample[: len(sample) // 2]
    # Quotes, and what is inside them, say nothing of the separator but leave clevercsv undecided.
    text = re.sub(r"""['"~\\]""", "", _QUOTED_CELL.sub("x", "".join(sample)))
    dialect = clevercsv.Detector().detect(text, _SEPARATORS, method="consistency")
    if dialect is None:
        raise InputError("the separator is not clear. Set `separator`.")
    spaced = [line for line in sample if sum(word[-1].isdigit() for word in line.split()) > 1]
    if not dialect.delimiter and len(spaced) > len(sample) / 2:
        raise InputError("the columns seem to be aligned with spaces. Give `separator='space'`.")
    return dialect.delimiter or ","


def _with_header_for_row_names(lines: Iterator[str], separator: str) -> Iterator[str]:
    """Add the empty first cell that R's write.csv has in its header, and write.table leaves out."""
    consumed: list[str] = []
    head = list(islice(records(lines, separator, consumed), HEAD_LINES))
    is_quoted = all(line.startswith('"') for line in consumed[:2])
    # Unquoted, the shape is as likely a short title's, or that of a comma in every row's text.
    is_plausible = is_quoted or (separator != "," and len(head[0]) > 2)
    if head and head[0] and is_plausible and has_row_names(head):
        consumed[0] = f'""{separator}{consumed[0]}'
    return chain(consumed, lines)


def _transposed(lines: Iterator[str], separator: str) -> Iterator[str]:
    rows = [[cell.strip() for cell in row] for row in records(lines, separator, [])]
    rows = list(filter(any, rows[table_start(rows[:HEAD_LINES]) :]))
    require_width(len(rows))
    text = io.StringIO()
    # Between spaces, an empty cell is lost unless it is quoted.
    writer = csv.writer(text, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerows(filter(any, zip_longest(*rows, fillvalue="")))
    return io.StringIO(text.getvalue())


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
            next(records(chain([line], lines), separator, chunk))
        else:
            chunk.append(line)
    yield chunk


def _last_nonempty(lines: list[str], separator: str) -> int:
    return next((i for i in reversed(range(len(lines))) if lines[i].strip(f"{separator} \n")), -1)


def _read_csv(body: bytes, separator: str, width: int, offset: int, dtype: object) -> pd.DataFrame:
    try:
        # pandas only warns when it cuts off the cells of a row that is too long.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                io.BytesIO(body),
                sep=separator,
                names=range(width),
                index_col=False,
                dtype=dtype,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                **_EXACT_FLOATS,
            )
    except pd.errors.ParserError as error:
        if not offset:
            raise
        raise ValueError(f"counting from row {offset + 1:,}: {error}") from error
    if re.search(ESCAPED.pattern.encode(), body):
        for position, cells in frame.items():
            if infer_dtype(cells) == "string":
                frame.isetitem(position, cells.map(unescaped, na_action="ignore"))
    return frame
