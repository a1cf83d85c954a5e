"""`TableReader`: reads a table's rows, views and labels together, whole or in chunks."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from lightning_rbm.errors import InputError, require
from lightning_rbm.io import formats
from lightning_rbm.io.header import ReadOptions
from lightning_rbm.io.selectors import one_column
from lightning_rbm.io.table import MAX_VIEWS, Rows, Table, as_table, join_views

MAX_CELLS_BESIDE_SPARSE = 200_000_000

# Keys for the main file and the label file, beside the views' names.
_PATH, _LABEL = "`path`", "`label`"


class Chunk(NamedTuple):
    """Consecutive rows: their `table`, their raw `labels`, and the `label_columns` in the table."""

    table: Table
    labels: pd.Series | None
    label_columns: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class TableReader:
    """Reads a table from files or memory. Nothing is read until `chunks` is called.

    Args:
        path: A file, sklearn:NAME, openml:ID, rows in memory, or None if every view has a file.
        label: A column, a MATLAB variable, `{file: PATH}`, or the labels themselves.
        views: For each view's name, a column selector or `{file: PATH}`.
        options: How to read text files and spreadsheets.
        id_column: The id column's name or position. Like the label, it keeps its spelling.
    """

    path: Rows
    label: Any = None
    views: Mapping[str, Any] = field(default_factory=dict)
    options: ReadOptions = field(default_factory=ReadOptions)
    id_column: str | int | None = None

    @property
    def files(self) -> dict[str, str]:
        """Every file that is read, keyed by the view or the argument that names it."""
        files = {view: file_of(option) for view, option in self.views.items()}
        files[_LABEL] = None if self._label_name else file_of(self.label)
        files[_PATH] = str(self.path) if isinstance(self.path, str | os.PathLike) else None
        return {name: file for name, file in files.items() if file is not None}

    @property
    def name(self) -> str:
        """What messages call the table."""
        view_files = [file for name, file in self.files.items() if name != _LABEL]
        return self.files.get(_PATH) or ", ".join(view_files) or "rows in memory"

    @property
    def given_labels(self) -> Any:
        """The labels, if `label` holds them instead of naming a column or a file."""
        return None if isinstance(self.label, str | int | Mapping) else self.label

    def known_cells(self) -> int:
        """Count the cells that can be read in chunks, as far as that is known without reading."""
        in_files = sum(map(formats.known_cells, self.files.values()))
        if ".npz" not in self._suffixes and not sparse.issparse(self.path):
            return in_files + (self.path.size if self._is_array else 0)
        # Read in chunks, the sparse view would be stored dense.
        require(
            in_files <= MAX_CELLS_BESIDE_SPARSE,
            f"Beside a sparse view, the other files are read whole. They have {in_files:,} cells, "
            f"and {MAX_CELLS_BESIDE_SPARSE:,} is the limit. Fit a sample of the rows.",
        )
        return 0

    def chunks(self, *, whole: bool = False) -> Iterator[Chunk]:
        """Yield every row in order: in chunks of bounded size or, if `whole`, in one."""
        has_rows = self.path is not None or any(map(file_of, self.views.values()))
        require(has_rows, "Name the table to read with `path`.")
        label_name, files, rows, labels = self._label_name, self.files, self.path, None
        verbatim = [str(column) for column in (label_name, self.id_column) if column is not None]
        if files.get(_PATH, "").lower().endswith(".mat"):
            rows, labels = formats.read_matlab(files.pop(_PATH), label_name)
            label_name = None
        # Rows in memory come in one chunk, unless they are an array, which may be memory-mapped.
        chunked = not whole and (_PATH in files or rows is None or self._is_array)

        def open_files() -> dict[str, Iterable[Rows]]:
            streams: dict[str, Iterable[Rows]] = {}
            for name, file in files.items():
                as_text = None if name == _LABEL else verbatim
                stream = formats.read_rows(file, self.options, as_text, chunked)
                streams[name] = stream if chunked else list(stream)
            if chunked and self._is_array:
                streams[_PATH] = formats.array_chunks(rows)
            return streams

        # A row that is empty in only some files holds missing values, unless the files' lengths
        # show that it is a stray blank line. To tell, files that come in chunks are read twice.
        streams = open_files()
        has_text = not self._suffixes <= set(formats.SIZED_FORMATS)
        if has_text and len(streams) > 1 and not _are_aligned(open_files() if chunked else streams):
            streams = {name: map(_drop_blank_lines, stream) for name, stream in streams.items()}

        n_rows = 0
        for parts in map(_drop_empty_rows, _zip_chunks(streams)):
            if _LABEL in parts:
                labels = _only_column(parts.pop(_LABEL), files[_LABEL])
            main = parts.pop(_PATH, rows)
            table = None if main is None else as_table(main)
            if parts or table is None:
                table = join_views({view: as_table(p) for view, p in parts.items()}, table, n_rows)
            if len(table):
                table = replace(table, row_numbers=range(n_rows, n_rows + len(table)))
                n_rows += len(table)
                yield self._with_labels(table, label_name, labels)
        require(n_rows > 0, f"There are no rows in {self.name}.")

    @property
    def _is_array(self) -> bool:
        return isinstance(self.path, np.ndarray) and self.path.ndim == 2

    @property
    def _suffixes(self) -> set[str]:
        return {formats.format_suffix(Path(file)) for file in self.files.values()}

    @property
    def _label_name(self) -> str | None:
        if isinstance(self.label, Mapping) and len(self.label) == 1 and "file" not in self.label:
            # YAML reads a column name such as "Q1: Happy?" as a mapping.
            return "{}: {}".format(*next(iter(self.label.items())))
        return str(self.label) if isinstance(self.label, str | int) else None

    def _with_labels(self, table: Table, name: str | None, labels: pd.Series | None) -> Chunk:
        if not name:
            has_target = self.name.startswith(formats.DATASET_PREFIXES) and "target" in table.names
            return Chunk(table, labels, ("target",) if has_target else ())
        # Each view's file may repeat the label column.
        columns = tuple(found for view in table.parts if (found := table.find(f"{view}/{name}")))
        if not columns or table.find(name):
            columns = (one_column(table, name, "`label`"), *columns)
        return Chunk(table, table.as_given(columns[0]), columns)


def named_views(views: object) -> dict[str, Any]:
    """Check the `views` argument, and return it as a dict with text keys."""
    if views is None:
        return {}
    if not isinstance(views, Mapping):
        raise InputError("`views` maps names to columns, as in {a: 1..10, b: 11..30}.")
    require(len(views) <= MAX_VIEWS, f"`views`: {MAX_VIEWS} views is the limit.")
    return {str(name): columns for name, columns in views.items()}


def file_of(option: object) -> str | None:
    """Return the PATH of an option written `{file: PATH}`, or None if it is not a mapping."""
    if not isinstance(option, Mapping):
        return None
    require(set(option) == {"file"}, f"Expected {{file: PATH}}, but got {dict(option)}.")
    return str(option["file"])


def relocated(option: Any, place: Callable[[str], str | Path]) -> Any:
    """Turn the option `{file: PATH}` into `{file: place(PATH)}`. Any other is returned as it is."""
    return {"file": str(place(file))} if (file := file_of(option)) else option


def _only_column(rows: Rows, path: str) -> pd.Series:
    require(rows.shape[1] == 1, f"{path} should hold one column of labels, not {rows.shape[1]}.")
    return pd.DataFrame(rows).iloc[:, 0]


def _are_aligned(streams: Mapping[str, Iterable[Rows]]) -> bool:
    """Whether every file reaches the last row that is not empty in all of them."""
    lengths, last = [], -1
    for stream in streams.values():
        n_rows = 0
        for chunk in stream:
            if not isinstance(chunk, pd.DataFrame):
                return True
            if len(nonempty := _nonempty_rows(chunk)):
                last = max(last, n_rows + nonempty[-1])
            n_rows += len(chunk)
        lengths.append(n_rows)
    return min(lengths) > last


def _zip_chunks(streams: Mapping[str, Iterable[Rows]]) -> Iterator[dict[str, Rows]]:
    """The same rows of every file, though the files' own chunks differ in length."""
    files = {name: iter(stream) for name, stream in streams.items()}
    pending = {name: next(file) for name, file in files.items()}
    while pending:
        shortest = min(pending, key=lambda name: pending[name].shape[0])
        following = next(files[shortest], None)
        if following is None:
            break
        count = pending[shortest].shape[0]
        yield {name: rows[:count] for name, rows in pending.items()}
        pending = {name: rows[count:] for name, rows in pending.items()} | {shortest: following}

    for name, file in files.items():
        rest = list(islice(file, 2))
        if len(rest) > 1:
            short, long = (n if n in (_PATH, _LABEL) else repr(n) for n in (shortest, name))
            raise InputError(
                f"Every file needs the same rows, but {short} ends long before {long}."
            )
        if rest:
            concat = pd.concat if isinstance(rest[0], pd.DataFrame) else np.concatenate
            pending[name] = concat([pending[name], *rest])
    yield pending


def _drop_empty_rows(parts: dict[str, Rows]) -> dict[str, Rows]:
    """Drop the rows that are empty in every file."""
    if not parts or not all(isinstance(part, pd.DataFrame) for part in parts.values()):
        return parts
    rows = np.unique(np.concatenate([_nonempty_rows(frame) for frame in parts.values()]))
    return {name: _take(frame, rows[rows < len(frame)]) for name, frame in parts.items()}


def _drop_blank_lines(frame: pd.DataFrame) -> pd.DataFrame:
    return _take(frame, _nonempty_rows(frame))


def _nonempty_rows(frame: pd.DataFrame) -> np.ndarray:
    return np.flatnonzero(frame.notna().any(axis=1))


def _take(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    return frame if len(rows) == len(frame) else frame.iloc[rows]
