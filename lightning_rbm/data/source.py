"""Everything that the user pointed at, read and lined up row by row."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lightning_rbm.data.labels import Labels
from lightning_rbm.data.layout import Layout
from lightning_rbm.data.matlab import read_matlab
from lightning_rbm.data.readers import NAMED_SETS, read_rows, reading
from lightning_rbm.data.selectors import one_column
from lightning_rbm.errors import require
from lightning_rbm.schema.table import Rows, Table, as_table, join_views


@dataclass(frozen=True)
class Source:
    name: str
    # With the label's column, so that positions count the columns of the file.
    table: Table
    labels: Labels | None
    # The columns that hold the label, which no view may have.
    label_columns: tuple[str, ...]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the names, cells and labels, whatever file format held them."""
        numbers = self.table.numbers
        arrays = [numbers]
        if sparse.issparse(numbers):
            arrays = [numbers.data, numbers.indices, numbers.indptr]
        arrays += [words.codes for words in self.table.text.values()]
        spellings = [list(words.categories) for words in self.table.text.values()]
        if self.labels:
            arrays.append(self.labels.codes)
            spellings.append(list(self.labels.classes))
        digest = hashlib.sha256(json.dumps([self.table.names, spellings]).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def file_of(option: object) -> str | None:
    """The PATH in an option that is written `{file: PATH}`."""
    if not isinstance(option, Mapping):
        return None
    require(set(option) == {"file"}, f"Expected {{file: PATH}}, but got {dict(option)}.")
    return str(option["file"])


def read_source(
    path: Rows,
    label: Any,
    views: Mapping[str, Any],
    layout: Layout,
    id_column: str | int | None = None,
) -> Source:
    """`label` is a column, `{file: PATH}`, or the labels themselves."""
    view_files = {view: file for view, option in views.items() if (file := file_of(option))}
    require(path is not None or bool(view_files), "Name the table to read with --data.path.")
    if isinstance(label, Mapping) and len(label) == 1 and "file" not in label:
        label = "{}: {}".format(*next(iter(label.items())))  # YAML's reading of "Q1: Happy?"
    label_name = str(label) if isinstance(label, str | int) else None
    verbatim = [str(column) for column in (label_name, id_column) if column is not None]
    on_disk = isinstance(path, str | os.PathLike)
    name = str(path) if on_disk else ", ".join(view_files.values()) or "rows in memory"

    files = {view: read_rows(file, layout, verbatim) for view, file in view_files.items()}
    if label_file := file_of(label):
        files["--data.label"] = read_rows(label_file, layout, None)
    if on_disk and name.lower().endswith(".mat"):
        with reading(name) as mat_file:
            path, variable = read_matlab(mat_file, label_name)
        if label_name:
            label, label_name = variable, None
    elif on_disk:
        files["--data.path"] = read_rows(name, layout, verbatim)
    files = _without_empty_rows(files)
    path = files.pop("--data.path", path)
    if label_file:
        label = _only_column(files.pop("--data.label"), label_file)

    table = None if path is None else as_table(path)
    if files or table is None:
        table = join_views({view: as_table(frame) for view, frame in files.items()}, table)
    require(len(table) > 0, f"There are no rows in {name}.")

    label_columns = _label_columns(table, label_name) if label_name else ()
    if label_columns:
        label = table.as_given(label_columns[0])
    elif name.startswith(NAMED_SETS) and "target" in table.names:
        label_columns = ("target",)
    return Source(name, table, _labels(label, len(table)), label_columns)


def _without_empty_rows(files: dict[str, Rows]) -> dict[str, Rows]:
    """A row goes only if it is empty in every file: in one of several, it is a gap."""
    if not all(isinstance(rows, pd.DataFrame) for rows in files.values()):
        return files
    filled = {name: np.flatnonzero(frame.notna().any(axis=1)) for name, frame in files.items()}
    rows = np.unique(np.concatenate([np.empty(0, int), *filled.values()]))
    aligned = all(len(frame) > rows.max(initial=-1) for frame in files.values())
    return {name: frame.iloc[rows if aligned else filled[name]] for name, frame in files.items()}


def _only_column(rows: Rows, path: str) -> pd.Series:
    require(rows.shape[1] == 1, f"{path} should hold one column of labels, not {rows.shape[1]}.")
    return pd.DataFrame(rows).iloc[:, 0]


def _label_columns(table: Table, name: str) -> tuple[str, ...]:
    in_views = tuple(found for view in table.parts if (found := table.find(f"{view}/{name}")))
    if in_views and not table.find(name):
        return in_views
    return (one_column(table, name, "--data.label"), *in_views)


def _labels(values: Any, n_rows: int) -> Labels | None:
    if values is None:
        return None
    require(np.ndim(values) == 1, "The labels should be one column.")
    require(len(values) == n_rows, f"There are {n_rows:,} rows but {len(values):,} labels.")
    return Labels.of(pd.Series(values))
