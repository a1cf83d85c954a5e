"""Where a table's rows, views and labels come from, and reading them as one."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from lightning_rbm.errors import InputError, require
from lightning_rbm.io.formats import (
    DATASET_PREFIXES,
    STATED_SIZE,
    array_chunks,
    file_kind,
    known_cells,
    read_matlab,
    read_rows,
    reading,
)
from lightning_rbm.io.header import ReadOptions
from lightning_rbm.io.selectors import one_column
from lightning_rbm.io.table import Rows, Table, as_table, join_views

MAX_CELLS_BESIDE_SPARSE = 200_000_000

_PATH, _LABEL = "--data.path", "--data.label"


class Chunk(NamedTuple):
    table: Table
    labels: pd.Series | None
    # The columns that hold the label.
    label_columns: tuple[str, ...]


def file_of(option: object) -> str | None:
    """The PATH in an option that is written `{file: PATH}`."""
    if not isinstance(option, Mapping):
        return None
    require(set(option) == {"file"}, f"Expected {{file: PATH}}, but got {dict(option)}.")
    return str(option["file"])


def relocated(option: Any, place: Callable[[str], str | Path]) -> Any:
    """The option with its file, if it names one, where `place` puts it."""
    return {"file": str(place(file))} if (file := file_of(option)) else option


@dataclass(frozen=True, eq=False)
class TableReader:
    # A path, rows in memory, or None if every view has a file.
    path: Rows
    # A column, `{file: PATH}`, or the labels themselves.
    label: Any
    views: Mapping[str, Any]
    options: ReadOptions
    id_column: str | int | None = None

    @property
    def name(self) -> str:
        files = self.files
        return (
            files.get(_PATH)
            or ", ".join(files[v] for v in files if v != _LABEL)
            or "rows in memory"
        )

    @property
    def given_labels(self) -> Any:
        return None if isinstance(self.label, str | int | Mapping) else self.label

    def known_cells(self) -> int:
        """The cells that could be read in pieces, as far as that is known without reading."""
        in_files = sum(map(known_cells, self.files.values()))
        kinds = [file_kind(Path(file)) for file in self.files.values()]
        if ".npz" not in kinds and not sparse.issparse(self.path):
            return in_files + (self.path.size if self._is_array else 0)
        # In pieces, the sparse view would be stored dense.
        require(
            in_files <= MAX_CELLS_BESIDE_SPARSE,
            f"Beside a sparse view, the other files are read whole. They have {in_files:,} cells, "
            f"and {MAX_CELLS_BESIDE_SPARSE:,} is the limit. Fit a sample of the rows.",
        )
        return 0

    def chunks(self, *, whole: bool = False) -> Iterator[Chunk]:
        """Every row, in order: in pieces of bounded size, or `whole` in one."""
        has_rows = self.path is not None or any(map(file_of, self.views.values()))
        require(has_rows, "Name the table to read with --data.path.")
        label_name, files, rows, labels = self._label_name, self.files, self.path, None
        verbatim = [str(column) for column in (label_name, self.id_column) if column is not None]
        if self.name.lower().endswith(".mat") and _PATH in files:
            with reading(files.pop(_PATH)) as mat_file:
                rows, labels = read_matlab(mat_file, label_name)
            label_name = None
        # What is in memory already sets the size of the piece.
        chunked = not whole and (_PATH in files or rows is None or self._is_array)

        def streams() -> dict[str, Iterator[Rows]]:
            opened = {
                name: read_rows(file, self.options, None if name == _LABEL else verbatim, chunked)
                for name, file in files.items()
            }
            return opened | ({_PATH: array_chunks(rows)} if chunked and self._is_array else {})

        any_text = not all(file_kind(Path(file)) in STATED_SIZE for file in files.values())
        n_rows = 0
        for parts in in_step(streams, chunked, any_text):
            if _LABEL in parts:
                labels = _only_column(parts.pop(_LABEL), files[_LABEL])
            main = parts.pop(_PATH, rows)
            table = None if main is None else as_table(main)
            if parts or table is None:
                table = join_views({view: as_table(p) for view, p in parts.items()}, table, n_rows)
            if len(table):
                numbers = range(n_rows, n_rows := n_rows + len(table))
                yield self._labelled(replace(table, row_numbers=numbers), label_name, labels)
        require(n_rows > 0, f"There are no rows in {self.name}.")

    pieces = chunks  # TRANSITIONAL

    @property
    def _is_array(self) -> bool:
        return isinstance(self.path, np.ndarray) and self.path.ndim == 2

    @property
    def _label_name(self) -> str | None:
        if isinstance(self.label, Mapping) and len(self.label) == 1 and "file" not in self.label:
            # YAML's reading of "Q1: Happy?"
            return "{}: {}".format(*next(iter(self.label.items())))
        return str(self.label) if isinstance(self.label, str | int) else None

    @property
    def files(self) -> dict[str, str]:
        files = {view: file_of(option) for view, option in self.views.items()}
        files[_LABEL] = None if self._label_name else file_of(self.label)
        files[_PATH] = str(self.path) if isinstance(self.path, str | os.PathLike) else None
        return {name: file for name, file in files.items() if file is not None}

    def _labelled(self, table: Table, label_name: str | None, labels: pd.Series | None) -> Chunk:
        if label_name:
            columns = _label_columns(table, label_name)
            return Chunk(table, table.as_given(columns[0]), columns)
        has_target = self.name.startswith(DATASET_PREFIXES) and "target" in table.names
        return Chunk(table, labels, ("target",) * has_target)


def _only_column(rows: Rows, path: str) -> pd.Series:
    require(rows.shape[1] == 1, f"{path} should hold one column of labels, not {rows.shape[1]}.")
    return pd.DataFrame(rows).iloc[:, 0]


def _label_columns(table: Table, name: str) -> tuple[str, ...]:
    in_views = tuple(found for view in table.parts if (found := table.find(f"{view}/{name}")))
    if in_views and not table.find(name):
        return in_views
    return (one_column(table, name, "--data.label"), *in_views)


Streams = Mapping[str, Iterator[Rows]]


def in_step(
    open_files: Callable[[], Streams], chunked: bool, any_text: bool
) -> Iterator[dict[str, Rows]]:
    """The same rows of every file, without the empty ones.

    A row that is empty in only some files is a gap, unless the files' lengths show it to be a
    stray blank line. To know that, several files that come in pieces are read twice if
    any is text.
    """
    files = open_files()
    if not chunked:
        whole = {name: list(pieces) for name, pieces in files.items()}
        files = {name: iter(pieces) for name, pieces in whole.items()}
    if any_text and len(files) > 1 and not _line_up(open_files() if chunked else whole):
        files = {name: map(_without_blank_lines, pieces) for name, pieces in files.items()}
    return map(_without_empty_rows, _side_by_side(files))


def _line_up(files: Mapping[str, Iterable[Rows]]) -> bool:
    """Whether every file reaches the last row that any of them fills."""
    lengths, last_filled = [], -1
    for pieces in files.values():
        lengths.append(0)
        for piece in pieces:
            if not isinstance(piece, pd.DataFrame):
                return True
            if len(filled := _filled(piece)):
                last_filled = max(last_filled, lengths[-1] + filled[-1])
            lengths[-1] += len(piece)
    return min(lengths) > last_filled


def _side_by_side(files: Streams) -> Iterator[dict[str, Rows]]:
    held = {name: next(pieces) for name, pieces in files.items()}
    while held:
        shortest = min(held, key=lambda name: held[name].shape[0])
        following = next(files[shortest], None)
        if following is None:
            break
        count = held[shortest].shape[0]
        yield {name: rows[:count] for name, rows in held.items()}
        held = {name: rows[count:] for name, rows in held.items()} | {shortest: following}

    for name, pieces in files.items():
        rest = list(islice(pieces, 2))
        if len(rest) > 1:
            raise InputError(
                f"Every file needs the same rows, but {shortest!r} ends long before {name!r}."
            )
        if rest:
            join = pd.concat if isinstance(rest[0], pd.DataFrame) else np.concatenate
            held[name] = join([held[name], *rest])
    yield held


def _without_empty_rows(files: dict[str, Rows]) -> dict[str, Rows]:
    if not all(isinstance(rows, pd.DataFrame) for rows in files.values()):
        return files
    rows = np.unique(np.concatenate([np.empty(0, int), *map(_filled, files.values())]))
    return {name: _kept(frame, rows[rows < len(frame)]) for name, frame in files.items()}


def _without_blank_lines(frame: pd.DataFrame) -> pd.DataFrame:
    return _kept(frame, _filled(frame))


def _filled(frame: pd.DataFrame) -> np.ndarray:
    return np.flatnonzero(frame.notna().any(axis=1))


def _kept(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    return frame if len(rows) == len(frame) else frame.iloc[rows]
