"""Which spellings are one category or class, in a fit and in the rows that come later."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import pandas as pd

from lightning_rbm.errors import warn
from lightning_rbm.io.formulas import unescaped
from lightning_rbm.io.notation import TypedAmount
from lightning_rbm.io.table import Table, spellings
from lightning_rbm.io.values import as_number, category_key, normalize_text

# Markers of a missing value that are also North America, sodium and a name.
DOUBTFUL_MARKERS = ("NA", "Na", "Nan")

# With the words that spreadsheets write for a boolean in other languages.
_YES = "1.0 yes y t on checked ja oui si sí sim wahr vrai verdadero vero waar x ✓ ✔"
_NO = "0.0 no n f off unchecked nein non não nee falsch faux falso onwaar"
_FLAGS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
# A genotype such as Aa or AaBB, or a unit such as mW. Its other spellings mean something else.
_CASED = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?i:([a-z])\1)+|[a-z][A-Z]")
_CODE = re.compile("[A-Z]{2,5}")


class Vocabulary:
    """Looks a word up among known ones: by exact spelling first, and then by meaning."""

    def __init__(self, words: Sequence[str]) -> None:
        self._exact = {word: position for position, word in enumerate(words)}
        self._by_identity = {_identity(word): position for word, position in self._exact.items()}
        keys = [category_key(word) for word in words]
        repeated = {key for key, count in Counter(keys).items() if count > 1}
        self._by_key = {key: i for i, key in enumerate(keys) if key not in repeated}
        # As numbers, 1.1 and 1.10 cannot be told apart.
        self.alike_as_numbers = [w for w, key in zip(words, keys, strict=True) if key in repeated]
        # Beside other categories, N is North and 1 is a count.
        flags = words if len(words) == 2 else [w for w in words if category_key(w) in ("yes", "no")]
        # A model may have learnt words with the apostrophe that a CSV file had put before them.
        self._exact = {unescaped(word): i for word, i in self._exact.items()} | self._exact
        self._by_truth = {truth(word): self._exact[word] for word in flags}
        if set(self._by_truth) != {True, False}:
            self._by_truth = {}

    def position(self, word: str) -> int | None:
        """Return the position of the known word that `word` stands for, if there is one."""
        if word in self._exact:
            return self._exact[word]
        if (identity := _identity(word)) in self._by_identity:
            return self._by_identity[identity]
        found = {self._by_key[key] for key in _keys(word) if key in self._by_key}
        return found.pop() if len(found) == 1 else self._by_truth.get(truth(word))


def truth(word: str) -> bool | None:
    """Return what a flag such as yes, N, TRUE or 0 says, or None for any other `word`."""
    return _FLAGS.get(category_key(word))


def usual_spellings(words: pd.Categorical) -> dict[str, str]:
    """Map each of the `words` to the most frequent spelling of the same value."""
    counts = words.value_counts().sort_values(ascending=False, kind="stable")
    found = list(counts[counts > 0].index)
    # A column of nothing but flags may spell them in several ways. T and F beside Y may be codes.
    are_flags = set(map(truth, found)) == {True, False} and {"yes", "no"} <= set(
        map(category_key, found)
    )
    meaning: Callable[[str], object] = truth if are_flags else _identity
    cased = {word.lower() for word in found if _CASED.fullmatch(word)}
    usual: dict[object, str] = {}
    return {w: w if w.lower() in cased else usual.setdefault(meaning(w), w) for w in found}


def markers_to_keep(cells: pd.Series, table: Table, column: str | None = None) -> list[str]:
    """Decide which of NA, Na and Nan are real values in a column, and return those.

    If `na_is_missing` is not set, this is a guess, and a warning reports it.
    """
    words = set(spellings(cells, DOUBTFUL_MARKERS).categories)
    found, others = sorted(words & {*DOUBTFUL_MARKERS}), words - {*DOUBTFUL_MARKERS}
    if not found or table.options.na_is_missing is not None:
        return [] if table.options.na_is_missing else found
    n_codes = sum(bool(_CODE.fullmatch(word)) and truth(word) is None for word in others)
    # A column that leaves missing values blank does not write them as NA too.
    fits_in = "NA" not in found or n_codes >= max(1, len(others) / 2) or cells.hasnans
    named = f"In {'the label' if column is None else f'column {column!r}'}, {found[0]} counts as"
    if fits_in and not _marks_missing_numbers(table, found):
        warn(f"{named} a value. If it means missing, give `na_is_missing=True`.", column=column)
        return found
    warn(f"{named} missing. If it is a value, give `na_is_missing=False`.", column=column)
    return []


def _identity(word: str) -> str:
    """1 and 1.0 are one value, but 1.1 and 1.10, or 01 and 1, may be two codes."""
    number, text = as_number(word), normalize_text(word)
    if math.isnan(number):
        return category_key(word)
    return str(int(number)) if text in ("true", "false") else re.sub(r"^\+|\.0+$", "", text)


def _keys(word: str) -> Iterable[str]:
    """A fit may have read 1,5 as the number 1.5."""
    if "," in word or math.isnan(as_number(word)):
        amount = TypedAmount.parse(word)
        if amount and not amount.unit:
            return [category_key(word), *(category_key(amount.value(mark)) for mark in ".,")]
    return [category_key(word)]


def _marks_missing_numbers(table: Table, markers: list[str]) -> bool:
    numeric = (name for name in table.given if name not in table.words)
    return any(table.as_text(name, markers).categories.isin(markers).any() for name in numeric)
