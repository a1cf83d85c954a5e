"""Writing a table exactly, to standard output or in the format of a file's suffix."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from io import TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_float_dtype, is_integer_dtype, is_numeric_dtype
from pyarrow import csv, parquet

from lightning_rbm.errors import InputError, listing, require, warn
from lightning_rbm.io.atomic import atomic_write
from lightning_rbm.io.excel_writer import write_sheet
from lightning_rbm.io.formats import format_suffix
from lightning_rbm.io.formulas import escaped
from lightning_rbm.io.nested import as_json, cell_text, is_nested
from lightning_rbm.io.output_path import check_output_path
from lightning_rbm.io.table import SEPARATOR
from lightning_rbm.io.text import open_maybe_gzip
from lightning_rbm.io.values import LONG_INTEGER

_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t"}
# A reader may take any of these for the separator, or drop a leading space.
_NEEDS_QUOTES = '[,;|"\t\r\n]|^ '


def check_output(output: str | None, *inputs: str) -> None:
    """Refuse an `output` that a table cannot be written to, or that would damage the `inputs`."""
    if output is not None:
        check_output_path(output, *inputs)
        _writer(Path(output))  # Refuses an unknown suffix.


def is_delimited(output: str | None) -> bool:
    """Whether `write_frames` writes delimited text to this `output`."""
    return output is None or format_suffix(Path(output)) in _SEPARATORS


def is_round_trip(path: str, output: str | None) -> bool:
    """Whether the text file at `path` is printed, or written to an `output` of its own kind."""
    own, other = (_SEPARATORS.get(format_suffix(Path(file))) for file in (path, output or path))
    return own is not None and own == other and Path(path).expanduser().is_file()


def write_frames(frames: Iterable[pd.DataFrame], output: str | None) -> None:
    """Write `frames` as one table to the file `output` or, if it is None, to standard output."""
    # Opened by its name, standard output would be truncated even after the shell's >>.
    if output is not None and output != "/dev/stdout":
        print(f"Wrote {write_table(frames, Path(output)):,} rows to {output}.", file=sys.stderr)
    elif isinstance(sys.stdout, TextIOWrapper) and not sys.stdout.isatty():
        # A pipe gets UTF-8, as a file does: the console's code page may lack a character.
        sys.stdout.flush()
        _write_text(frames, sys.stdout.buffer, ",")
    else:
        sys.stdout.writelines(text.decode() for text in _as_delimited(frames, ","))


def write_table(frames: Iterable[pd.DataFrame], path: Path) -> int:
    """Write `frames` as one table in the format of the suffix of `path`, and count its rows."""
    write, lengths = _writer(path), []

    def counted() -> Iterator[pd.DataFrame]:
        for frame in frames:
            lengths.append(len(frame))
            yield frame

    with atomic_write(path) as unfinished, open_maybe_gzip(unfinished, "wb") as stream:
        write(counted(), stream)
    return sum(lengths)


def _writer(path: Path) -> Callable[[Iterable[pd.DataFrame], IO[bytes]], None]:
    """The writer for the suffix of `path`. Only text may be compressed."""
    if (suffix := format_suffix(path)) in _SEPARATORS:
        return lambda frames, stream: _write_text(frames, stream, _SEPARATORS[suffix])
    if suffix in (".jsonl", ".ndjson"):
        return _write_json_lines
    match path.suffix.lower():
        case ".xlsx":
            return write_sheet
        case ".parquet" | ".pq":
            # Dictionary encoding only slows the other columns down: their values do not repeat.
            new_file = partial(parquet.ParquetWriter, use_dictionary=["prediction"])
            return partial(_write_arrow, new_file)
        case ".feather" | ".arrow":
            return partial(_write_arrow, pa.ipc.new_file)
    raise InputError(
        f"`output`: {path} does not end in a format that can be written. Use .csv, .tsv or .jsonl "
        "(each also with .gz), .xlsx, .parquet or .feather."
    )


def _write_arrow(new_file: Any, frames: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    tables = _as_arrow(frames)
    first = next(tables)
    with new_file(stream, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_json_lines(frames: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    for table in _as_arrow(frames):  # pandas' own writer rounds floats.
        stream.writelines(f"{as_json(row)}\n".encode() for row in table.to_pylist())


def _as_arrow(frames: Iterable[pd.DataFrame]) -> Iterator[pa.Table]:
    """Each frame as a table with the column types of the first."""
    schema, types = None, {}
    for frame in frames:
        repeated = frame.columns[frame.columns.duplicated()]
        require(repeated.empty, f"`output`: two columns are named {listing(repeated)}. Use .csv.")
        if schema is None:
            types = {name: kind for name, cells in frame.items() if (kind := _lasting_type(cells))}
        text = {name: _as_text(frame[name]) for name, kind in types.items() if kind == "string"}
        for name, cells in frame.items():  # Arrow would silently turn a later "007" into 7.
            fits = name in text or infer_dtype(cells) != "string" or cells.isna().all()
            require(fits, f"`output`: the column {name!r} has mixed types. Use .csv.")
        frame = frame.assign(**text) if schema else frame.assign(**text).astype(types)
        try:
            table = pa.Table.from_pandas(frame, schema, preserve_index=False)
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError) as error:
            raise InputError(f"`output`: a column has mixed types. Use .csv. ({error})") from None
        schema = table.schema
        yield table


def _lasting_type(cells: pd.Series) -> Any:
    """A dtype that will also hold later chunks exactly, or None if the current one will."""
    if is_integer_dtype(cells) and cells.abs().ge(LONG_INTEGER).any():
        return cells.convert_dtypes().dtype  # Nullable, or pandas would read them back as floats.
    if is_nested(cells):
        try:
            pa.array(cells)
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # A map, which pandas holds as pairs.
            return "string"
        return None
    # The first chunk's categories would fix the width of their indices, and objects can be mixed.
    is_typed = infer_dtype(cells) in ("boolean", "bytes", "date", "datetime")
    is_loose = cells.dtype.kind in "OU" and not is_typed
    return "string" if is_loose else None


def _write_text(frames: Iterable[pd.DataFrame], stream: IO[bytes], separator: str) -> None:
    stream.writelines(_as_delimited(frames, separator))


def _as_delimited(frames: Iterable[pd.DataFrame], separator: str) -> Iterator[bytes]:
    """The header's text, then each frame's. Arrow writes floats ten times as fast as pandas."""
    for index, frame in enumerate(frames):
        own = frame.attrs.get(SEPARATOR, "").replace(" ", ",")  # Spaces would lose empty cells.
        if index == 0:
            yield f"{(own or separator).join(map(_header_cell, frame.columns))}\n".encode()
        columns = [_for_csv(cells) for _, cells in frame.items()]
        if own:  # A file's own cells are all text, so Arrow would quote its numbers too.
            cells = pd.concat(columns, axis=1)
            yield cells.to_csv(sep=own, header=False, index=False, lineterminator="\n").encode()
            continue
        strings = [column for column in columns if not is_numeric_dtype(column)]
        # Arrow quotes all text or none.
        quoted = any(column.str.contains(_NEEDS_QUOTES).any() for column in strings)
        options = csv.WriteOptions(
            include_header=False, delimiter=separator, quoting_style="needed" if quoted else "none"
        )
        table = pa.table(list(map(pa.array, columns)), names=list(map(str, frame.columns)))
        csv.write_csv(table, text := pa.BufferOutputStream(), options)
        yield text.getvalue().to_pybytes()


def _header_cell(name: object) -> str:
    text = escaped(str(name))
    return '"{}"'.format(text.replace('"', '""')) if re.search(_NEEDS_QUOTES, text) else text


def _for_csv(cells: pd.Series) -> pd.Series:
    # Arrow would write a long id with an exponent, so large floats go as text.
    if is_integer_dtype(cells) or (is_float_dtype(cells) and not cells.abs().ge(1e9).any()):
        return cells
    text = _as_text(cells)
    if is_numeric_dtype(cells):
        return text.str.removesuffix(".0")
    words = text.mask(text.str.fullmatch(r"-?\d+([.,]\d+)?", na=False))  # Only to save time.
    written = words.map(escaped, na_action="ignore").astype("string").fillna(text)
    if len(changed := text[written.ne(text).fillna(False)]):
        warn(
            f"In column {cells.name!r}, cells that a spreadsheet would run as formulas are written "
            "with an apostrophe in front. lightning-rbm removes it on reading, but other programs "
            "do not. To keep such cells exact, write .xlsx or .parquet.",
            repr(changed.iloc[0]),
        )
    return written


def _as_text(cells: pd.Series) -> pd.Series:
    """Convert to text via objects, since pandas rounds integers if one of them is missing."""
    if is_nested(cells):
        cells = cells.astype(object).map(cell_text, na_action="ignore")
    return (cells if is_float_dtype(cells) else cells.astype(object)).astype("string")
