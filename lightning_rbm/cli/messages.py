"""Errors, warnings and notices as the terminal shows them: arguments become flags."""

import ast
import inspect
import json
import logging
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from lightning_rbm.errors import notices, rename_arguments
from lightning_rbm.tracking.location import without_passwords

TRAINING_COMMANDS = ("fit", "validate", "test", "predict")
# The arguments of the DataModule that say how a file is read. `encode` takes them too.
FILE_FORMAT = ("separator", "encoding", "header", "skip_lines", "decimal", "sheet")

_REGISTRY = ["registry.name", "registry.alias"]
_OTHER_COMMANDS = {
    "encode": ["output", *(f"data.{name}" for name in ("id", "views", *FILE_FORMAT))],
    "export": ["output"],
    "register": _REGISTRY,
    "compare": ["folder", "seeds", "score", "output", "experiment", "fresh"],
}


def for_terminal(message: str, command: str) -> str:
    """The message with this command's flags in place of arguments, and no passwords."""

    def as_flag(name: str, value: str | None) -> str | None:
        if command == "encode" and name in ("path", "data.path"):
            return "PATH"
        if command in TRAINING_COMMANDS and name.startswith(("data.", "model.", "trainer.")):
            option: str | None = name
        else:
            option = next((o for o in _options(command) if name in (o, o.split(".")[-1])), None)
        return option and (f"--{option}" if value is None else f"--{option} {_as_typed(value)}")

    return without_passwords(rename_arguments(message, as_flag))


@contextmanager
def printing_messages(command: str) -> Iterator[None]:
    """Print notices and warnings as single lines on standard error."""
    handler, level = _NoticePrinter(command), notices.level
    notices.addHandler(handler)
    notices.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"Warning: {for_terminal(str(message), command)}", file=sys.stderr
            )
            yield
    finally:
        notices.removeHandler(handler)
        notices.setLevel(level)


class _NoticePrinter(logging.Handler):
    """Prints a notice once for each subject: a table read in chunks would repeat it."""

    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command
        self._seen: set[object] = set()

    def emit(self, record: logging.LogRecord) -> None:
        subject = record.msg, tuple(record.args or ())[:1]
        if subject not in self._seen:
            self._seen.add(subject)
            print(f"Note: {for_terminal(record.getMessage(), self._command)}", file=sys.stderr)


def _options(command: str) -> list[str]:
    """The command's options. A bare name that two of them share means the first."""
    if command not in TRAINING_COMMANDS:
        return _OTHER_COMMANDS.get(command, [])
    # Imported here, so that the other commands run without Lightning.
    from lightning_rbm.data.module import RBMDataModule
    from lightning_rbm.models.base import RBMModule

    models = [RBMModule]
    for model in models:
        models += model.__subclasses__()
    return [
        *(f"model.{name}" for model in models for name in inspect.signature(model).parameters),
        *(f"data.{name}" for name in inspect.signature(RBMDataModule).parameters),
        *_REGISTRY,
        *("run.experiment", "ckpt_path", "output"),
    ]


def _as_typed(value: str) -> str:
    """A Python literal as it is typed in a shell."""
    try:
        parsed = ast.literal_eval(value)
        return shlex.quote(parsed if isinstance(parsed, str) else json.dumps(parsed))
    except (ValueError, SyntaxError, TypeError):  # A placeholder, such as N.
        return value
