"""Reading Parquet files and folders, and Feather (Arrow IPC) files."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from pyarrow import dataset, feather, parquet

from lightning_rbm.errors import listing, require, warn
from lightning_rbm.io.table import require_size

# A missing value must not turn integers into floats, which hold only 15 digits.
_NULLABLE = {
    pa.int32(): pd.Int32Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
}
_BINARY = (
    pa.types.is_binary,
    pa.types.is_large_binary,
    pa.types.is_binary_view,
    pa.types.is_fixed_size_binary,
)
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

# With a buffer and no reading ahead, not even one row group is held whole. In nanoseconds,
# Spark's timestamps would wrap around after the year 2262.
_open_parquet = partial(
    parquet.ParquetFile, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
)


def parquet_shape(path: Path) -> tuple[int, int]:
    """Return the numbers of rows and columns that a Parquet file or folder states."""
    n_rows, width = 0, 0
    for part, keys in _parts(path).items():
        try:
            stated = parquet.read_metadata(part)
        except pa.ArrowInvalid as error:
            # pyarrow does not say which of a folder's files it is.
            raise ValueError(error if part == path else f"{part.name}: {error}") from error
        n_rows, width = n_rows + stated.num_rows, max(width, stated.num_columns + len(keys))
    return n_rows, width


def read_parquet(path: Path, chunk_rows: int | None) -> Iterator[pd.DataFrame]:
    """Yield a Parquet file or folder in frames of at most `chunk_rows`, or else in one."""
    frames = _parquet_frames(path, chunk_rows)
    if chunk_rows or not path.is_dir():
        yield from frames
        return
    parts = list(frames)
    # pandas drops the categorical dtype when the parts' categories differ.
    categorical = dict.fromkeys(parts[0].select_dtypes("category"), "category")
    yield pd.concat(parts, ignore_index=True).astype(categorical)


def read_feather(file: Path) -> pd.DataFrame:
    """Read Feather, which is Arrow's file format, or Arrow's stream format."""
    require_size(file.stat().st_size)
    with pa.OSFile(str(file)) as source:
        signature = source.read_at(4, 0)
        source.seek(0)
        if signature == b"FEA1":  # Version 1 is never compressed.
            table = feather.read_table(source)
        elif signature == b"ARRO":
            reader = pa.ipc.open_file(source)
            require_size(dataset.dataset(file, format="ipc").count_rows() * len(reader.schema))
            batches = map(reader.get_batch, range(reader.num_record_batches))
            table = _collect(batches, reader.schema)
        else:
            reader = pa.ipc.open_stream(source)
            table = _collect(reader, reader.schema)
    unusable = _unusable(table.schema, lambda name: [table[name]], file)
    return _to_frame(table.drop_columns(unusable))


def _collect(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    """Collect batches and check their size on the way, since the file does not state it."""
    kept, n_bytes = [], 0
    for batch in batches:
        require_size(n_bytes := n_bytes + batch.get_total_buffer_size())
        kept.append(batch)
    return pa.Table.from_batches(kept, schema)


def _parts(path: Path) -> dict[Path, dict[str, str | None]]:
    """Each file, part-2 before part-10, with the values that Hive's folder names give its rows."""
    if not path.is_dir():
        return {path: {}}
    require(
        not (path / "_delta_log").exists(),
        "there is a Delta table, whose files also hold deleted rows. Save it as plain Parquet.",
    )
    # This passes over names that begin with . or _. With a schema given, it opens no file.
    files = dataset.dataset(path, pa.schema([]), format="parquet").files
    require(bool(files), "there are no Parquet files.")
    parts = {}
    for file in map(Path, sorted(files, key=_natural_order)):
        # Kept as text: pyarrow's own inference turns 007 into 7.
        folders = file.absolute().relative_to(path.absolute()).parent.parts
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        parts[file] = {key: None if value == _NULL_PARTITION else value for key, value in pairs}
    return parts


def _natural_order(name: str) -> tuple[list[Any], str]:
    pieces = re.split(r"(\d+)", name)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name


def _parquet_frames(path: Path, chunk_rows: int | None) -> Iterator[pd.DataFrame]:
    parts = _parts(path)
    key_names = list(dict.fromkeys(key for keys in parts.values() for key in keys))
    # A part may lack a column, or have only nulls in it.
    schemas = {part: _schema(part) for part in parts}
    schema = pa.unify_schemas(list(schemas.values()), promote_options="permissive")

    def cells(name: str) -> Iterator[pa.ChunkedArray]:
        holders = (part for part in parts if name in schemas[part].names)
        return (table[name] for part in holders for table in _tables(part, 2**10, [name]))

    unusable = _unusable(schema, cells, path)
    empty = schema.empty_table().drop_columns(unusable)
    has_rows = False
    for part, keys in parts.items():
        usable = [name for name in schemas[part].names if name not in unusable]
        n_rows = 0
        for table in _tables(part, chunk_rows, usable if unusable else None):
            if table.schema != empty.schema:
                table = pa.concat_tables([empty, table], promote_options="permissive")
            table = table.replace_schema_metadata(schemas[part].metadata)
            frame = _to_frame(table, n_rows, is_piece=bool(chunk_rows) or len(parts) > 1)
            for key in key_names:
                if key not in frame:
                    frame[key] = pd.Series(keys.get(key), frame.index, "string")
            n_rows, has_rows = n_rows + len(frame), True
            yield frame
    if not has_rows:
        yield _to_frame(empty)


def _schema(part: Path) -> pa.Schema:
    with _open_parquet(part) as stream:
        return stream.schema_arrow


def _tables(part: Path, chunk_rows: int | None, columns: list[str] | None) -> Iterator[pa.Table]:
    with _open_parquet(part) as stream:
        if chunk_rows and stream.metadata.num_rows > chunk_rows:
            for batch in stream.iter_batches(chunk_rows, columns=columns):
                yield pa.Table.from_batches([batch])
        elif stream.metadata.num_rows:
            yield stream.read(columns)


def _unusable(
    schema: pa.Schema, cells: Callable[[str], Iterable[pa.ChunkedArray]], path: Path
) -> list[str]:
    """Name the binary columns that are not text, with a warning. `cells` yields a column."""

    def is_usable(field: pa.Field) -> bool:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if not any(is_kind(kind) for is_kind in _BINARY):
            return True
        try:  # Impala and older Hive store text as plain binary.
            for piece in cells(field.name):
                piece.cast(pa.large_binary()).cast(pa.large_string())
        except pa.ArrowInvalid:
            return False
        return True

    if names := [field.name for field in schema if not is_usable(field)]:
        require(len(names) < len(schema), "every column holds binary values.")
        warn(f"Left out of {path}, holding binary values: {listing(names)}.")
    return names


def _to_frame(table: pa.Table, offset: int = 0, is_piece: bool = False) -> pd.DataFrame:
    """Convert the rows from `offset` on. A named index becomes columns."""
    # Polars numbers its categories with unsigned integers, which an older pyarrow cannot convert.
    for position, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and pa.types.is_unsigned_integer(
            field.type.index_type
        ):
            signed = pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered)
            table = table.set_column(position, field.name, table[position].cast(signed))
    # A piece cannot tell whether the other pieces have nulls.
    nullable = is_piece or any(c.type in _NULLABLE and c.null_count for c in table.columns)
    frame = table.to_pandas(types_mapper=_NULLABLE.get if nullable else None)
    # pandas stores an index of evenly spaced numbers as a range, not as a column.
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"]:
            numbers = range(index["start"], index["stop"], index["step"])
            if len(numbers := numbers[offset : offset + len(frame)]) == len(frame):
                frame.index = pd.RangeIndex.from_range(numbers, name=index["name"])
    is_new = any(name and name not in frame for name in frame.index.names)
    return frame.reset_index(drop=not is_new)
