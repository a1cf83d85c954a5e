"""`TableReader`: reads a table's rows, views and labels together, whole or in chunks."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from lightning_rbm.errors import InputError, listing, require, require_choice
from lightning_rbm.io import formats, joins
from lightning_rbm.io.joins import MAX_VIEWS
from lightning_rbm.io.matching import LABEL, PATH, are_in_one_order, title
from lightning_rbm.io.missing import codes_by_column, without_codes
from lightning_rbm.io.options import FILE_OPTIONS, ReadOptions
from lightning_rbm.io.selectors import id_name, one_column
from lightning_rbm.io.table import Rows, Table, as_table, is_frame, transposed

MAX_CELLS_BESIDE_SPARSE = 200_000_000


class _UnequalLengthsError(InputError):
    """Files that are read side by side end far apart."""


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
        options: How to read the files. Beside `file`, a mapping may have its own.
        id_column: The name or position of the column that joins the files.
        verbatim: Columns of a text file that keep their spelling, as the id and the label do.
    """

    path: Rows
    label: Any = None
    views: Mapping[str, Any] = field(default_factory=dict)
    options: ReadOptions = field(default_factory=ReadOptions)
    id_column: str | int | None = None
    verbatim: Collection[str] = ()

    @property
    def files(self) -> dict[str, str]:
        """Every file that is read, keyed by the view or the argument that names it."""
        files = {view: file_of(option) for view, option in self.views.items()}
        files[LABEL] = None if self._label_name else file_of(self.label)
        files[PATH] = str(self.path) if isinstance(self.path, str | os.PathLike) else None
        return {name: file for name, file in files.items() if file is not None}

    @property
    def name(self) -> str:
        """What messages call the table."""
        view_files = [file for name, file in self.files.items() if name != LABEL]
        return self.files.get(PATH) or ", ".join(view_files) or "rows in memory"

    @property
    def given_labels(self) -> Any:
        """The labels, if `label` holds them instead of naming a column or a file."""
        is_named = isinstance(self.label, str | int | Mapping)
        return None if is_named or self._has_label_frame else self.label

    def known_cells(self) -> int:
        """Count the cells that can be read in chunks, as far as that is known without reading."""
        in_files = sum(map(formats.known_cells, self.files.values()))
        if not {".npz", ".h5ad"} & self._suffixes and not sparse.issparse(self.path):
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
        # Rows in memory come in one chunk, unless they are an array, which may be memory-mapped.
        in_memory = self.path is not None and PATH not in self.files and not self._is_array
        chunked = not (whole or in_memory or self._is_matlab) and self._can_join_in_chunks
        n_rows = 0
        for tables, labels in self._tables(chunked):
            table, label_table = joins.join(tables, self._id, n_rows)
            if label_table is not None:
                labels = self._labels_in(label_table)
            if len(table):
                table = replace(table, row_numbers=range(n_rows, n_rows + len(table)))
                n_rows += len(table)
                yield self._with_labels(without_codes(table, self.missing_codes(table)), labels)
        require(n_rows > 0, f"There are no rows in {self.name}.")

    def texts(self) -> Iterator[pd.DataFrame]:
        """Yield the `chunks` of a table that is one text file, with each cell as it is written."""
        frames = formats.read_rows(self.files[PATH], self.options, None, chunked=True)
        return filter(len, (frame.dropna(how="all") for frame in frames))

    def missing_codes(self, table: Table) -> dict[str, list[str]]:
        """For each column of a `table` that has any, the codes that stand for a missing value."""
        if (given := self.options.missing_values) is None:
            return {}
        ids = table.ids if self._id is None else (*table.ids, id_name(table, self._id))
        return codes_by_column(table, given, ids)

    @cached_property
    def _can_join_in_chunks(self) -> bool:
        """Files whose ids are in different orders are read whole."""
        if self._has_label_frame:
            return False
        if self._id is None or len(self.files) < 2:
            return True
        try:
            for tables, _ in self._tables(chunked=True):
                _, ids = joins.find_ids(tables, self._id)
                if len(ids) < 2 or not are_in_one_order(ids):
                    return len(ids) < 2
        except _UnequalLengthsError:
            return False
        return True

    def _tables(self, chunked: bool) -> Iterator[tuple[dict[str, Table], pd.Series | None]]:
        """The same rows of each file, and a MATLAB file's labels."""
        files, rows, labels = self.files, self.path, None
        if self._is_matlab:
            rows, labels = formats.read_matlab(files.pop(PATH), self._label_name)
        if PATH not in files and rows is not None and self.options.transpose:
            is_views = joins.is_views(rows)
            rows = {v: transposed(p) for v, p in rows.items()} if is_views else transposed(rows)

        def open_files() -> dict[str, Iterable[Rows]]:
            streams: dict[str, Iterable[Rows]] = {}
            for key, file in files.items():
                stream = formats.read_rows(file, self._options(key), self._verbatim(key), chunked)
                streams[key] = stream if chunked else list(stream)
            if chunked and self._is_array:
                streams[PATH] = formats.array_chunks(rows)
            return streams

        # A row that is empty in only some files holds missing values, unless the files' lengths
        # show that it is a stray blank line. To tell, files that come in chunks are read twice.
        streams = open_files()
        has_text = not self._suffixes <= set(formats.SIZED_FORMATS)
        if has_text and len(streams) > 1 and not _are_aligned(open_files() if chunked else streams):
            streams = {key: (f.dropna(how="all") for f in own) for key, own in streams.items()}

        for parts in map(_drop_empty_rows, _zip_chunks(streams)):
            main = parts.pop(PATH, rows)
            tables = dict(joins.tables_of(main, self._id)) if joins.is_views(main) else {}
            tables |= {} if tables or main is None else {PATH: as_table(main)}
            parts |= {LABEL: self.label} if self._has_label_frame else {}
            tables |= {key: as_table(part) for key, part in parts.items()}
            yield {key: replace(t, options=self._options(key)) for key, t in tables.items()}, labels

    def _options(self, key: str) -> ReadOptions:
        option = self.label if key == LABEL else self.views.get(key)
        own = option if isinstance(option, Mapping) else {}
        shared = replace(self.options, transpose=None) if key == LABEL else self.options
        return replace(shared, **{name: own[name] for name in FILE_OPTIONS if name in own})

    def _verbatim(self, key: str) -> list[str] | None:
        names = [name for name in (self._label_name, self._id, *self.verbatim) if name is not None]
        return None if key == LABEL else [name.removeprefix(f"{key}/") for name in names]

    @property
    def _id(self) -> str | None:
        return None if self.id_column is None else str(self.id_column).strip()

    @property
    def _is_matlab(self) -> bool:
        return self.files.get(PATH, "").lower().endswith(".mat")

    @property
    def _has_label_frame(self) -> bool:
        return self.label is not None and is_frame(self.label)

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

    def _labels_in(self, table: Table) -> pd.Series:
        if isinstance(self.label, Mapping) and "column" in self.label:
            return table.as_given(one_column(table, self.label["column"], "`label`"))
        names = [name for name in table.names if name not in table.ids]
        require(
            len(names) == 1,
            f"{self.files.get(LABEL, 'The frame')} should hold one column of labels, but has "
            f"{listing(names) or 'only ids'}. Name a column of ids in `id`, and choose among "
            "several labels with {file: PATH, column: NAME}.",
        )
        return table.as_given(names[0])

    def _with_labels(self, table: Table, labels: pd.Series | None) -> Chunk:
        if self._is_matlab or not (name := self._label_name):
            has_target = self.name.startswith(formats.DATASET_PREFIXES) and "target" in table.names
            return Chunk(table, labels, ("target",) if has_target else ())
        # Each view's file may repeat the label column.
        columns = tuple(found for view in table.parts if (found := table.find(f"{view}/{name}")))
        if not columns or table.find(name):
            columns = (one_column(table, name, "`label`"), *columns)
        return Chunk(table, table.merged(columns), columns)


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
    require("file" in option, f"Expected {{file: PATH}}, but got {dict(option)}.")
    for key in option:
        require_choice("A key beside `file`", key, ["file", "column", *FILE_OPTIONS])
    return str(option["file"])


def relocated(option: Any, place: Callable[[str], str | Path]) -> Any:
    """Turn the option `{file: PATH}` into `{file: place(PATH)}`. Any other is returned as it is."""
    return {**option, "file": str(place(file))} if (file := file_of(option)) else option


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
            raise _UnequalLengthsError(
                f"Joined by position, every file needs the same rows, but {title(shortest)} ends "
                f"long before {title(name)}. To join them on a column, name it in `id`."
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
    if all(len(frame) == len(rows) for frame in parts.values()):
        return parts
    return {name: frame.iloc[rows[rows < len(frame)]] for name, frame in parts.items()}


def _nonempty_rows(frame: pd.DataFrame) -> np.ndarray:
    return np.flatnonzero(frame.notna().any(axis=1))
