"""The order of answers in words, such as "Strongly disagree" to "Strongly agree"."""

import re
from collections.abc import Sequence

from lightning_rbm.io.values import category_key

# Scales in which every step has a word of its own.
_LADDERS = (
    "never, almost never, very rarely, rarely, seldom, occasionally, sometimes, often, frequently, "
    "very often, usually, most of the time, almost always, always",
    "terrible, very poor, very bad, poor, bad, fair, average, good, very good, excellent",
    "not at all, very little, a little, slightly, somewhat, moderately, quite a bit, very, a lot, "
    "very much, extremely",
)
# Other scales put one of these before a single word, such as agree or satisfied.
_DEGREES = {
    **{"not at all": -5, "not": -3, "not very": -1, "not too": -1, "not so": -1, "slightly": 1},
    **dict.fromkeys(("somewhat", "moderately", "fairly", "rather", "tend to"), 2),
    **{"": 3, "quite": 3, "mostly": 3, "very": 4, "strongly": 4},
    **dict.fromkeys(("extremely", "completely", "totally"), 5),
}
_GRADED = re.compile(rf"(?:({'|'.join(filter(None, _DEGREES))}) )?(dis|un)?([a-z]+)")
_MIDDLE = re.compile(r"(neutral|undecided|neither)\b.*")
_NO_ANSWER = re.compile(
    r"(do ?n.?t know|do not know|no (answer|opinion|response)|not (sure|applicable)|unsure|refused"
    r"|prefer not to \w+|.*\(n/a\))"
)
_LEAST_STEPS = 3


def is_no_answer(word: str) -> bool:
    """Whether a word is a non-answer, such as "Don't know"."""
    return bool(_NO_ANSWER.fullmatch(category_key(word)))


def in_order(words: Sequence[str]) -> list[str] | None:
    """Sort answers from the lowest up, without non-answers. None if they fit no known scale."""
    answers = [word for word in words if not is_no_answer(word)]
    keys = list(map(category_key, answers))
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
            degree, negation, stem = graded.groups("")
            steps.append(_DEGREES[degree] * (-1 if negation else 1))
            stems.add(stem)
        else:
            return None
    return steps if len(stems) == 1 else None
