"""Errors, warnings and notices, and the checks that raise them.

A message names an argument in backticks, as in `learning_rate` or `header=False`. The command line
shows its flag instead, and an estimator its own name for the argument.
"""

import difflib
import logging
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real

# Notices are INFO log records. The command line shows them, and a program can turn them on.
notices = logging.getLogger("lightning_rbm")

# The exit status after SIGTERM.
TERMINATED = 143

# Inside `merged_warnings`: each column's message and example, grouped by cause.
_causes: ContextVar[dict[str, dict[str, tuple[str, str]]]] = ContextVar("causes")

# Matches quoted text too, so that backticks in a user's column name or cell are skipped.
_QUOTED_OR_ARGUMENT = re.compile(
    r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")(?!\w)"""
    r"|`(?P<name>[A-Za-z_][\w.]*)(?:=(?P<value>[^`\n]+))?`"
)


class InputError(ValueError):
    """A file, column or option cannot be used. The message names it."""


class TrainingError(RuntimeError):
    """A fit gave no usable model. The message says what to change."""


class CollapseWarning(UserWarning):
    """A fit ended, but its embeddings or clusters hardly tell the rows apart."""


class NoStructureWarning(UserWarning):
    """A fit gave clusters, but they only slice up a single group."""


class InstabilityWarning(UserWarning):
    """A fit gave clusters, but another sample of rows would give different ones."""


class BaselineWarning(UserWarning):
    """A fit ended, but on held-out rows the model is not clearly better than a constant answer."""


class DataWarning(UserWarning):
    """Some data is left out, or read in a way that changes the answer. The message names it."""

    def __str__(self) -> str:
        return " ".join(map(str, self.args))


def warn(message: str, example: str = "", column: str | None = None) -> None:
    """Issue a `DataWarning`. Use this, and not a notice, for anything that changes a result.

    The command line shows each message once, even if every chunk of a file has a new example.
    Inside `merged_warnings`, messages that differ only in their column are combined.
    """
    if column is not None and (causes := _causes.get(None)) is not None:
        causes.setdefault(message.replace(repr(column), ""), {})[column] = message, example
        return
    parts = [message, f"For example: {example}."] if example else [message]
    warnings.warn(DataWarning(*parts), stacklevel=2)


@contextmanager
def merged_warnings() -> Iterator[None]:
    """Collect the warnings about columns, and issue one for each cause when the block ends."""
    if _causes.get(None) is not None:  # An outer block gives them.
        yield
        return
    causes: dict[str, dict[str, tuple[str, str]]] = {}
    token = _causes.set(causes)
    try:
        yield
    finally:
        _causes.reset(token)
    for by_column in causes.values():
        first, *others = by_column
        message, example = by_column[first]
        warn(f"{message} The same goes for {listing(others)}." if others else message, example)


def require(condition: bool, message: str) -> None:
    """Raise an `InputError` with this message unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_choice(subject: str, value: object, choices: Sequence[str]) -> None:
    """Refuse a value that is not among the choices. `subject` starts the message."""
    if value not in choices:
        raise InputError(f"{subject} cannot be {value!r}. {suggestion(str(value), choices)}")


def number(argument: str, value: float, least: float = 0) -> float:
    """Check a finite number, and return it as a plain float, which JSON can store."""
    require(
        isinstance(value, Real) and least <= value < math.inf,
        f"`{argument}` must be {least} or more, not {value!r}.",
    )
    return float(value)


def whole_number(argument: str, value: int, least: int = 1) -> int:
    """Check a whole number, and return it as a plain int."""
    is_whole = number(argument, value, least).is_integer()
    require(is_whole, f"`{argument}` must be whole, not {value!r}.")
    return int(value)


def listing(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, quoted, and how many more there are."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def suggestion(name: str, choices: Sequence[str]) -> str:
    """A sentence that suggests the closest valid name, or else lists the choices."""
    if close := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"The choices are {listing(choices, limit=8)}."


def rename_arguments(
    message: str, names: Mapping[str, str] | Callable[[str, str | None], str | None]
) -> str:
    """Rewrite the arguments that a message names in backticks. Quoted text is left alone.

    Args:
        message: Text with arguments such as `seed`, `data.seed` or `header=False`.
        names: Either a mapping from a name, exactly as written, to its new name, which keeps the
            backticks and the value. Or a function of the name and the value's text (None without
            one) that returns the whole replacement, or None to change nothing.
    """

    def renamed(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"]
        if name is None:
            return found[0]
        if callable(names):
            return names(name, value) or found[0]
        return found[0].replace(name, names.get(name, name), 1)

    return _QUOTED_OR_ARGUMENT.sub(renamed, message)
