"""`Ordered`, the column type of answers in words that have an order."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from lightning_rbm.errors import listing, require, warn
from lightning_rbm.io.values import category_key, is_no_answer
from lightning_rbm.schema.column import Column
from lightning_rbm.schema.column_types import ColumnType
from lightning_rbm.schema.vocabulary import Vocabulary, usual_spellings

# Scales in which every step has a word of its own.
_LADDERS = (
    "never, almost never, very rarely, rarely, seldom, occasionally, sometimes, "
    "about half the time, often, frequently, very often, usually, most of the time, almost always, "
    "always",
    "terrible, very poor, very bad, poor, bad, fair, average, good, very good, excellent",
    "none at all, not at all, very little, a little, slightly, somewhat, a moderate amount, "
    "moderately, quite a bit, very, a lot, a great deal, very much, extremely",
    "definitely not, probably not, might or might not, maybe, possibly, probably, probably yes, "
    "definitely, definitely yes",
)
# Other scales put one of these before a single word, such as agree or satisfied.
_DEGREES = {
    **{"not at all": -5, "not": -3, "not very": -1, "not too": -1, "not so": -1, "slightly": 1},
    **{"a little": 1, "much": 4},
    **dict.fromkeys(("somewhat", "moderately", "fairly", "rather", "tend to"), 2),
    **{"": 3, "quite": 3, "mostly": 3, "very": 4, "strongly": 4},
    **dict.fromkeys(("extremely", "completely", "totally"), 5),
}
_OPPOSITES = {"difficult": "easy", "hard": "easy", "oppose": "support", "low": "high"}
_OPPOSITES |= {"worse": "better", "negative": "positive", "bad": "good", "poor": "good"}
_DEGREE = "|".join(filter(None, _DEGREES))
_GRADED = re.compile(rf"(?:({_DEGREE}) )?(dis|un)?([a-z]+)(?: ({_DEGREE}))?")
_MIDDLE = re.compile(r"(neutral|undecided|neither)\b.*|medium|moderate|average|(about )?the same")
# An export may number the answers, as in "1. Agree" or "Agree (1)".
_NUMBERING = re.compile(r"^\d+ ?[-.:=)] ?| ?\(\d+\)$")
_LEAST_STEPS, _MAX_ANSWERS = 3, 20


class Ordered(ColumnType):
    """Answers in words that have an order. They count as 1, 2, 3 and so on.

    Attributes:
        categories: The answers, from the lowest up. If the user gave none, `fit` finds them.
    """

    categories: Sequence[str] = ()
    expects_new = False

    @classmethod
    def detect(cls, column: Column) -> bool:
        return column.has_words and _scale_of(column) is not None

    def fit(self, column: Column) -> None:
        self.categories = self.categories or _scale_of(column) or []
        words = column.table.as_words(column.name).distinct
        off_scale = [word for word in words if self.position(word) is None]
        unknown = [word for word in off_scale if not is_no_answer(word)]
        require(
            not unknown,
            f"`ordered`: column {self.name!r} also has {listing(unknown)}. Put every answer in its "
            "place in the list, in quotes if it has a colon, or name it in `missing_values`.",
        )
        warn_of_off_scale(self.name, off_scale)

    def encode(self, column: Column) -> np.ndarray:
        words = column.table.as_words(column.name)
        positions = {word: self.position(word) for word in words.distinct}
        warn_of_off_scale(self.name, [word for word in positions if not self.knows(word)])
        return np.array([*positions.values(), None], float)[words.codes, None]

    def decode(self, features: np.ndarray) -> np.ndarray:
        positions = np.nan_to_num(features[:, 0].round().clip(1, len(self.categories)))
        return np.array([None, *self.categories], object)[positions.astype(int)]

    def knows(self, word: str) -> bool:
        return self.position(word) is not None or is_no_answer(word)

    @property
    def feature_names(self) -> list[str]:
        return [self.name]

    def position(self, word: str) -> int | None:
        """Return the number that a `word` counts as, or None if it is not on the scale."""
        position = self._vocabulary.position(word)
        return None if position is None else position + 1

    def show(self, number: float, resolution: float = 0) -> str:
        """Return the answer that is nearest to a `number`, whatever the `resolution`."""
        return self.decode(np.array([[number]]))[0]

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.categories)


def warn_of_off_scale(name: str, answers: list[str]) -> None:
    """Warn that these `answers` in the column `name`, if there are any, count as missing."""
    if answers:
        message = f"Column {name!r} has answers off its scale. They count as missing."
        warn(message, listing(answers), name)


def _scale_of(column: Column) -> list[str] | None:
    """A `column`'s answers in order, if its dtype or their words give one."""
    dtype = column.table.as_given(column.name).dtype
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return [str(word).strip() for word in dtype.categories]
    if column.n_categories > _MAX_ANSWERS:
        return None
    return in_order(list(set(usual_spellings(column.table.as_text(column.name)).values())))


def in_order(words: Sequence[str]) -> list[str] | None:
    """Sort answers from the lowest up, without non-answers. None if they fit no known scale."""
    answers = [word for word in words if not is_no_answer(word)]
    keys = [_NUMBERING.sub("", category_key(word)).replace("_", " ") for word in answers]
    if len(keys) < _LEAST_STEPS or not (steps := _on_a_ladder(keys) or _by_degree(keys)):
        return None
    is_clear = len(set(steps)) == len(steps)
    return [word for _, word in sorted(zip(steps, answers, strict=True))] if is_clear else None


def _on_a_ladder(keys: list[str]) -> list[int] | None:
    ladders = (ladder.split(", ") for ladder in _LADDERS)
    return next(([*map(own.index, keys)] for own in ladders if {*keys} <= {*own}), None)


def _by_degree(keys: list[str]) -> list[int] | None:
    steps, stems = [], set()
    for key in keys:
        if _MIDDLE.fullmatch(key):
            steps.append(0)
        elif graded := _GRADED.fullmatch(key):
            before, negation, stem, after = graded.groups("")
            steps.append(_DEGREES[before or after] * (-1 if negation or stem in _OPPOSITES else 1))
            stems.add(_OPPOSITES.get(stem, stem))
        else:
            return None
    return steps if len(stems) == 1 else None
