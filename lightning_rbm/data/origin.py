"""Where a table's rows, views and labels come from, and reading them as one."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from lightning_rbm.data.layout import Layout
from lightning_rbm.data.matlab import read_matlab
from lightning_rbm.data.pieces import in_step
from lightning_rbm.data.readers import (
    NAMED_SETS,
    STATED_SIZE,
    array_pieces,
    file_kind,
    known_cells,
    read_rows,
    reading,
)
from lightning_rbm.data.selectors import one_column
from lightning_rbm.errors import require
from lightning_rbm.schema.table import Rows, Table, as_table, join_views

MAX_CELLS_BESIDE_SPARSE = 200_000_000

_PATH, _LABEL = "--data.path", "--data.label"


class Piece(NamedTuple):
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
class Origin:
    # A path, rows in memory, or None if every view has a file.
    path: Rows
    # A column, `{file: PATH}`, or the labels themselves.
    label: Any
    views: Mapping[str, Any]
    layout: Layout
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

    def pieces(self, *, whole: bool = False) -> Iterator[Piece]:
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
        in_pieces = not whole and (_PATH in files or rows is None or self._is_array)

        def streams() -> dict[str, Iterator[Rows]]:
            opened = {
                name: read_rows(file, self.layout, None if name == _LABEL else verbatim, in_pieces)
                for name, file in files.items()
            }
            return opened | ({_PATH: array_pieces(rows)} if in_pieces and self._is_array else {})

        any_text = not all(file_kind(Path(file)) in STATED_SIZE for file in files.values())
        n_rows = 0
        for parts in in_step(streams, in_pieces, any_text):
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

    def _labelled(self, table: Table, label_name: str | None, labels: pd.Series | None) -> Piece:
        if label_name:
            columns = _label_columns(table, label_name)
            return Piece(table, table.as_given(columns[0]), columns)
        has_target = self.name.startswith(NAMED_SETS) and "target" in table.names
        return Piece(table, labels, ("target",) * has_target)


def _only_column(rows: Rows, path: str) -> pd.Series:
    require(rows.shape[1] == 1, f"{path} should hold one column of labels, not {rows.shape[1]}.")
    return pd.DataFrame(rows).iloc[:, 0]


def _label_columns(table: Table, name: str) -> tuple[str, ...]:
    in_views = tuple(found for view in table.parts if (found := table.find(f"{view}/{name}")))
    if in_views and not table.find(name):
        return in_views
    return (one_column(table, name, "--data.label"), *in_views)
