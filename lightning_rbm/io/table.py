"""`Table`, the one form that raw rows take, and conversion to it from frames, arrays and lists."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_complex_dtype, is_float_dtype, is_numeric_dtype
from scipy import sparse

from lightning_rbm.errors import InputError, listing, require
from lightning_rbm.io.matrices import Matrix, dense
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.io.values import EXACT_BELOW, as_number, is_missing, normalize_text
from lightning_rbm.io.words import Words

MAX_COLUMNS = 1_000_000
MAX_ROWS = 200_000_000
# The size limit of a file that is read whole. Larger Parquet and .npy files are read in chunks.
MAX_BYTES = 2**30
# The key in a frame's `attrs` under which the reader of text leaves `Table.marks`.
MARKS = "lightning_rbm.marks"
# The key under which it leaves the file's separator. The writer of text looks there too.
SEPARATOR = "lightning_rbm.separator"

# A data frame, a matrix, a list of rows, one row, or a mapping from view names to any of these.
Rows = Any

# Taking columns out of a frame together costs about as much as taking this many one by one.
_MANY_COLUMNS = 32

_MAIN = frozenset({""})
_ALWAYS_READ_BY_NAME = (pd.DataFrame, pd.Series, Mapping, Sequence)


@dataclass(frozen=True)
class Table:
    """Named columns of numbers, with the text kept beside those columns that hold any.

    Args:
        names: The column names.
        numbers: A dense or sparse matrix of all columns, with NaN for text and missing values.
        words: The cells as text, for each column that holds more than numbers.
        has_header: False if the names are only the positions 1..n.
        parts: For a table joined from one source per view, the columns that each contributed.
        given: A data frame's columns in their original spelling and dtype, unless float64.
        row_numbers: For a subset of a larger table, the positions of its rows in that table.
        may_be_positional: Whether it came from a frame that version 0.1 read by position, such as
            Polars. Models that were fitted on such a frame know its columns only as 1..n.
        may_lack_views: Whether it came as a mapping from view names, which may leave some out.
        arrays: The views that came as bare arrays. The main table counts as the view "".
        ids: The id column, and its copies in other views.
        index: The index that results get: a frame's, or the one that frames were joined on.
        marks: For text whose numbers were parsed, the decimal mark by separator.
        options: What the user has said about how to read it.
        written: The cells as they stand in a text file, if `Schema.fill` is to keep them so.
    """

    names: tuple[str, ...]
    numbers: Matrix
    words: Mapping[str, Words] = field(default_factory=dict)
    has_header: bool = True
    parts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    given: Mapping[str, Any] = field(default_factory=dict)
    row_numbers: range | np.ndarray | None = None
    may_be_positional: bool = False
    may_lack_views: bool = False
    arrays: frozenset[str] = frozenset()
    ids: tuple[str, ...] = ()
    index: pd.Index | None = None
    marks: Mapping[str, str] | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    written: pd.DataFrame | None = None

    def __len__(self) -> int:
        return self.numbers.shape[0]

    def __getitem__(self, rows: slice) -> "Table":
        return self.take(np.arange(len(self))[rows])

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self.numbers.shape

    @cached_property
    def positions(self) -> Mapping[str, int]:
        """Each column's position, by name."""
        return _positions(self.names)

    @cached_property
    def text(self) -> dict[str, pd.Categorical]:
        """`words`, as pandas' categoricals."""
        return {name: words.categorical for name, words in self.words.items()}

    def row_name(self, row: int) -> str:
        """Return the number that a message gives `row`: counted from 1, in the whole table."""
        return f"{1 + (row if self.row_numbers is None else self.row_numbers[row]):,}"

    def find(self, name: str) -> str | None:
        """Return the column called `name`, or the only one that differs just in case or spacing."""
        return name if name in self.positions else self._by_normal_name.get(normalize_text(name))

    def matrix(self, names: Sequence[str]) -> Matrix:
        """Return the numbers in the columns `names`, in that order."""
        start = self.positions[names[0]] if names else 0
        if names and tuple(names) == self.names[start : start + len(names)]:
            # A slice copies nothing, so a memory-mapped table stays on disk.
            return self.numbers[:, start : start + len(names)]
        return self.numbers[:, np.fromiter(map(self.positions.__getitem__, names), np.intp)]

    def column(self, name: str) -> pd.Categorical:
        """Return the column `name` as categories, whether it holds text or numbers."""
        if name in self.words:
            return self.words[name].categorical
        return pd.Categorical(dense(self.matrix([name]))[:, 0])

    def as_given(self, name: str) -> pd.Series:
        """Return the column `name` in its original spelling and dtype."""
        values = self.given[name] if name in self.given else dense(self.matrix([name]))[:, 0]
        return pd.Series(values)

    def as_words(self, name: str, keep: Collection[str] = ()) -> Words:
        """Return the column `name` as `Words.of` does. The float 7.0 is "7"."""
        is_ready = name in self.words and not keep
        return self.words[name] if is_ready else _as_words(self.as_given(name), keep)

    def as_text(self, name: str, keep: Collection[str] = ()) -> pd.Categorical:
        """Return `as_words` as a categorical."""
        return self.as_words(name, keep).categorical

    def merged(self, names: Sequence[str]) -> pd.Series:
        """Return the first named column, with its missing values filled from the others."""
        merged, *others = map(self.as_given, names)
        for other in others:
            if merged.hasnans:
                kind = merged.dtype if merged.dtype == other.dtype else object
                merged = merged.astype(kind).where(merged.notna(), other.astype(kind))
        return merged

    def require_exact(self, name: str) -> None:
        """Refuse a column of ids or codes that came as floats too large to tell them apart."""
        require_exact(self.as_given(name), f"Column {name!r}")

    def take(self, rows: np.ndarray) -> "Table":
        """Return a table of the rows at the positions `rows`."""
        places = rows if self.row_numbers is None else np.asarray(self.row_numbers)[rows]
        table = replace(self, row_numbers=places, index=None)
        if np.array_equal(rows, np.arange(len(self))):
            return table
        words = {name: words.take(rows) for name, words in self.words.items()}
        given = {name: values[rows] for name, values in self.given.items()}
        return replace(table, numbers=self.numbers[rows], words=words, given=given)

    def renamed(self, names: Sequence[str]) -> "Table":
        """Return the same rows under the column names `names`."""
        words = {names[self.positions[name]]: values for name, values in self.words.items()}
        given = {names[self.positions[name]]: values for name, values in self.given.items()}
        return replace(
            self, names=tuple(names), words=words, given=given, has_header=True, parts={}
        )

    @cached_property
    def _by_normal_name(self) -> dict[str, str | None]:
        """None where several columns share a normalised name."""
        found: dict[str, str | None] = {}
        for name in self.names:
            key = normalize_text(name)
            found[key] = None if key in found else name
        return found


def as_table(rows: Rows) -> Table:
    """Convert a frame of any library, a matrix, a list of rows, one row or named columns."""
    if isinstance(rows, Table):
        return rows
    if sparse.issparse(rows):
        require(rows.ndim == 2, "A sparse row needs two dimensions. Take it as matrix[[row]].")
        require_length(rows.shape[0])
        names, matrix = _position_names(rows.shape[1]), sparse.csr_array(rows, dtype=np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return Table(names, matrix, has_header=False, arrays=_MAIN)
    if isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.dtype in (np.float32, np.float64):
        return Table(_position_names(rows.shape[1]), rows, has_header=False, arrays=_MAIN)
    table = _from_pandas(to_pandas(rows))
    return replace(table, may_be_positional=not isinstance(rows, _ALWAYS_READ_BY_NAME))


def transposed(rows: Rows) -> Rows:
    """Turn features in rows into columns. A frame's first column names them if it is text."""
    require(not isinstance(rows, Table), "This format has its samples in rows. Unset `transpose`.")
    if sparse.issparse(rows) or isinstance(rows, np.ndarray):
        return rows.T
    frame = to_pandas(rows)
    if not is_numeric_dtype(frame.iloc[:, 0]):
        frame = frame.set_index(frame.columns[0])
    samples, turned = frame.columns, frame.T.infer_objects()
    if not samples.equals(pd.RangeIndex(len(samples))):
        if turned.columns.equals(pd.RangeIndex(turned.shape[1])):
            turned.columns = _position_names(turned.shape[1])
        turned.insert(0, frame.index.name or "Unnamed: 0", samples, allow_duplicates=True)
    return turned.reset_index(drop=True)


def concat_tables(tables: Sequence[Table]) -> Table:
    """Put chunks of one table below each other."""
    first, words, given = tables[0], {}, {}
    # A column may hold text in only some of the chunks.
    with_text = {name for table in tables for name in table.words}
    for name in first.names:
        if name in with_text or name in first.given:
            column = pd.concat([table.as_given(name) for table in tables], ignore_index=True)
            # pandas drops the categorical dtype when the chunks' categories differ.
            is_categorical = isinstance(first.given.get(name), pd.Categorical)
            given[name] = pd.Categorical(column) if is_categorical else column.array
            if name in with_text:
                words[name] = Words.of(column.array)
    numbers = np.vstack([dense(table.numbers) for table in tables])
    row_numbers = np.concatenate([np.asarray(table.row_numbers) for table in tables])
    # A file's decimal mark may show only in a later chunk.
    return replace(tables[-1], numbers=numbers, words=words, given=given, row_numbers=row_numbers)


def spellings(column: pd.Series, keep: Collection[str] = ()) -> pd.Categorical:
    """Return a column as trimmed text. Missing-value markers become NA, unless in `keep`."""
    return Words.of(column.array, keep).categorical


def as_text(column: pd.Series, keep: Collection[str] = ()) -> pd.Categorical:
    """Return the `spellings` of a column, without the .0 that floats add to whole numbers."""
    return _as_words(column, keep).categorical


def require_exact(column: pd.Series, subject: str) -> None:
    """Refuse ids or codes that came as floats too large to be exact. Errors name the `subject`."""
    if (
        is_float_dtype(column)
        and (largest := column.dropna().abs().to_numpy(float).max(initial=0)) >= EXACT_BELOW
    ):
        raise InputError(
            f"{subject} holds floats such as {largest:.17g}, which have lost their last digits. "
            "Give long ids and codes as text or as integers. In a request, send them as text."
        )


def is_frame(rows: Rows) -> bool:
    """Whether the `rows` are a data frame of any library."""
    if isinstance(rows, pd.DataFrame | Mapping | Sequence | np.ndarray) or sparse.issparse(rows):
        return isinstance(rows, pd.DataFrame)
    import narwhals  # Only here, so that an application that uses pandas does without it.

    return isinstance(narwhals.from_native(rows, pass_through=True), narwhals.DataFrame)


def to_pandas(rows: Rows) -> pd.DataFrame:
    """Convert any input of `as_table` except a sparse matrix, without rounding long integers."""
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, pd.Series):
        return rows.to_frame().T
    if isinstance(rows, Mapping) and all(np.ndim(cell) == 0 for cell in rows.values()):
        rows = [rows]
    are_records = isinstance(rows, Sequence) and len(rows) and isinstance(rows[0], Mapping)
    if isinstance(rows, Mapping) or are_records:
        return _unrounded(pd.DataFrame(rows), lambda: pd.DataFrame(rows, dtype=object))
    if is_frame(rows):
        import narwhals

        frame = narwhals.from_native(rows)
        named = _unrounded(
            frame.to_pandas(), lambda: frame.to_arrow().to_pandas(integer_object_nulls=True)
        )
        # Polars makes these names up for a frame that is built from an array.
        is_unnamed = all(name == f"column_{i}" for i, name in enumerate(frame.columns))
        return named.set_axis(range(named.shape[1]), axis=1) if is_unnamed else named
    array = np.asarray(rows, dtype=object if isinstance(rows, Sequence) else None)
    require(
        array.ndim == 2,
        f"Expected a table of rows and columns, but got {type(rows).__name__} with the shape "
        f"{array.shape}. Pass a data frame, a two-dimensional array or a list of equal rows.",
    )
    return _unrounded(pd.DataFrame(array).infer_objects(), lambda: pd.DataFrame(array))


def require_width(width: int) -> None:
    """Refuse more than `MAX_COLUMNS` columns."""
    require(width <= MAX_COLUMNS, f"There are {width:,} columns, and {MAX_COLUMNS:,} is the limit.")


def require_length(n_rows: int) -> None:
    """Refuse more than `MAX_ROWS` rows."""
    require(n_rows <= MAX_ROWS, f"There are {n_rows:,} rows, and {MAX_ROWS:,} is the limit.")


def require_size(n_bytes: int) -> None:
    """Refuse a file that unpacks to more than `MAX_BYTES`."""
    require(
        n_bytes <= MAX_BYTES,
        f"the content is past the limit of {MAX_BYTES / 2**30:g} GiB. Save it as Parquet.",
    )


def _as_words(column: pd.Series, keep: Collection[str]) -> Words:
    words = Words.of(column.array, keep)
    if is_float_dtype(getattr(column.dtype, "categories", column)):
        return Words([word.removesuffix(".0") for word in words.distinct], words.codes)
    return words


# Successive tables mostly have the same columns, and may have 100,000 of them and a single row.
@lru_cache(maxsize=2)
def _positions(names: tuple[str, ...]) -> Mapping[str, int]:
    return {name: position for position, name in enumerate(names)}


@lru_cache(maxsize=2)
def _position_names(width: int) -> tuple[str, ...]:
    require_width(width)
    return tuple(str(position) for position in range(1, width + 1))


def _unrounded(frame: pd.DataFrame, as_objects: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """Restore the long integers that pandas turned into floats because of a missing value."""
    floats = np.flatnonzero(frame.dtypes == np.float64)
    if len(long := floats[(abs(frame.iloc[:, floats].to_numpy()) >= EXACT_BELOW).any(0)]):
        frame, exact = frame.copy(), as_objects()
        for position in long:
            frame.isetitem(position, exact.iloc[:, position])
    return frame


def _column_arrays(frame: pd.DataFrame) -> list[Any]:
    """Each column's cells. A Series for each of many columns would cost more than a few rows do."""
    dtypes = frame.dtypes.tolist() if frame.shape[1] > _MANY_COLUMNS else []
    for usual, count in Counter(d for d in dtypes if isinstance(d, np.dtype)).most_common(1):
        if count > _MANY_COLUMNS and usual.kind in "biuf":
            is_usual = np.array([dtype == usual for dtype in dtypes])
            block = iter(frame.iloc[:, is_usual].to_numpy().T)
            others = iter(_column_arrays(frame.iloc[:, ~is_usual]))
            return [next(block if taken else others) for taken in is_usual]
    arrays = (column.array for _, column in frame.items())
    return [np.asarray(a) if type(a) is pd.arrays.NumpyExtensionArray else a for a in arrays]


def _from_pandas(frame: pd.DataFrame) -> Table:
    names, labels = _position_names(frame.shape[1]), list(frame.columns)
    is_named = any(isinstance(label, str) for label in labels)  # pandas is slow to compare text.
    if has_header := is_named or not frame.columns.equals(pd.RangeIndex(len(labels))):
        names = tuple(str(label).strip() for label in labels)
        repeated = [name for name, count in Counter(names).items() if count > 1]
        require(not repeated, f"More than one column is called {listing(repeated)}. Rename them.")

    numbers, words, given = np.empty(frame.shape, order="F"), {}, {}
    for position, (name, cells) in enumerate(zip(names, _column_arrays(frame), strict=True)):
        if cells.dtype == np.float64:
            numbers[:, position] = cells
            continue
        is_numpy = isinstance(cells, np.ndarray)
        if cells.dtype.kind == "m":  # Durations count in seconds.
            numbers[:, position] = pd.Series(cells).dt.total_seconds().astype(float)
            given[name] = cells
            continue
        if is_numeric_dtype(cells.dtype) and not is_complex_dtype(cells.dtype):
            numbers[:, position] = cells if is_numpy else cells.to_numpy(float, na_value=np.nan)
            given[name] = cells
            continue
        given[name] = pd.arrays.NumpyExtensionArray(cells) if is_numpy else cells
        try:
            column = Words.of(given[name])
        except UnicodeDecodeError:
            raise InputError(f"Column {name!r} holds binary values. Drop it.") from None
        values = [as_number(word) for word in column.distinct]
        numbers[:, position] = np.array([*values, np.nan])[column.codes]
        others = compress(column.distinct, map(math.isnan, values))
        if not all(is_missing(word, among_numbers=True) for word in others):
            words[name] = column
    marks = frame.attrs.get(MARKS)
    arrays = frozenset() if has_header or marks is not None else _MAIN
    return Table(names, numbers, words, has_header, given=given, arrays=arrays, marks=marks)
