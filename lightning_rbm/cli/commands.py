"""The commands and their options. Nothing slow is imported here, so that help is quick."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from importlib import import_module

import yaml

from lightning_rbm.errors import InputError, require
from lightning_rbm.io.options import FILE_OPTIONS

SUMMARIES = {
    "fit": "Train a model on a table, track the run in MLflow, and register the encoder.",
    "validate": "Score a checkpoint on its validation rows, or on another table.",
    "test": "Score a checkpoint on its test rows, or on another table.",
    "predict": "Write a checkpoint's predictions and embeddings.",
    "encode": "Write a registered model's predictions and embeddings.",
    "impute": "Write a table with its missing values filled by a registered model.",
    "sample": "Write synthetic rows from a registered model.",
    "similar": "Write the rows that a registered model finds most similar to each row.",
    "report": "Write a page that explains a registered model.",
    "name": "Name a model's clusters, and register it as the next version.",
    "drift": "Say how a table differs from a model's training rows.",
    "register": "Register an encoder that is saved in a folder.",
    "export": "Write a registered model, with its preprocessing, as ONNX.",
    "compare": "Run several methods on several data sets, and test which differ.",
    "ui": "Open the MLflow UI on the store that fit writes to.",
    "recipes": "List the bundled recipes, or print one.",
}
TRAINING_COMMANDS = ("fit", "validate", "test", "predict")
# These apply a stored model to a table.
TABLE_COMMANDS = ("encode", "impute", "similar", "drift")
# The arguments of the DataModule that say how a file is read. `encode` takes them too.
READ_OPTIONS = (*FILE_OPTIONS, "day_first")


def parser_of(command: str) -> ArgumentParser:
    """The parser of a command that does not train. The others have LightningCLI's."""
    parser = ArgumentParser(f"lightning {command}", description=SUMMARIES[command])
    add = parser.add_argument
    if command in (*TABLE_COMMANDS, "sample", "report", "name", "export"):
        add("model", help="models:/NAME/VERSION, models:/NAME@ALIAS or a folder")
        add_import_option(parser)
    if command in TABLE_COMMANDS:
        add("path", nargs="?", help="a table with the columns that the model reads")
        _add_reading_options(parser)
    if command in ("encode", "impute", "sample", "similar"):
        add("--output", "-o", help="a .csv, .tsv, .xlsx or .parquet file (default: print)")
    match command:
        case "encode":
            add("--outliers", action="store_true", help="add outlier scores, and their causes")
            add("--problems", action="store_true", help="list unseen or out-of-range values")
            add("--coverage", type=float, default=0.9, help="of the intervals (default: 0.9)")
        case "impute":
            add("--draws", type=int, metavar="N", help="write N randomly filled copies of each row")
            add("--seed", type=int, default=0, help="random seed (default: 0)")
        case "sample":
            add("--rows", "-n", type=int, default=1000, help="how many (default: 1000)")
            add("--given", type=_cells, metavar="{COLUMN: VALUE}", help="values for every row")
            add("--complete", action="store_true", help="leave no value missing")
            add("--seed", type=int, default=0, help="random seed (default: 0)")
            add("--compare", dest="path", metavar="FILE", help="measure distances to these rows")
            add("--held_out", metavar="FILE", help="with --compare: rows that the fit has not seen")
            _add_reading_options(parser)
        case "similar":
            add("--among", metavar="FILE", help="the rows to search (default: the others)")
            add("-n", type=int, default=10, help="how many for each row (default: 10)")
        case "drift":
            add("--output", "-o", help="also write each column's result to this file")
            add("--fail", action="store_true", help="exit with status 3 if there is drift")
        case "report":
            add("--output", "-o", default="report.html", help="(default: report.html)")
        case "export":
            add("--output", "-o", required=True, help="the .onnx file")
        case "name":
            add("names", nargs="+", metavar="NUMBER=NAME", help='such as 0=Loyal "1=Big spenders"')
            add("--registry.name", dest="name", help="the name to register (default: its own)")
            add("--registry.alias", dest="alias", help="an alias to point at the new version")
        case "register":
            add("folder", help="a folder written by Encoder.save")
            add("--registry.name", dest="name", help="the name to register it under")
            add("--registry.alias", dest="alias", help="an alias to point at the new version")
            add("--run.id", dest="run_id", help="the run that trained it (default: a new run)")
            add("--run.finish", dest="finish", action="store_true", help="mark that run finished")
            add_import_option(parser)
        case "compare":
            parser.epilog = "For a recipe to copy, run: lightning recipes compare-clustering"
            add("-c", "--config", action="append", required=True, help="a recipe, or a YAML file")
            add("--folder", help="the folder that the data sets' relative paths start from")
            add("--seeds", type=int, nargs="+", help="the seeds to run (default: the recipe's)")
            add("--score", help="the score to rank by")
            add("--output", help="the report's folder (default: comparisons/RECIPE)")
            add("--experiment", help="the MLflow experiment (default: lightning_rbm comparisons)")
            add("--fresh", action="store_true", help="run everything again, even what has finished")
        case "ui":
            add("--port", type=int, default=5000, help="the port (default: 5000)")
            add("--host", default="127.0.0.1", help="0.0.0.0 serves other machines too")
        case "recipes":
            add("name", nargs="?", help="the recipe to print")
    return parser


def add_import_option(parser: ArgumentParser) -> None:
    """Add --import. A stored model names its custom classes, but never imports them itself."""
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module that defines the model's custom classes (repeatable)",
    )


def import_modules(names: Sequence[str]) -> None:
    """Import the modules that were given in --import."""
    for name in names:
        require(
            all(map(str.isidentifier, name.split("."))) and not name.endswith(".py"),
            f"--import takes a module's name, such as my_module, not {name!r}.",
        )
        try:
            import_module(name)
        except ImportError as error:
            raise InputError(f"--import {name} failed: {error}.") from None


def _add_reading_options(parser: ArgumentParser) -> None:
    reading = parser.add_argument_group("how to read the table, as in fit")
    for name, kind, hint in (
        ("id", str, "COLUMN"),
        ("views", _yaml, "{VIEW: {file: PATH}}"),
        ("separator", str, "CHARACTER|tab|space"),
        ("encoding", str, "NAME"),
        ("header", _boolean, "true|false"),
        ("skip_lines", _line_numbers, "N|[N,...]"),
        ("decimal", str, ".|,"),
        ("sheet", str, "NAME"),
        ("transpose", _boolean, "true|false"),
        ("day_first", _boolean, "true|false"),
    ):
        reading.add_argument(f"--data.{name}", dest=name, type=kind, metavar=hint)


def _cells(text: str) -> object:
    """Every value stays text, as a cell of a file is. YAML would read 01234 as octal."""
    return _yaml(text, yaml.BaseLoader)


def _yaml(text: str, loader: type[yaml.SafeLoader | yaml.BaseLoader] = yaml.SafeLoader) -> object:
    try:
        return yaml.load(text, loader)
    except yaml.YAMLError:
        raise ArgumentTypeError(f"{text!r} is not YAML or JSON") from None


def _boolean(text: str) -> bool:
    if not isinstance(value := _yaml(text), bool):
        raise ArgumentTypeError("expected true or false")
    return value


def _line_numbers(text: str) -> list[int]:
    return [int(number) for number in text.strip("[]").split(",")]
