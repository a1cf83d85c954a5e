"""`lightning encode`."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import yaml

from lightning_rbm.errors import InputError


def run(command: str, args: Sequence[str]) -> None:
    options = _parser(command).parse_args(args)

    # Imported once the options are read, so that help is quick.
    from lightning_rbm.cli.output import check_output, write_frames
    from lightning_rbm.data.layout import Layout
    from lightning_rbm.data.origin import Origin
    from lightning_rbm.data.selectors import one_column
    from lightning_rbm.data.views import named_views
    from lightning_rbm.tracking.loading import load

    layout = Layout.of(
        options.separator,
        options.encoding,
        options.header,
        options.skip_lines,
        options.decimal,
        options.sheet,
    )
    origin = Origin(options.path, None, named_views(options.views), layout)
    check_output(options.output, *origin.files.values())
    encoder = load(options.model)
    origin = replace(origin, id_column=options.id or encoder.schema.id_column)

    def encoded() -> Iterator[Any]:
        for table, _, _ in origin.pieces():
            if options.id is not None:
                id_column = one_column(table, options.id, "--data.id")
                encoder.schema = replace(encoder.schema, id_column=id_column)
            try:
                yield encoder.encode(table)
            except InputError as error:
                raise InputError(f"{origin.name}: {error}") from None

    write_frames(encoded(), options.output)


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"lightning {command}",
        description="For each row, in order: the prediction, a classifier's probabilities, and "
        "the codes.",
    )
    parser.add_argument("model", help="models:/NAME/VERSION, models:/NAME@ALIAS or a folder")
    parser.add_argument("path", nargs="?", help="rows with the columns of the training table")
    parser.add_argument(
        "--output", "-o", help="a .csv, .tsv, .xlsx or .parquet file (default: standard output)"
    )
    as_in_fit = parser.add_argument_group("how to read the rows, as in fit")
    for name, kind, hint in (
        ("id", str, "COLUMN"),
        ("views", _yaml, "{VIEW: {file: PATH}}"),
        ("separator", str, "CHARACTER|tab|space"),
        ("encoding", str, "NAME"),
        ("header", _truth, "true|false"),
        ("skip_lines", _line_numbers, "N|[N,...]"),
        ("decimal", str, ".|,"),
        ("sheet", str, "NAME"),
    ):
        as_in_fit.add_argument(f"--data.{name}", dest=name, type=kind, metavar=hint)
    return parser


def _yaml(text: str) -> object:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise argparse.ArgumentTypeError(f"{text!r} is not YAML or JSON") from None


def _truth(text: str) -> bool:
    if not isinstance(value := _yaml(text), bool):
        raise argparse.ArgumentTypeError("expected true or false")
    return value


def _line_numbers(text: str) -> list[int]:
    return [int(number) for number in text.strip("[]").split(",")]
