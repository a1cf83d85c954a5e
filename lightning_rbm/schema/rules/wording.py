"""How a rule names a column or a value, and how a user's rule is read."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lightning_rbm.errors import require
from lightning_rbm.io.table import as_table
from lightning_rbm.io.values import as_number
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.vocabulary import truth


@dataclass(frozen=True)
class Wording:
    """Converts between a rule's text and feature positions. A column is its first feature."""

    schema: Schema

    @cached_property
    def positions(self) -> dict[str, int]:
        """The position of each column's first feature. That of a date is its days."""
        pairs = zip(self.schema.feature_columns, self.schema.encoded_features, strict=True)
        found: dict[str, int] = {}
        for position, (column, feature) in enumerate(pairs):
            if column not in found or feature == f"{column}:days":
                found[column] = position
        return found

    def name(self, position: int) -> str:
        """The name of the column at a `position`, in quotes unless it is one word."""
        name = self.schema.feature_columns[position]
        return name if name.isidentifier() else f'"{name}"'

    def value(self, position: int, feature: float) -> str:
        """Format a feature's value as the cell that it stands for."""
        kind = self.schema.types.get(self.schema.feature_columns[position])
        cell = feature if kind is None else np.asarray(kind.decode(np.array([[feature]])))[0]
        word = cell if isinstance(cell, str) else f"{cell:.15g}"
        return f'"{word}"' if " or " in word else word

    def pattern(self, text: str) -> str:
        """A regular expression for the column names in a text. A numeric name needs quotes."""
        names = [name for name in self.positions if name.casefold() in text.casefold()]
        forms = [f'"{name}"' for name in names] + [n for n in names if np.isnan(as_number(n))]
        return "|".join([*map(re.escape, sorted(forms, key=len, reverse=True)), "(?!)"])

    def match(self, form: str, text: str) -> tuple[str, ...] | None:
        """Match a regular expression in which NAME stands for any column, and return its groups."""
        found = re.fullmatch(form.replace("NAME", f"({self.pattern(text)})"), text, re.IGNORECASE)
        return found.groups() if found else None

    def position(self, word: str) -> int:
        """The position of the column that `pattern` found as this `word`."""
        names = [word, word.removeprefix('"').removesuffix('"')]
        similar = [n for n in self.positions if n.casefold() in map(str.casefold, names)]
        return self.positions[next((name for name in names if name in similar), similar[0])]

    def feature(self, position: int, word: str) -> float:
        """Parse a value in a rule into its column's feature."""
        name, word = self.schema.feature_columns[position], word.strip().strip('"')
        feature = as_number(word) if truth(word) is None else float(bool(truth(word)))
        if (kind := self.schema.types.get(name)) is not None:
            require(kind.knows(word), f"`rules`: the model has not learnt {word!r} in {name!r}.")
            column = Column(as_table(pd.DataFrame({name: [word]})), name)
            feature = np.asarray(kind.encode(column))[0, 0]
        require(not np.isnan(feature), f"`rules`: {word!r} is no value of {name!r}.")
        return float(feature)
