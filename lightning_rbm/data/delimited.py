"""CSV and its kin."""

import csv
import io
import warnings
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, pairwise

import clevercsv
import pandas as pd

from lightning_rbm.data.decimals import decimal_mark, plain_numbers, refuse_decimal_points
from lightning_rbm.data.layout import HEAD_LINES, Header, Layout, check_last_row, find_header
from lightning_rbm.data.text import LONGEST_LINE
from lightning_rbm.errors import InputError, require
from lightning_rbm.schema.table import require_width

_SEPARATORS = [",", ";", "\t", "|"]
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_SAMPLE_CHARACTERS = 30_000
PIECE_CHARACTERS = 2**22
_PIECE_LINES = 2**16


def parse_delimited(
    text: Iterable[str], layout: Layout, verbatim: Collection[str] | None, in_pieces: bool = False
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

    pieces = chain(_pieces(rest, separator) if in_pieces else [list(rest)], [[]])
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


def _lines_and_separator(text: Iterable[str], layout: Layout) -> tuple[Iterator[str], str]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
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
        if size >= PIECE_CHARACTERS or len(piece) >= _PIECE_LINES:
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
