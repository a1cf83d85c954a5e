"""Raw rows in one shape, wherever they came from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_complex_dtype, is_numeric_dtype
from scipy import sparse

from lightning_rbm.errors import InputError, listing, require
from lightning_rbm.io.matrices import Matrix, dense, hstack
from lightning_rbm.io.values import (
    MISSING_MARKERS,
    NUMERIC_MISSING_MARKERS,
    as_number,
    normalize_text,
)

MAX_COLUMNS = 1_000_000
MAX_ROWS = 200_000_000
MAX_VIEWS = 64

# A data frame, a matrix, a list of rows, one row, or a mapping from view names to any of these.
Rows = Any


@dataclass(frozen=True)
class Table:
    """Named columns of numbers, with the text beside them where a column holds words."""

    names: tuple[str, ...]
    # NaN stands for a gap or a word.
    numbers: Matrix
    text: Mapping[str, pd.Categorical] = field(default_factory=dict)
    # False when the names are only the positions 1..n.
    has_header: bool = True
    # For a table joined from one source for each view: the columns that each brought.
    parts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Columns as they came, with their own spelling and type, where the source was a frame.
    given: Mapping[str, Any] = field(default_factory=dict)
    # For a part of a larger table: where its rows stand in that.
    row_numbers: range | np.ndarray | None = None

    def __len__(self) -> int:
        return self.numbers.shape[0]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def row_name(self, row: int) -> str:
        """As a message counts it: from 1, and in the whole table."""
        return f"{1 + (row if self.row_numbers is None else self.row_numbers[row]):,}"

    def find(self, name: str) -> str | None:
        """The column with this name or, failing that, the only one spelled much like it."""
        if name in self.positions:
            return name
        alike = self._by_folded_name.get(normalize_text(name), [])
        return alike[0] if len(alike) == 1 else None

    def matrix(self, names: Sequence[str]) -> Matrix:
        positions = [self.positions[name] for name in names]
        if positions and positions == list(range(positions[0], positions[-1] + 1)):
            # A slice copies nothing, so a memory-mapped table stays on disk.
            return self.numbers[:, positions[0] : positions[-1] + 1]
        return self.numbers[:, positions]

    def column(self, name: str) -> pd.Categorical:
        """A column as its distinct values, be they words or numbers."""
        if name in self.text:
            return self.text[name]
        return pd.Categorical(dense(self.matrix([name]))[:, 0])

    def as_given(self, name: str) -> pd.Series:
        """A column as the user spelled it, where `numbers` has only its value."""
        return pd.Series(
            self.given[name] if name in self.given else dense(self.matrix([name]))[:, 0]
        )

    def take(self, rows: np.ndarray) -> "Table":
        text = {name: words[rows].remove_unused_categories() for name, words in self.text.items()}
        given = {name: cells[rows] for name, cells in self.given.items()}
        numbers = rows if self.row_numbers is None else np.asarray(self.row_numbers)[rows]
        return replace(
            self, numbers=self.numbers[rows], text=text, given=given, row_numbers=numbers
        )

    def renamed(self, names: Sequence[str]) -> "Table":
        text = {names[self.positions[name]]: words for name, words in self.text.items()}
        given = {names[self.positions[name]]: cells for name, cells in self.given.items()}
        return Table(tuple(names), self.numbers, text, given=given, row_numbers=self.row_numbers)

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.names:
            groups.setdefault(normalize_text(name), []).append(name)
        return groups


def require_width(width: int) -> None:
    require(width <= MAX_COLUMNS, f"There are {width:,} columns, and {MAX_COLUMNS:,} is the limit.")


def require_length(n_rows: int) -> None:
    require(n_rows <= MAX_ROWS, f"There are {n_rows:,} rows, and {MAX_ROWS:,} is the limit.")


def numbered(width: int) -> tuple[str, ...]:
    require_width(width)
    return tuple(str(position) for position in range(1, width + 1))


def as_table(rows: Rows) -> Table:
    """Rows in any of the forms that the Python interface accepts."""
    if isinstance(rows, Table):
        return rows
    if sparse.issparse(rows):
        require_length(rows.shape[0])
        names, matrix = numbered(rows.shape[1]), sparse.csr_array(rows, dtype=np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return Table(names, matrix, has_header=False)
    if isinstance(rows, Mapping) and rows and all(np.ndim(part) == 2 for part in rows.values()):
        return join_views({str(view): as_table(part) for view, part in rows.items()})
    if isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.dtype in (np.float32, np.float64):
        return Table(numbered(rows.shape[1]), rows, has_header=False)
    return _from_frame(_as_frame(rows))


def _as_frame(rows: Rows) -> pd.DataFrame:
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, pd.Series):
        return rows.to_frame().T
    if isinstance(rows, Mapping):
        return pd.DataFrame([rows] if all(np.ndim(cell) == 0 for cell in rows.values()) else rows)
    if isinstance(rows, Sequence) and len(rows) and isinstance(rows[0], Mapping):
        return pd.DataFrame(rows)
    array = np.asarray(rows, dtype=object if isinstance(rows, Sequence) else None)
    require(
        array.ndim == 2,
        f"Expected a table of rows and columns, but got {type(rows).__name__} with the shape "
        f"{array.shape}. Pass a data frame, a two-dimensional array or a list of equal rows.",
    )
    return pd.DataFrame(array).infer_objects()


def join_views(
    views: Mapping[str, Table], beside: Table | None = None, rows_before: int = 0
) -> Table:
    """One table from a table for each view, whose columns it names `view/column`.

    The columns of `beside` come first, and keep their names.
    """
    require(
        len(views) <= MAX_VIEWS, f"There are {len(views):,} views, and {MAX_VIEWS} is the limit."
    )
    parts = {
        view: table.renamed([f"{view}/{name}" for name in table.names])
        for view, table in views.items()
    }
    tables = parts if beside is None else {"--data.path": beside, **parts}
    if len({len(table) for table in tables.values()}) > 1:
        counts = ", ".join(
            f"{view!r} has {rows_before + len(table):,}" for view, table in tables.items()
        )
        raise InputError(f"Every view needs the same rows in the same order, but {counts}.")
    return Table(
        names=tuple(name for table in tables.values() for name in table.names),
        numbers=hstack([table.numbers for table in tables.values()]),
        text={name: words for table in tables.values() for name, words in table.text.items()},
        parts={view: table.names for view, table in parts.items()},
        given={name: cells for table in tables.values() for name, cells in table.given.items()},
    )


def concat_tables(tables: Sequence[Table]) -> Table:
    """Parts of one table, one below the other."""
    first = tables[0]
    numbers = np.concatenate([np.asarray(table.row_numbers) for table in tables])
    # A column may have its only words in one of the parts.
    worded = {name for table in tables for name in table.text}
    given = {
        name: pd.concat([table.as_given(name) for table in tables], ignore_index=True)
        for name in first.names
        if name in worded or name in first.given
    }
    return replace(
        first,
        numbers=np.vstack([dense(table.numbers) for table in tables]),
        text={name: spellings(column) for name, column in given.items() if name in worded},
        # Joined, categories that differ between the parts have lost their type.
        given={
            name: pd.Categorical(c)
            if isinstance(first.given.get(name), pd.Categorical)
            else c.array
            for name, c in given.items()
        },
        row_numbers=numbers,
    )


def column_names(frame: pd.DataFrame) -> tuple[str, ...]:
    require_width(frame.shape[1])
    if not _has_header(frame):
        return numbered(frame.shape[1])
    names = tuple(str(name).strip() for name in frame.columns)
    repeated = [name for name, count in Counter(names).items() if count > 1]
    require(not repeated, f"More than one column is called {listing(repeated)}. Rename them.")
    return names


def _has_header(frame: pd.DataFrame) -> bool:
    return not frame.columns.equals(pd.RangeIndex(frame.shape[1]))


def _from_frame(frame: pd.DataFrame) -> Table:
    names = column_names(frame)
    plain = np.array([is_numeric_dtype(t) and not is_complex_dtype(t) for t in frame.dtypes], bool)
    numbers = np.empty(frame.shape, order="F")
    numbers[:, plain] = frame.iloc[:, plain].to_numpy(np.float64, na_value=np.nan)
    text = {}
    for position in np.flatnonzero(~plain):
        words = spellings(frame.iloc[:, position])
        values = np.array([as_number(word) for word in words.categories], dtype=np.float64)
        numbers[:, position] = np.append(values, np.nan)[words.codes]
        if any(
            normalize_text(word) not in NUMERIC_MISSING_MARKERS
            for word in words.categories[np.isnan(values)]
        ):
            text[names[position]] = words
    # A float is its own spelling.
    columns = zip(names, frame.items(), strict=True)
    given = {name: cells.array for name, (_, cells) in columns if cells.dtype != np.float64}
    return Table(names, numbers, text, _has_header(frame), given=given)


def spellings(column: pd.Series) -> pd.Categorical:
    """A column as trimmed text, with every spelling of a gap made missing."""
    # Among objects, 1, 1.0 and True would count as one value.
    codes, values = (column.astype("string") if column.dtype == object else column).factorize()
    words = pd.Categorical(pd.Series(values).astype("string").str.strip())
    words = words.remove_categories(
        [word for word in words.categories if normalize_text(word) in MISSING_MARKERS]
    )
    return words.take(codes, allow_fill=True)
