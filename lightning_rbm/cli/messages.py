"""Errors, warnings and notices as the terminal shows them: arguments become flags."""

import ast
import inspect
import json
import logging
import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

from lightning_rbm.cli.commands import TABLE_COMMANDS, TRAINING_COMMANDS, parser_of
from lightning_rbm.errors import DataWarning, notices, rename_arguments
from lightning_rbm.tracking.location import without_passwords

_COMMAND_IN_TEXT = re.compile(r"(?<= )lightning (fit|predict|compare|recipes|ui)\b")
_PLAIN_TYPES = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
    "dict": "a mapping, written '{name: value, other: value}'",
    "list": "a list, written '[a, b]'",
    "collections.abc.Sequence": "a list, written '[64, 16]'",
}


def command_line(*args: str) -> str:
    """A command for the user to copy."""
    # Installing lightning-sdk, as Lightning's litlogger does, replaces the script `lightning`.
    return shlex.join(["lightning-rbm" if find_spec("lightning_sdk") else "lightning", *args])


def for_terminal(message: str, command: str) -> str:
    """The message with this command's flags in place of arguments, and no passwords."""

    def as_flag(name: str, value: str | None) -> str | None:
        if command in TABLE_COMMANDS and name in ("path", "data.path"):
            return "PATH"
        if command in TRAINING_COMMANDS and name.startswith(("data.", "model.", "trainer.")):
            option: str | None = name
        else:
            option = next((o for o in _options(command) if name in (o, o.split(".")[-1])), None)
        return option and (f"--{option}" if value is None else f"--{option} {_as_typed(value)}")

    message = _COMMAND_IN_TEXT.sub(lambda found: command_line(found[1]), message)
    if missing := re.search(r"its module '([\w.]+)' is not imported", message):
        message += f" Add: --import {missing[1]}"
    return without_passwords(rename_arguments(message, as_flag))


def shorten_parser_error(message: str) -> str:
    """Cut jsonargparse's report of a wrong option down to one line."""
    option = ".".join(re.findall(r'Parser key "([^"]+)"', message))
    if "RBMModule" in message and "abstract" in message:
        return "Model options come before the config that names the model. Put that config first."
    if option.startswith("data") and "Unable to load config" in message:
        return "--data takes a YAML file of options. Name your table in --data.path."
    if stray := re.match(r"unrecognized arguments: (\S+)", message, re.IGNORECASE):
        return f"There is no option {stray[1]}. Most start with --model. or --data.; see --help."
    if unknown := re.search(r"(?:Option|accept option) '([^']+)'", message):
        problem = f"There is no option --{'.'.join(filter(None, [option, unknown[1]]))}."
        if model := re.search(r"class_path '([^']+)'", message):
            return f"{problem} To list this model's: lightning fit --model.help {model[1]}"
        return problem
    expected = dict.fromkeys(
        literals or _PLAIN_TYPES[kind]
        for kind, literals in re.findall(
            rf"Expected a (?:<class '({'|'.join(_PLAIN_TYPES)})'>|typing.Literal\[([^]]+)\])",
            message,
        )
    )
    given = re.search(
        r"(?:Got|Given) value: (?:NestedArg\(key='\w+', val=')?(.*?)(?:'\))?$", message, re.M
    )
    if option and expected and given:
        return f"--{option} cannot be {given[1]!r}. It takes {', or '.join(expected)}."
    noise = ("Does not validate", "Subtypes:", "Errors:", "Given value type", "'NoneType'")
    lines = [line.strip().removeprefix("- ") for line in message.splitlines()]
    return " ".join(line for line in lines if line and not any(part in line for part in noise))


@contextmanager
def printing_messages(command: str) -> Iterator[None]:
    """Print notices and warnings as single lines on standard error."""
    shown = set()

    def show(kind: str, text: str, subject: object) -> None:
        # A table read in chunks repeats a message, each time with another example.
        if subject not in shown:
            shown.add(subject)
            print(f"{kind}: {for_terminal(text, command)}", file=sys.stderr)

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        subject = message.args[0] if isinstance(message, DataWarning) else str(message)
        show("Warning", str(message), subject)

    class ShowNotices(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            show("Note", record.getMessage(), (record.msg, tuple(record.args or ())[:1]))

    handler, level = ShowNotices(), notices.level
    notices.addHandler(handler)
    notices.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            yield
    finally:
        notices.removeHandler(handler)
        notices.setLevel(level)


def _options(command: str) -> list[str]:
    """The command's options. If two share a short name, messages use the first."""
    if command not in TRAINING_COMMANDS:
        return _parser_options(command)
    # Imported here, so that the other commands run without Lightning.
    from lightning import Trainer

    from lightning_rbm.data.module import RBMDataModule
    from lightning_rbm.training.module import RBMModule

    models = [RBMModule]
    for model in models:
        models += model.__subclasses__()
    return [
        *(f"model.{name}" for model in models for name in inspect.signature(model).parameters),
        *(f"data.{name}" for name in inspect.signature(RBMDataModule).parameters),
        *(f"trainer.{name}" for name in inspect.signature(Trainer).parameters),
        *("registry.name", "registry.alias", "run.experiment", "ckpt_path", "output"),
    ]


@cache
def _parser_options(command: str) -> list[str]:
    return [*re.findall(r"--([\w.]+)", parser_of(command).format_usage()), "ckpt_path"]


def _as_typed(value: str) -> str:
    """A Python literal as it is typed in a shell."""
    try:
        parsed = ast.literal_eval(value)
        return shlex.quote(parsed if isinstance(parsed, str) else json.dumps(parsed))
    except (ValueError, SyntaxError, TypeError):  # A placeholder, such as N.
        return value
