"""`Text`, the column type of free text: counts of hashed word and character n-grams."""

import re
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from lightning_rbm.errors import require
from lightning_rbm.io.matrices import random_rows
from lightning_rbm.io.values import normalize_text
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.column_types import ColumnType

# A model keeps up to this many word n-grams, and as many character n-grams.
MAX_TERMS = 1024
MAX_CHARACTERS = 10_000
_FITTED_ROWS = 20_000
_HASHES = 2**20
_WORD = re.compile(r"\w+")


class Text(ColumnType):
    """Words, pairs of words, and runs of 3 and 4 characters, which survive typing errors.

    Attributes:
        hashes: The hashes that are most frequent in the training rows. Each is a feature.
        features: For each hash, the n-gram that most often gave it. Characters are in brackets.
    """

    hashes: Sequence[int] = ()

    def fit(self, column: Column) -> None:
        cells = column.text.dropna()
        sample = cells.iloc[random_rows(len(cells), _FITTED_ROWS)]
        n_rows = column.common(sample.map(lambda cell: [*dict.fromkeys(_terms(cell))]).explode())
        words: dict[int, str] = {}
        characters: dict[int, str] = {}
        for term, count in sorted(n_rows.items(), key=lambda pair: (-pair[1], pair[0])):
            kept = characters if term.startswith("[") else words
            if count > 1 and len(kept) < MAX_TERMS:
                kept.setdefault(_hash(term), term)
        terms = words | characters
        require(bool(terms), f"Too few cells of column {self.name!r} share any text to learn from.")
        self.hashes, self.features = list(terms), list(terms.values())

    def encode(self, column: Column) -> Any:
        cells = column.table.as_text(column.name)
        found = [self._features_of(cell) for cell in cells.categories]
        ends = np.cumsum([0, *map(len, found)])
        indices = np.concatenate([np.empty(0, np.int32), *found])
        counts = sparse.csr_array(
            (np.ones(len(indices)), indices, ends), (len(found), len(self.hashes))
        )
        counts.sum_duplicates()
        missing = sparse.csr_array(np.full((1, len(self.hashes)), np.nan))
        return sparse.vstack([counts.log1p(), missing], format="csr")[cells.codes.astype(int)]

    def decode(self, features: np.ndarray) -> np.ndarray:
        return np.full(len(features), None)  # Counts do not make a sentence.

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {value: position for position, value in enumerate(self.hashes)}

    def _features_of(self, cell: str) -> np.ndarray:
        positions = map(self._positions.get, map(_hash, _terms(cell)))
        return np.array([p for p in positions if p is not None], np.int32)


def _terms(cell: str) -> Iterator[str]:
    words = _WORD.findall(normalize_text(cell[:MAX_CHARACTERS]))
    yield from words
    yield from map(" ".join, pairwise(words))
    for word in words:
        yield from _runs(word)


@lru_cache(2**14)
def _runs(word: str) -> list[str]:
    padded = f" {word} "
    # Chinese and Japanese have no spaces, and most of their words are two characters long.
    sizes = (3, 4) if word[0] < "\N{CJK RADICAL REPEAT}" else (2, 3)
    return [f"[{padded[i : i + n]}]" for n in sizes for i in range(len(padded) - n + 1)]


def _hash(term: str) -> int:
    """Python's own hash of text differs from one process to the next."""
    return zlib.crc32(term.encode()) % _HASHES
