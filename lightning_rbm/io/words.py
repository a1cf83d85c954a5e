"""`Words`: a column of text as its distinct words, and which of them each row has."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from lightning_rbm.io.values import is_missing


@dataclass(frozen=True, eq=False)
class Words:
    """A lightweight categorical, since building a pandas one is slow for a short column.

    Attributes:
        distinct: The words, each once.
        codes: The position of each row's word, or -1 if it has none.
    """

    distinct: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, cells: ExtensionArray, keep: Collection[str] = ()) -> Self:
        """Read cells as trimmed text. Missing-value markers get -1, unless they are in `keep`."""
        if isinstance(cells.dtype, pd.ArrowDtype) and cells.dtype.type in (list, dict):
            # Arrow cannot find the distinct values of a nested column.
            cells = pd.arrays.NumpyExtensionArray(np.fromiter(cells, object))
        if cells.dtype.name == "object":  # As objects, 1, 1.0 and True would count as one value.
            cells = cells.astype("string")
        codes, values = cells.factorize()
        if not isinstance(values.dtype, pd.StringDtype):
            values = pd.Series(values).astype("string").array
        words = [w.strip() if isinstance(w, str) else "" for w in np.asarray(values, object)]
        kept = sorted(word for word in set(words) if word in keep or not is_missing(word))
        positions = {word: position for position, word in enumerate(kept)}
        recoded = [*(positions.get(word, -1) for word in words), -1]
        return cls(kept, np.array(recoded, np.min_scalar_type(-1 - len(kept)))[codes])

    @cached_property
    def categorical(self) -> pd.Categorical:
        """The same column for pandas."""
        categories = pd.Index(self.distinct, dtype="string")
        return pd.Categorical.from_codes(self.codes, categories, validate=False)

    def take(self, rows: np.ndarray) -> "Words":
        """Return the rows at the positions `rows`, without the words that none of them has."""
        codes, is_used = self.codes[rows], np.full(len(self.distinct), False)
        is_used[codes[codes >= 0]] = True
        recoded = np.append(is_used.cumsum() - 1, -1).astype(codes.dtype)
        return Words(list(compress(self.distinct, is_used)), recoded[codes])
