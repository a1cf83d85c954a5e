"""CSV and its kin."""

import csv
import io
import warnings
from collections.abc import Collection
from itertools import islice

import clevercsv
import pandas as pd

from lightning_rbm.data.decimals import decimal_mark, plain_numbers
from lightning_rbm.data.layout import HEAD_LINES, Layout, check_last_row, find_header
from lightning_rbm.errors import InputError, require
from lightning_rbm.schema.table import require_width

_SEPARATORS = [",", ";", "\t", "|"]
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_SAMPLE_CHARACTERS = 30_000


def parse_delimited(text: str, layout: Layout, verbatim: Collection[str] | None) -> pd.DataFrame:
    """The `verbatim` columns (None for all) keep their spelling. Empty rows are kept."""
    require("\0" not in text, "there are NUL characters. If it is text, set --data.encoding.")
    lines = [
        line
        for number, line in enumerate(io.StringIO(text, newline=None), 1)
        if number not in layout.skip_lines
    ]
    require_width(
        max((max(map(line.count, _SEPARATORS)) for line in lines[:HEAD_LINES]), default=0)
    )
    separator = _separator(lines, layout.separator)
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]

    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    head, ends = [], [0]
    for cells in islice(reader, HEAD_LINES):
        head.append(cells)
        ends.append(reader.line_num)
    header = find_header(head, layout)
    last = max(index for index, line in enumerate(lines) if line.strip(f"{separator} \n"))
    if last > header.lines and lines[last].count('"') % 2 == 0:
        cells = next(csv.reader([lines[last]], delimiter=separator, skipinitialspace=True))
        check_last_row(cells, last, head[header.lines : last], layout)
    body = "".join(lines[ends[header.lines] :]).encode()
    as_spelled = header.positions(verbatim)

    def parse(dtype: object) -> pd.DataFrame:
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

    frame = parse(dict.fromkeys(as_spelled, str))
    if decimal := layout.decimal or decimal_mark(frame, as_spelled):
        frame = plain_numbers(parse(str), decimal, as_spelled)
    return header.name(frame)


def _separator(lines: list[str], given: str | None) -> str:
    if given is not None:
        separator = _NAMED_SEPARATORS.get(given, given)
        require(len(separator) == 1, "--data.separator is one character, 'tab' or 'space'.")
        return separator
    sample = [line for line in lines[:HEAD_LINES] if line.strip()]
    while len(sample) > 8 and sum(map(len, sample)) > _SAMPLE_CHARACTERS:
        sample = sample[: len(sample) // 2]
    dialect = clevercsv.Detector().detect("".join(sample), _SEPARATORS, method="consistency")
    if dialect is None:
        raise InputError("the separator is not clear. Set --data.separator.")
    spaced = [line for line in sample if sum(word[-1].isdigit() for word in line.split()) > 1]
    if not dialect.delimiter and len(spaced) > len(sample) / 2:
        raise InputError("the columns seem to be aligned with spaces. Set --data.separator space.")
    return dialect.delimiter or ","
