"""A text file as lines, without holding it whole."""

import csv
import gzip
import io
import warnings
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import clevercsv
import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

from lightning_rbm.errors import InputError, require
from lightning_rbm.io.header import HEAD_LINES, Header, ReadOptions, check_last_row, find_header
from lightning_rbm.io.table import require_width

MAX_LINE_LENGTH = 2**26
# The encoding is told from one block of this size.
_BLOCK_BYTES = 2**24


def text_lines(file: Path, encoding: str | None) -> Iterator[str]:
    """Each ends in a plain newline, whatever the file's own line ends."""
    encoding = encoding or _encoding(file)
    with open_maybe_gzip(file, "rt", encoding) as stream:
        try:
            line = stream.readline(MAX_LINE_LENGTH).removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
            while line:
                if len(line) >= MAX_LINE_LENGTH - 1:
                    raise InputError(f"a line is past the limit of {MAX_LINE_LENGTH:,} characters.")
                yield line
                line = stream.readline(MAX_LINE_LENGTH)
        except UnicodeDecodeError:
            raise InputError(f"the text is not all {encoding}. Set --data.encoding.") from None


def open_maybe_gzip(file: Path, mode: str = "rb", encoding: str | None = None) -> IO[Any]:
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    return opener(file, mode, encoding=encoding)


def _encoding(file: Path) -> str:
    with open_maybe_gzip(file) as stream:
        blocks = iter(partial(stream.read, _BLOCK_BYTES), b"")
        telling = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        # A block must not end inside a character.
        while (
            not telling[-1:].isascii()
            and len(telling) < 2 * _BLOCK_BYTES
            and (more := stream.read(4096))
        ):
            telling += more
    match = charset_normalizer.from_bytes(telling).best()
    if match is None:
        raise InputError("this is not text in a known encoding. Set --data.encoding.")
    return match.encoding


_SEPARATORS = [",", ";", "\t", "|"]
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_SAMPLE_CHARACTERS = 30_000
_CHUNK_CHARACTERS = 2**22
_CHUNK_LINES = 2**16


def parse_delimited(
    text: Iterable[str],
    layout: ReadOptions,
    verbatim: Collection[str] | None,
    chunked: bool = False,
) -> Iterator[pd.DataFrame]:
    """The lines as one frame, or as several of bounded size. Empty rows are kept.

    The `verbatim` columns (None for all) keep their spelling.
    """
    rest, separator = _lines_and_separator(text, layout)
    top: list[str] = []
    head = list(islice(_records(rest, separator, top), HEAD_LINES))
    header = find_header(head, layout)
    rest, top = chain(top, rest), []
    list(islice(_records(rest, separator, top), header.lines))

    pieces = chain(_pieces(rest, separator) if chunked else [list(rest)], [[]])
    as_spelled, decimal = header.positions(verbatim), layout.decimal
    n_lines, n_rows, width = len(top), 0, 1
    for piece, following in pairwise(pieces):
        if _last_filled(following, separator) < 0:
            last = _last_filled(piece, separator)
            if last >= (n_rows == 0) and piece[last].count('"') % 2 == 0:
                cells = next(_records(iter([piece[last]]), separator, []))
                above = head[header.lines : n_lines + last]
                check_last_row(cells, n_lines + last, above, layout)
        body = "".join(piece).encode()
        require(b"\0" not in body, "there are NUL characters among the rows.")
        frame = _parse(body, separator, header, dict.fromkeys(as_spelled, str), n_rows)
        if not decimal and (decimal := decimal_mark(frame, as_spelled)) == ",":
            require(
                n_rows == 0, f"decimal commas begin only after row {n_rows:,}. Set --data.decimal."
            )
        if decimal:
            spelled = _parse(body, separator, header, str, n_rows)
            if decimal == "," and not layout.decimal:
                refuse_decimal_points(frame, spelled, separator)
            frame = plain_numbers(spelled, decimal, as_spelled)
        frame = header.name(frame, n_rows, width)
        n_lines, n_rows, width = n_lines + len(piece), n_rows + len(frame), frame.shape[1]
        yield frame


def _lines_and_separator(text: Iterable[str], layout: ReadOptions) -> tuple[Iterator[str], str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    lines = (line for number, line in enumerate(text, 1) if number not in layout.skip_lines)
    top = list(islice(lines, HEAD_LINES))
    require(
        "\0" not in "".join(top), "there are NUL characters. If it is text, set --data.encoding."
    )
    require_width(max((max(map(line.count, _SEPARATORS)) for line in top), default=0))
    separator = _separator(top, layout.separator)
    if separator == " ":
        return (line.replace("\t", " ").strip() + "\n" for line in chain(top, lines)), separator
    return chain(top, lines), separator


def _parse(body: bytes, separator: str, header: Header, dtype: object, n_rows: int) -> pd.DataFrame:
    try:
        with warnings.catch_warnings():
            # pandas only warns when it cuts off the cells of an over-long row.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            return pd.read_csv(
                io.BytesIO(body),
                sep=separator,
                names=range(header.width),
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
        if not n_rows:
            raise
        raise ValueError(f"counting from row {n_rows + 1:,}: {error}") from error


def _records(lines: Iterator[str], separator: str, used: list[str]) -> Iterator[list[str]]:
    """The cells of each row. A row may take several lines, which are all added to `used`."""

    def noted() -> Iterator[str]:
        for line in lines:
            used.append(line)
            yield line

    return csv.reader(noted(), delimiter=separator, skipinitialspace=True)


def _pieces(lines: Iterator[str], separator: str) -> Iterator[list[str]]:
    """Lists of lines that are cut only between rows; one empty list if there are no lines."""
    piece: list[str] = []
    size = 0
    for line in lines:
        if size >= _CHUNK_CHARACTERS or len(piece) >= _CHUNK_LINES:
            yield piece
            piece, size = [], 0
        size += len(line)
        if '"' in line:
            next(_records(chain([line], lines), separator, piece))
        else:
            piece.append(line)
    yield piece


def _last_filled(lines: list[str], separator: str) -> int:
    filled = (i for i in reversed(range(len(lines))) if lines[i].strip(f"{separator} \n"))
    return next(filled, -1)


def _separator(lines: list[str], given: str | None) -> str:
    if given is not None:
        separator = _NAMED_SEPARATORS.get(given, given)
        require(len(separator) == 1, "--data.separator is one character, 'tab' or 'space'.")
        return separator
    sample = [line for line in lines if line.strip()]
    while len(sample) > 8 and sum(map(len, sample)) > _SAMPLE_CHARACTERS:
        sample = sample[: len(sample) // 2]
    dialect = clevercsv.Detector().detect("".join(sample), _SEPARATORS, method="consistency")
    if dialect is None:
        raise InputError("the separator is not clear. Set --data.separator.")
    spaced = [line for line in sample if sum(word[-1].isdigit() for word in line.split()) > 1]
    if not dialect.delimiter and len(spaced) > len(sample) / 2:
        raise InputError("the columns seem to be aligned with spaces. Set --data.separator space.")
    return dialect.delimiter or ","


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
