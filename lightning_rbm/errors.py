"""How the package speaks to its user: errors, warnings and notices."""

import difflib
import logging
import math
from collections.abc import Iterable, Sequence
from numbers import Real

# Notices are INFO records: the command line shows them, and a program may ask for them.
notices = logging.getLogger("lightning_rbm")

# The exit status after SIGTERM.
TERMINATED = 143


class InputError(ValueError):
    """A file, column or option cannot be used. The message names it."""


class TrainingError(RuntimeError):
    """A fit gave no usable model. The message says what to change."""


class CollapseWarning(UserWarning):
    """A fit ended, but its codes or clusters hardly tell the rows apart."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_choice(option: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{option} cannot be {value!r}. {suggestion(str(value), choices)}")


def number(option: str, value: float, least: float = 0) -> float:
    """As Python's own float: NumPy's cannot be stored in a checkpoint or in JSON."""
    require(
        isinstance(value, Real) and least <= value < math.inf,
        f"{option} must be {least} or more, not {value!r}.",
    )
    return float(value)


def whole_number(option: str, value: int, least: int = 1) -> int:
    require(number(option, value, least).is_integer(), f"{option} must be whole, not {value!r}.")
    return int(value)


def listing(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, quoted, and how many more there are."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def suggestion(name: str, choices: Sequence[str]) -> str:
    """A sentence that points from a wrong name to the likely one, or to the choices."""
    if close := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"The choices are {listing(choices, limit=8)}."
