"""The fitted schema: its views, and finding their columns in the rows that come later."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from lightning_rbm.errors import InputError, listing, merged_warnings, require, warn
from lightning_rbm.extensions import class_path
from lightning_rbm.io.formulas import unescaped
from lightning_rbm.io.matrices import Matrix
from lightning_rbm.io.missing import without_codes
from lightning_rbm.io.table import SEPARATOR, Table
from lightning_rbm.io.values import as_number
from lightning_rbm.schema.amounts import Amount
from lightning_rbm.schema.categories import Category
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.column_types import ColumnType
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.imputed import (
    as_in_file,
    dates_as_written,
    in_own_type,
    passed_through,
    with_gaps_filled,
)
from lightning_rbm.schema.ordered import Ordered
from lightning_rbm.schema.text import Text
from lightning_rbm.schema.ticks import Ticks
from lightning_rbm.schema.top_coded import TopCoded
from lightning_rbm.schema.view import STORED_NAMES, View

if TYPE_CHECKING:
    from lightning_rbm.io.reader import TableReader


@dataclass(frozen=True)
class Schema:
    """What a fit learnt about a table's columns.

    Attributes:
        views: The fitted views.
        inputs: The training table's columns without the label, in order. They name the columns of
            rows that come without a header.
        id_column: A column that `Encoder.encode` passes through.
        decimal_marks: The decimal mark of the training files, by their separator.
        left_out: For each of the `inputs` that the model does not read, the reason.
        missing_values: For some columns, the codes that stand for a missing value.
        identifiers: For each column that gets fresh ids in a sample, whether they are numbers.
        booleans: The columns that held true and false, which a sample should hold too.
    """

    views: tuple[View, ...]
    inputs: tuple[str, ...]
    id_column: str | None = None
    decimal_marks: Mapping[str, str] = field(default_factory=dict, compare=False)
    left_out: Mapping[str, str] = field(default_factory=dict, compare=False)
    missing_values: Mapping[str, list[str]] = field(default_factory=dict, hash=False)
    identifiers: Mapping[str, bool] = field(default_factory=dict, compare=False)
    booleans: list[str] = field(default_factory=list, compare=False)

    @cached_property
    def columns(self) -> list[str]:
        """The raw columns that the model reads, in the training table's order."""
        used = {name for view in self.views for name in view.columns}
        return [name for name in self.inputs if name in used]

    @cached_property
    def features(self) -> list[str]:
        """`columns`, with each column of a custom type replaced by the names of its features."""
        custom = {kind.name: kind.feature_names for view in self.views for kind in view.custom}
        return [feature for name in self.columns for feature in custom.get(name, [name])]

    @cached_property
    def feature_columns(self) -> list[str]:
        """The raw column of each feature, in the order in which `encode` gives the features."""
        return [name for view in self.views for name in view.feature_columns]

    @cached_property
    def encoded_features(self) -> list[str]:
        """The name of each feature, in the order in which `encode` gives them."""
        return [name for view in self.views for name in view.features]

    @property
    def has_checklist(self) -> bool:
        """Whether a view is all tick boxes, so that a row with no values is still valid."""
        return any(view.is_checklist for view in self.views)

    @cached_property
    def is_text(self) -> list[bool]:
        """For each visible unit of all views, whether it stands for a term of free text."""
        of_view = (any(isinstance(kind, Text) for kind in view.custom) for view in self.views)
        return np.repeat(list(of_view), [view.width for view in self.views]).tolist()

    @cached_property
    def is_modelled(self) -> list[bool]:
        """Whether each visible unit is sampled and scored. Text is not, unless all units are."""
        is_all_text = all(self.is_text)
        return [is_all_text or not is_text for is_text in self.is_text]

    @cached_property
    def is_positional(self) -> bool:
        """Whether the training table was one without names, so that its columns are 1..n."""
        return all(name == str(position) for position, name in enumerate(self.inputs, 1))

    @property
    def width(self) -> int:
        """The number of visible units in all views."""
        return sum(view.width for view in self.views)

    @property
    def custom_classes(self) -> list[str]:
        """The paths of the column types that are stored by class path, sorted."""
        types = {type(kind) for view in self.views for kind in view.custom}
        return sorted(map(class_path, types - STORED_NAMES.keys()))

    def with_label(self, label: View | None) -> Self:
        """Return the schema with a `label`, if there is one, as a last view of one column."""
        if label is None:
            return self
        return replace(self, views=(*self.views, label), inputs=(*self.inputs, label.name))

    def reading(self, reader: "TableReader") -> "TableReader":
        """Return a copy of a reader that parses files as the training files were parsed."""
        of_words = Category | Date | Ordered | Text | Ticks
        spelled = [name for name, kind in self.types.items() if isinstance(kind, of_words)]
        numbers = _with_bare_names(set(self.columns).difference(spelled))
        return replace(
            reader,
            options=replace(
                reader.options,
                fitted_marks=self.decimal_marks,
                fitted_numbers=numbers,
                fitted_quantities=self._quantities,
            ),
            id_column=self.id_column if reader.id_column is None else reader.id_column,
            verbatim=[*reader.verbatim, *_with_bare_names(spelled)],
        )

    @merged_warnings()
    def encode(self, table: Table, unseen: float = math.nan) -> dict[str, Matrix]:
        """Return each view's unscaled features of a `table`, with NaN for a missing value.

        An answer that the model has not learnt becomes `unseen`; see `View.encode`.
        """
        table, sources = self._locate(table)
        return {
            view.name: view.encode(table, sources, self._decimal, unseen)
            if view.columns[0] in sources
            else np.full((len(table), len(view.features)), np.nan)
            for view in self.views
        }

    def unknown_cells(self, table: Table) -> dict[str, np.ndarray]:
        """For each non-numeric column, mask the rows whose value the model has not learnt."""
        table, sources = self._locate(table)
        kinds = (kind for name, kind in self.types.items() if name in sources)
        return {k.name: Column(table, sources[k.name]).unknown(k.knows) for k in kinds}

    def decode(self, features: np.ndarray) -> pd.DataFrame:
        """Turn the views' unscaled `features`, side by side, into raw rows."""
        decoded = self._decoded(features)
        return pd.DataFrame({k: v for name in self.columns for k, v in decoded[name].items()})

    def fill(
        self, table: Table, features: np.ndarray, whole: Collection[str] | None, keep_booleans: bool
    ) -> pd.DataFrame:
        """Return a table with its missing values filled, in each column's type and notation.

        Args:
            features: The rows' unscaled features, after imputation.
            whole: The features that are whole numbers. With None, numbers are written as the models
                of earlier releases wrote them: as floats, and without their unit.
            keep_booleans: Whether True and False stay booleans even when `whole` is None.
        """
        table, sources = self._locate(table)
        decoded, name_of = self._decoded(features), {found: n for n, found in sources.items()}
        columns: dict[str, Any] = {}
        separator = "" if table.written is None else table.written.attrs[SEPARATOR]
        file_mark = {**self.decimal_marks, **(table.marks or {})}.get(separator, ".")
        for found in table.names:
            name = name_of.get(found, found)
            own = decoded.pop(name) if found in name_of else {}
            kind, column = self.types.get(name), Column(table, found)
            mark = getattr(kind, "decimal", None) or self._decimal or "."
            if isinstance(kind, Date) and name in own and whole is not None:
                own[name] = dates_as_written(column, kind, own[name])
            if separator:
                cells = own.pop(name, np.full(len(table), None))
                cells = kind.as_numbers(cells) if isinstance(kind, TopCoded) else cells
                own = {name: as_in_file(column, cells, file_mark)} | own
            elif name not in own:  # The model does not read it, or its type gives only features.
                own = {name: passed_through(table, found, name == self.id_column)} | own
            elif whole is not None and (kind is None or type(kind) is Amount):
                own = {name: in_own_type(column, own[name], mark, name in whole)}
            elif kind is not None or found in table.words:
                own = {name: with_gaps_filled(column, own[name], mark)}
            elif keep_booleans and infer_dtype(table.given.get(found, ())) == "boolean":
                own = {name: with_gaps_filled(column, own[name] >= 0.5, ".")}
            columns |= own
        left_out = {k: v for name in self.columns for k, v in decoded.get(name, {}).items()}
        frame = pd.DataFrame(columns | left_out)
        frame.attrs = {SEPARATOR: separator} if separator else {}
        return frame

    def is_close_to(self, other: "Schema") -> bool:
        """Whether the `other` schema is equal but for rounding, which differs between machines."""
        notes = {own.name: getattr(self, own.name) for own in fields(self) if not own.compare}
        return _are_close(self.to_dict(), other.to_dict() | notes)

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as values that JSON can store."""
        stored = {own.name: getattr(self, own.name) for own in fields(self)}
        return stored | {"views": [view.to_dict() for view in self.views]}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a `stored` schema. The modules of its custom types must already be imported."""
        views = tuple(View.from_dict(view) for view in stored["views"])
        return cls(**{**stored, "views": views, "inputs": tuple(stored["inputs"])})

    def _decoded(self, features: np.ndarray) -> dict[str, dict[str, Any]]:
        ends = np.cumsum([len(view.features) for view in self.views])
        parts = zip(self.views, np.split(features, ends[:-1], 1), strict=True)
        return {name: values for view, part in parts for name, values in view.decode(part).items()}

    def _locate(self, table: Table) -> tuple[Table, Mapping[str, str]]:
        """Name the table's columns, blank its missing-value codes, and find the model's columns."""
        if not table.has_header or (table.may_be_positional and self._lacks_names_of(table)):
            table = self._with_header(table)
        elif "0" in table.positions and self._is_reordered_default(table):
            table = table.renamed([str(int(name) + 1) for name in table.names])
        sources, absent = self._as_trained if table.names == self.inputs else self._sources(table)
        left_out = self._views_left_out(table, sources)
        excused = {name for view in left_out for name in view.columns}
        if missing := [name for name in absent if name not in excused]:
            raise InputError(
                f"The rows lack the column{'s' * (len(missing) > 1)} {listing(missing)}, which "
                f"the model was trained on. They have {listing(table.names) or 'no columns'}."
            )
        if names := [view.name for view in left_out]:
            warn(f"The rows lack the view {listing(names)}, so only the other views are used.")
        codes = {sources[name]: own for name, own in self.missing_values.items() if name in sources}
        return without_codes(table, codes), sources

    def _sources(self, table: Table) -> tuple[Mapping[str, str], list[str]]:
        """The table's name for each of the `columns` that it has, and those that it lacks."""
        sources = {
            name: found
            for view in self.views
            for name in view.columns
            if (found := self._find(table, view.name, name))
        }
        return sources, [name for name in self.columns if name not in sources]

    @cached_property
    def _as_trained(self) -> tuple[Mapping[str, str], list[str]]:
        """The `_sources` under the training table's header, which most later rows have."""
        return self._sources(Table(self.inputs, np.empty((0, len(self.inputs)))))

    def _views_left_out(self, table: Table, sources: Mapping[str, str]) -> list[View]:
        """The views that a mapping omits. An unused key may be a typo, so it excuses no view."""
        if not table.may_lack_views:
            return []
        if any(map(set(sources.values()).isdisjoint, table.parts.values())):
            return []
        return [view for view in self.views if sources.keys().isdisjoint(view.columns)]

    def _is_reordered_default(self, table: Table) -> bool:
        """Whether the table is a frame with pandas' default columns, from 0, in another order."""
        return self.is_positional and set(table.names) == set(map(str, range(len(self.inputs))))

    def _with_header(self, table: Table) -> Table:
        for names in (self.inputs, self.columns):
            if len(names) == len(table.names):
                return table.renamed(names)
        # A file without a header that still has its label.
        with_label = len(table.names) == len(self.inputs) + 1
        require(
            with_label and set(self.inputs) <= set(table.names),
            f"The rows have {len(table.names):,} columns and no names, but the model was "
            f"trained on {len(self.inputs):,}: {listing(self.inputs)}.",
        )
        return table

    def _find(self, table: Table, view: str, name: str) -> str | None:
        """Views may come as one table or as several, however they came in training."""
        if found := table.find(name) or table.find(f"{view}/{name}") or table.find(unescaped(name)):
            return found
        bare = name.removeprefix(f"{view}/")
        return table.find(bare) if self._bare_names[bare] == 1 else None

    def _lacks_names_of(self, table: Table) -> bool:
        """Whether the training columns were known only by position, and the table's are not."""
        first = self.inputs[0]
        if first in table.positions or first.rpartition("/")[2] != "1":
            return False
        return all(name.rpartition("/")[2].isdecimal() for name in self.inputs)

    @cached_property
    def types(self) -> dict[str, ColumnType]:
        """The fitted type of each column that is not plain numbers."""
        return {kind.name: kind for view in self.views for kind in (*view.categories, *view.custom)}

    @property
    def _decimal(self) -> str | None:
        """The decimal mark of the training files, if they had one and the same."""
        marks = set(self.decimal_marks.values())
        return marks.pop() if len(marks) == 1 else None

    @property
    def _quantities(self) -> dict[str, bool]:
        """Whether each column of numbers or categories held only numbers in training."""
        found: dict[str, bool] = {}
        for name in self.columns:
            kind = self.types.get(name)
            if kind is None or isinstance(kind, Category | Ordered):
                words = () if kind is None else kind.categories
                are_numbers = not any(math.isnan(as_number(word)) for word in words)
                found |= dict.fromkeys(_with_bare_names([name]), are_numbers)
        return found

    @cached_property
    def _bare_names(self) -> Counter[str]:
        return Counter(name.removeprefix(f"{v.name}/") for v in self.views for name in v.columns)


def require_a_view(has_a_view: np.ndarray, table: Table | None = None, start: int = 0) -> None:
    """Refuse a row in which every value is missing. `start` is the chunk's first row."""
    if not has_a_view.all():
        row = start + int(has_a_view.argmin())
        name = f"{row + 1:,}" if table is None else table.row_name(row)
        raise InputError(
            f"Row {name} has no value in any column that the model reads. Fill in one of its "
            "cells, or remove it."
        )


def _with_bare_names(names: Collection[str]) -> list[str]:
    """Views may come as one table or as several, however they came in training."""
    return [*names, *(name.partition("/")[2] for name in names if "/" in name)]


def _are_close(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_are_close(one[k], other[k]) for k in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_are_close, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-6, abs_tol=1e-9)
    return one == other
