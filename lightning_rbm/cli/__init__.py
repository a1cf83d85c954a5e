"""The `lightning` command. A subcommand imports torch only once it runs, so that help is quick."""

import argparse
import atexit
import gc
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from io import TextIOWrapper
from types import ModuleType

from lightning_rbm import __version__
from lightning_rbm.cli import commands
from lightning_rbm.cli.commands import SUMMARIES, TABLE_COMMANDS, TRAINING_COMMANDS
from lightning_rbm.cli.messages import for_terminal, printing_messages
from lightning_rbm.errors import TERMINATED, InputError, TrainingError
from lightning_rbm.openmp import short_spins
from lightning_rbm.tracking.failures import is_full_disk, reason

# The module that runs each command. By default it has the command's name.
_MODULES = dict.fromkeys((*TABLE_COMMANDS, "sample"), "rows")
_MODULES |= dict.fromkeys(("report", "export", "name", "register"), "stored")
_MODULES |= dict.fromkeys(TRAINING_COMMANDS, "training")

_EXAMPLE = """\
example:
  lightning fit --config cluster --data.path sklearn:wine --registry.name wines
  lightning encode models:/wines/1 sklearn:wine --output codes.csv

For a command's options: lightning COMMAND --help"""

# LightningCLI's own help takes seconds and runs to pages, so it is behind --help_all.
_FIT_HELP = """\
usage: lightning fit --config RECIPE --data.path FILE [options]

{summary}

  --config RECIPE        cluster, classify, regress, density, another name from `lightning recipes`,
                         or a YAML file. A later config overrides an earlier one, and flags win.
  --data.path FILE       The table, or sklearn:NAME.
  --data.label COLUMN    The classes or numbers to learn. A clustering is only scored against them.
  --data.views MAPPING   The columns of each view: '{{size: 1..10, rest: ["* error", age]}}'
  --data.ignore COLUMNS  Columns to leave out.
  --data.group COLUMN    Rows with one value here, such as a patient's, are held out together.
  --data.time COLUMN     Test on the latest rows.
  --data.folds N         Score by cross-validation, and then fit all rows.
  --data.examples COLUMN A column that names the cluster of a few rows, for the clusters to follow.
  --data.describe COLUMNS
                         Columns that describe the clusters, but do not form them.
  --model.n_clusters N   The number of clusters, or a range such as '[3, 8]'. By default it is
                         chosen from the data.
  --model.align_to URI   Keep the cluster numbers and names of this earlier model.
  --registry.name NAME   Register the encoder as a new version under this name.
  --registry.alias NAME  Point this alias at the new version.
  --seed_everything N    The random seed (default: 0).
  --ckpt_path FILE       Resume a fit. `last` is the newest checkpoint in ./checkpoints.

  --print_config         Print every option's value, and stop.
  --model.help MODEL     List a model's options: MCAE, ExpPCRBM, RegressionRBM, DensityRBM and more.
  --help_all             List the other options for the data, the run and the Trainer.
"""
_CHECKPOINT_HELP = """\
usage: lightning {command} --ckpt_path FILE [options]

{summary}

  --ckpt_path FILE  The checkpoint that a fit printed. `last` is the newest in ./checkpoints.
  --data.path FILE  Another table. By default, the one that the fit read.
  --import MODULE   Import a module that defines the model's custom classes. Repeatable.
  --help_all        List the other options for the data and the Trainer.
"""
_OUTPUT_HELP = """\
  --output FILE     A .csv, .tsv, .jsonl, .xlsx, .parquet or .feather file (default: print).
"""

# On a CPU, torch raises a plain RuntimeError.
_OUT_OF_MEMORY = "can't allocate memory|not enough memory|out of memory"
_MEMORY_ADVICE = (
    "There is not enough memory. Lower --model.hidden_sizes or --data.batch_size, or save a large "
    "table as Parquet, which is read in chunks."
)


def main(args: Sequence[str] | None = None) -> None:
    """Run a command. Exits with status 2 for bad input, and 1 for any other failure.

    Args:
        args: The command and its options. By default, those of the process.
    """
    owns_process = args is None
    args = list(sys.argv[1:] if args is None else args)
    command = _parser().parse_args(args[:1] or ["--help"]).command
    try:
        with (
            short_spins(),
            _safe_stdout(),
            printing_messages(command),
            _working_directory_on_path(),
            _exiting_on_sigterm(),
        ):
            _run(command, args[1:], owns_process)
    except BrokenPipeError:  # A reader such as `head` has closed the pipe.
        sys.exit(141)
    except Exception as error:
        if (message := _explanation(error)) is None:
            raise
        print(f"Error: {for_terminal(message, command)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


def _explanation(error: Exception) -> str | None:
    """What to tell the user, or None for a bug, which needs its traceback."""
    if isinstance(error, InputError | TrainingError):
        return str(error)
    if is_full_disk(error):
        return reason(error)
    if isinstance(error, OSError):
        return str(error)
    is_torchs = isinstance(error, RuntimeError) and re.search(_OUT_OF_MEMORY, str(error))
    return _MEMORY_ADVICE if is_torchs or isinstance(error, MemoryError) else None


def _run(command: str, args: list[str], owns_process: bool) -> None:
    if command not in TRAINING_COMMANDS:
        options = commands.parser_of(command).parse_intermixed_args(args)
        module = _module_of(command, owns_process)
        commands.import_modules(getattr(options, "imports", []))
        getattr(module, command)(options)
    elif {"-h", "--help"} & set(args):
        text = _FIT_HELP if command == "fit" else _CHECKPOINT_HELP
        text += _OUTPUT_HELP if command == "predict" else ""
        print(text.format(command=command, summary=SUMMARIES[command]), end="")
        sys.exit(0)
    else:
        _module_of(command, owns_process).run(command, args)


def _module_of(command: str, owns_process: bool) -> ModuleType:
    """Import the module that runs a command, and keep the garbage collector off its libraries.

    The collector's passes would add half to their import time, and slow the exit down.
    """
    name = f"{__name__}.{_MODULES.get(command, command)}"
    if not owns_process:
        return import_module(name)
    gc.disable()
    module = import_module(name)
    gc.freeze()
    gc.enable()
    # The last to be registered runs first: the command's own garbage is finalised, and then the
    # libraries that it has imported since are frozen too.
    atexit.register(gc.freeze)
    atexit.register(gc.collect)
    return module


def _parser() -> argparse.ArgumentParser:
    listed = "\n".join(f"  {name:10}{summary}" for name, summary in SUMMARIES.items())
    parser = argparse.ArgumentParser(
        prog="lightning",
        usage="lightning COMMAND [options]",
        description="Cluster, predict and fill tables with restricted Boltzmann machines.\n\n"
        f"commands:\n{listed}",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=SUMMARIES, help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=f"lightning-rbm {__version__}")
    return parser


@contextmanager
def _safe_stdout() -> Iterator[None]:
    """Escape characters that the console lacks, and flush while a failure can still be reported."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        try:
            print(end="", flush=True)
        except OSError as error:
            # Python's last flush must not fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise OSError(error.errno, error.strerror, "standard output") from None


@contextmanager
def _working_directory_on_path() -> Iterator[None]:
    """Let class paths name a user's module. It comes last, so it shadows no installed package."""
    sys.path.append("")
    try:
        yield
    finally:
        sys.path.remove("")


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Unwind the stack on SIGTERM, so that the run is marked and partial files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
