"""The `lightning` command. Each subcommand is imported only when it is run, so help is quick."""

import argparse
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from lightning_rbm import __version__
from lightning_rbm.cli.messages import for_terminal, printing_messages
from lightning_rbm.cli.usage import short_help
from lightning_rbm.errors import TERMINATED, InputError, TrainingError

_COMMANDS = {
    "fit": ("training", "Train a model on a table, track the run, and register the encoder."),
    "validate": ("training", "Score a checkpoint on its validation rows, or on another table."),
    "test": ("training", "Score a checkpoint on its test rows, or on another table."),
    "predict": ("training", "Write a checkpoint's predictions and codes."),
    "encode": ("encode", "Write a registered model's predictions and codes."),
    "register": ("register", "Register an encoder that is saved in a folder."),
    "export": ("export", "Write a registered model as ONNX."),
    "compare": ("compare", "Run methods on data sets, and test which differ."),
    "ui": ("ui", "Open the MLflow UI on the store that fit writes to."),
    "recipes": ("recipes", "List the bundled recipes, or print one."),
}
_EXAMPLE = """\
example:
  lightning fit --config cluster --data.path sklearn:wine --registry.name wines
  lightning encode models:/wines/1 sklearn:wine --output codes.csv

A command's own options: lightning COMMAND --help"""
_NO_MEMORY = "can't allocate memory|not enough memory|out of memory"
_MEMORY_ADVICE = (
    "There is not enough memory. Lower --model.hidden_sizes or --data.batch_size, or save a large "
    "table as Parquet, which is read in pieces."
)


def main(args: Sequence[str] | None = None) -> None:
    args = list(sys.argv[1:] if args is None else args)
    command = _parser().parse_args(args[:1] or ["--help"]).command
    module, summary = _COMMANDS[command]
    if module == "training" and {"-h", "--help"} & set(args):
        print(short_help(command, summary), end="")
        sys.exit(0)
    try:
        with printing_messages(command), _importing_from_here(), _exiting_on_sigterm():
            import_module(f"{__name__}.{module}").run(command, args[1:])
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python's last flush must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (InputError, TrainingError, OSError) as error:
        print(f"Error: {for_terminal(str(error), command)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except (MemoryError, RuntimeError) as error:
        # torch has no class of its own for this on a CPU.
        if not isinstance(error, MemoryError) and not re.search(_NO_MEMORY, str(error)):
            raise
        print(f"Error: {_MEMORY_ADVICE}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    commands = "\n".join(f"  {name:10}{summary}" for name, (_, summary) in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="lightning",
        usage="lightning COMMAND [options]",
        description="Cluster and classify tables with restricted Boltzmann machines.\n\n"
        f"commands:\n{commands}",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=_COMMANDS, help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"lightning-rbm {__version__}")
    return parser


@contextmanager
def _importing_from_here() -> Iterator[None]:
    """A recipe may name a class in the working directory, as it could under `python -m`."""
    sys.path.append("")
    try:
        yield
    finally:
        sys.path.remove("")


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """So that runs are marked and partial files removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
