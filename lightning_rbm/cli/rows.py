"""The commands that write rows from a stored model: `encode`, `impute`, `sample`, `similar`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, TypeVar

import yaml

from lightning_rbm.cli.commands import MODEL_HELP, add_import_option, import_modules
from lightning_rbm.cli.messages import READ_OPTIONS
from lightning_rbm.errors import InputError, listing, notices, require

if TYPE_CHECKING:
    from pandas import DataFrame

    from lightning_rbm.encoder.encoder import Encoder
    from lightning_rbm.io.reader import TableReader
    from lightning_rbm.io.table import Table

Answer = TypeVar("Answer")

_SAMPLED_CELLS = 2**22
_OUTPUT_HELP = "a .csv, .tsv, .xlsx or .parquet file (default: print)"


def encode(parser: ArgumentParser, args: Sequence[str]) -> None:
    """Write each row's prediction, class probabilities and embedding, a chunk at a time."""
    add_model_and_table(parser)
    parser.add_argument(
        "--outliers", action="store_true", help="add an outlier score, and the cells responsible"
    )
    parser.add_argument(
        "--problems", action="store_true", help="list each row's unseen or out-of-range values"
    )
    parser.add_argument(
        "--coverage", type=float, default=0.9, help="regression interval level (default: 0.9)"
    )
    options = parser.parse_args(args)
    asked = {name: getattr(options, name) for name in ("outliers", "problems", "coverage")}

    from lightning_rbm.reporting.drift_text import warn_of_drift

    model, reader = open_model(options)
    monitor = None if model.reference is None else model.monitor()
    _write_each_chunk(options, model, reader, partial(model.encode, monitor=monitor, **asked))
    if monitor is None:
        notices.info("This model holds no reference to its training rows, so drift is not checked.")
    else:
        warn_of_drift(monitor)


def impute(parser: ArgumentParser, args: Sequence[str]) -> None:
    """Write a table with its missing values filled, a chunk at a time."""
    add_model_and_table(parser)
    parser.add_argument(
        "--draws",
        type=int,
        metavar="N",
        help="multiple imputation: write every row N times, each with new random values",
    )
    parser.add_argument("--seed", type=int, default=0, help="random seed (default: 0)")
    options = parser.parse_args(args)
    require(options.draws is None or options.draws > 0, "`draws` must be 1 or more.")
    seed, (model, reader) = next(_seeds(options.seed)), open_model(options)

    def filled(table: "Table") -> "DataFrame":
        from lightning_rbm.tracking.serving import numbered

        if options.draws is None:
            frame = model.impute(table)
        else:
            frame = numbered(model.impute_draws(table, options.draws, seed))
        if len(unfilled := frame.columns[frame.isna().any()]):
            notices.info(
                "Missing values remain in %s: the model does not fill them, or a rule forbids it.",
                listing(unfilled),
            )
        return frame

    from lightning_rbm.io.writers import is_delimited

    # In a text file, a code such as 01234 can stay as it is. Other formats need its type.
    if is_delimited(options.output):
        others = set(model.schema.inputs).difference(model.schema.columns)
        reader = replace(reader, verbatim=[*reader.verbatim, *others])
    _write_each_chunk(options, model, reader, filled)


def sample(parser: ArgumentParser, args: Sequence[str]) -> None:
    """Write synthetic rows."""
    add = parser.add_argument
    add("model", help=MODEL_HELP)
    add("--rows", "-n", type=int, default=1000, metavar="N", help="how many (default: 1000)")
    add("--given", type=_as_typed, metavar="{COLUMN: VALUE}", help="values to fix in every row")
    add("--complete", action="store_true", help="no missing values, even if real rows have some")
    add("--seed", type=int, default=0, help="random seed (default: 0)")
    add("--compare", dest="path", metavar="FILE", help="measure the distance to these real rows")
    add("--held_out", metavar="FILE", help="with --compare: real rows that the fit has not seen")
    _add_output_and_reading(parser)
    options = parser.parse_args(args)
    require(options.rows > 0, "`rows` must be 1 or more.")
    is_compared = bool(options.path or options.views)
    require(is_compared or not options.held_out, "--held_out needs --compare.")

    from lightning_rbm.io.writers import check_output, write_frames

    model, reader = open_model(options)
    check_output(options.output, *filter(None, [options.held_out]))
    sample = partial(model.sample, given=options.given, complete=options.complete)
    size, seeds = max(1, _SAMPLED_CELLS // model.schema.width), _seeds(options.seed)

    def drawn() -> Iterator["DataFrame"]:
        for start in range(0, options.rows, size):
            rows = sample(min(size, options.rows - start), next(seeds))
            if start == 0 and is_compared:
                _report_nearness(model, rows, reader, options.held_out)
            yield rows

    write_frames(drawn(), options.output)


def similar(parser: ArgumentParser, args: Sequence[str]) -> None:
    """Write the rows that are most similar to each row of a table."""
    add_model_and_table(parser)
    parser.add_argument("--among", metavar="FILE", help="the rows to search (default: the others)")
    parser.add_argument("-n", type=int, default=10, help="how many for each row (default: 10)")
    options = parser.parse_args(args)
    require(options.n > 0, "-n must be 1 or more.")

    from lightning_rbm.io.writers import check_output, write_frames

    model, reader = open_model(options)
    ((table, *_),), among = reader.chunks(whole=True), None
    if options.among is not None:
        check_output(options.output, options.among)
        ((among, *_),) = replace(reader, path=options.among, views={}).chunks(whole=True)
    _use_given_id(model, table, options)
    write_frames([model.similar(table, among, options.n)], options.output)


def _report_nearness(
    model: "Encoder", samples: "DataFrame", reader: "TableReader", held_out: str | None
) -> None:
    readers = [reader, *([replace(reader, path=held_out, views={})] if held_out else [])]
    found = model.nearness(samples, *(next(own.chunks(whole=True)).table for own in readers))
    notices.info(
        "The mean distance to the nearest row of %s is %.3g for samples and %.3g for real rows. "
        "%.1f%% of the samples are copies of a row, and %.1f%% have one of its rare values.",
        reader.name,
        found["sample_distance"],
        found["row_distance"],
        100 * found["copied_share"],
        100 * found["copied_value_share"],
    )
    if held_out:
        notices.info(
            "For held-out rows it is %.3g. The samples tell training rows from held-out rows with "
            "an AUC of %.2f, where 0.5 is chance.",
            found["held_out_distance"],
            found["membership_auc"],
        )


def _seeds(seed: int) -> Iterator[int]:
    """A seed for each chunk: first the user's own, then others far from any nearby seed."""
    require(0 <= seed < 2**32, "`seed` must be from 0 to 2**32 - 1.")
    return (seed + chunk * 1_000_003 for chunk in count())


def add_model_and_table(parser: ArgumentParser, output_help: str = _OUTPUT_HELP) -> None:
    """Add the options that `open_model` reads."""
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("path", nargs="?", help="a table with the columns that the model reads")
    _add_output_and_reading(parser, output_help)


def _add_output_and_reading(parser: ArgumentParser, output_help: str = _OUTPUT_HELP) -> None:
    parser.add_argument("--output", "-o", help=output_help)
    add_import_option(parser)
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


def open_model(options: Namespace) -> tuple["Encoder", "TableReader"]:
    """Load the model, and set up a reader that parses the table as in training."""
    from lightning_rbm.io.options import ReadOptions
    from lightning_rbm.io.reader import TableReader, named_views
    from lightning_rbm.io.writers import check_output
    from lightning_rbm.tracking.loading import load

    how = ReadOptions(**{name: getattr(options, name) for name in READ_OPTIONS})
    reader = TableReader(options.path, None, named_views(options.views), how, options.id)
    check_output(options.output, *reader.files.values())
    import_modules(options.imports)
    model = load(options.model)
    return model, model.schema.reading(reader)


def each_chunk(reader: "TableReader", answer: Callable[["Table"], Answer]) -> Iterator[Answer]:
    """Apply a function to each chunk of the table. An error names the table."""
    for chunk in reader.chunks():
        try:
            yield answer(chunk.table)
        except InputError as error:
            raise InputError(f"{reader.name}: {error}") from None


def _write_each_chunk(
    options: Namespace,
    model: "Encoder",
    reader: "TableReader",
    answer: Callable[["Table"], "DataFrame"],
) -> None:
    from lightning_rbm.io.writers import write_frames

    def with_given_id(table: "Table") -> "DataFrame":
        _use_given_id(model, table, options)
        return answer(table)

    write_frames(each_chunk(reader, with_given_id), options.output)


def _use_given_id(model: "Encoder", table: "Table", options: Namespace) -> None:
    from lightning_rbm.io.selectors import id_name

    if options.id is not None:
        model.schema = replace(model.schema, id_column=id_name(table, options.id))


def _as_typed(text: str) -> object:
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
