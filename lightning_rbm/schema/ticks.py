"""`Ticks`, the column type of questions whose cells list all the options that were ticked."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from lightning_rbm.errors import listing, require, warn
from lightning_rbm.io.ticks import SEPARATORS, options_of, tick_separator
from lightning_rbm.schema.categories import RARE_ROWS
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.column_types import ColumnType
from lightning_rbm.schema.vocabulary import Vocabulary, usual_spellings

MAX_OPTIONS = 1000


class Ticks(ColumnType):
    """Several options in one cell, each of which becomes a flag. An empty cell is missing.

    Attributes:
        features: The options.
        separator: What stands between them.
        expects_new: Whether rare options were frequent, so an unseen one is not an outlier.
    """

    features: Sequence[str] = ()
    separator = ";"
    expects_new = False

    @classmethod
    def detect(cls, column: Column) -> bool:
        return column.has_words and tick_separator(column.counts) is not None

    def fit(self, column: Column) -> None:
        cells = column.text.dropna()
        distinct = cells.value_counts()
        used = [mark for mark in SEPARATORS if any(mark in cell for cell in distinct.index)]
        require(
            bool(used),
            f"`multi_select`: no cell of column {self.name!r} has {listing(SEPARATORS)} between "
            "two options.",
        )
        mark = tick_separator(distinct) or used[0]
        self.separator = f"{mark} " if any(f"{mark} " in cell for cell in distinct.index) else mark
        options = {cell: options_of(cell, mark) for cell in distinct.index}
        ticked = cells.map(options.get).explode().dropna()
        counts = column.common(ticked.map(usual_spellings(pd.Categorical(ticked))))
        # An answer that only one person wrote is not an option.
        self.features = sorted(counts.index[counts >= min(2, counts.max())])
        require(
            len(self.features) <= MAX_OPTIONS,
            f"`multi_select`: column {self.name!r} has {len(self.features):,} options, and "
            f"{MAX_OPTIONS:,} is the limit. If it is free text, name it in `text`.",
        )
        self.expects_new = bool(column.unknown(self.knows).sum() > RARE_ROWS * len(cells))

    def encode(self, column: Column) -> np.ndarray:
        words, unknown = column.table.as_words(column.name), []
        flags = np.zeros((len(words.distinct) + 1, len(self.features)))
        flags[-1] = np.nan
        for own, cell in zip(flags, words.distinct, strict=False):
            for option in self._options_of(cell):
                if (position := self._vocabulary.position(option)) is None:
                    unknown.append(option)
                else:
                    own[position] = 1
        if unknown:
            warn(
                f"Column {self.name!r} has options that the model has not learnt. They are left "
                "out.",
                listing(dict.fromkeys(unknown)),
                self.name,
            )
        return flags[words.codes]

    def decode(self, features: np.ndarray) -> np.ndarray:
        options = np.array(self.features)
        cells = (self.separator.join(options[own]) or None for own in features >= 0.5)
        return np.fromiter(cells, object, len(features))

    def knows(self, word: str) -> bool:
        return None not in map(self._vocabulary.position, self._options_of(word))

    def _options_of(self, cell: str) -> list[str]:
        """A later file may have another separator, and an option may have a comma."""
        for separator in (self.separator, *SEPARATORS):
            options = options_of(cell, separator)
            if all(self._vocabulary.position(option) is not None for option in options):
                return options
        return options_of(cell, self.separator)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.features)
