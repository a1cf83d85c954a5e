"""The commands that explain, name and watch a stored model: `report`, `name` and `drift`."""

import re
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from lightning_rbm.cli.commands import MODEL_HELP, add_import_option, import_modules
from lightning_rbm.cli.rows import add_model_and_table, each_chunk, open_model
from lightning_rbm.errors import notices, require


def report(parser: ArgumentParser, args: Sequence[str]) -> None:
    """Write a model's report as one HTML page."""
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("--output", "-o", default="report.html", help="(default: report.html)")
    add_import_option(parser)
    options = parser.parse_args(args)
    output = Path(options.output)
    require(output.suffix.lower() in (".html", ".htm"), "`output` must end in .html.")

    from lightning_rbm.io.atomic import atomic_write
    from lightning_rbm.io.output_path import check_output_path
    from lightning_rbm.reporting.page import render_report
    from lightning_rbm.tracking.loading import load

    check_output_path(options.output)
    import_modules(options.imports)
    page = render_report(load(options.model))
    with atomic_write(output) as partial:
        partial.write_text(page, encoding="utf-8")
    print(f"Wrote {output}.", file=sys.stderr)


def name(parser: ArgumentParser, args: Sequence[str]) -> None:
    """Register a copy of a clustering, with names for its clusters, as the next version."""
    add = parser.add_argument
    add("model", help=MODEL_HELP)
    add("names", nargs="+", metavar="NUMBER=NAME", help='such as 0=Loyal "1=Big spenders"')
    add("--registry.name", dest="name", help="the name to register it under (default: its own)")
    add("--registry.alias", dest="alias", help="an alias to point at the new version")
    add_import_option(parser)
    options = parser.parse_intermixed_args(args)
    names = _parse_names(options.names)
    registered = re.fullmatch(r"models:/([^/@]+)([/@])(.+)", options.model)
    require(
        bool(registered or options.name),
        f"{options.model} is not in the registry. Give the name to register it under in `name`.",
    )

    from lightning_rbm.tracking.loading import load
    from lightning_rbm.tracking.registry import register, source_run

    import_modules(options.imports)
    encoder = load(options.model).with_names(names)
    target = options.name or (registered and registered[1])
    print(register(encoder, target, options.alias, run_id=source_run(options.model)))
    if registered and registered[2] == "@" and registered[3] != options.alias:
        notices.info("The alias %r has not moved. To move it, give `alias`.", registered[3])


def _parse_names(pairs: Sequence[str]) -> dict[int, str]:
    names = {}
    for pair in pairs:
        found = re.fullmatch(r"\s*(\d{1,9})\s*=(.*)", pair, re.DOTALL)
        require(
            found is not None,
            f'{pair!r} is not NUMBER=NAME. Put a name with spaces in quotes: "1=Big spenders".',
        )
        assert found is not None
        require(int(found[1]) not in names, f"Cluster {found[1]} is given two names.")
        names[int(found[1])] = found[2]
    return names


def drift(parser: ArgumentParser, args: Sequence[str]) -> None:
    """Print how a table's columns and predictions differ from the training rows'."""
    add_model_and_table(
        parser, "also write every column's result to a .csv, .xlsx or .parquet file"
    )
    parser.add_argument("--fail", action="store_true", help="exit with status 3 if there is drift")
    options = parser.parse_args(args)

    from lightning_rbm.io.writers import write_frames
    from lightning_rbm.reporting.drift_text import describe_drift

    model, reader = open_model(options)
    monitor = model.monitor()
    for inputs in each_chunk(reader, lambda table: model.cells(table, allow_empty=True)):
        monitor.update(inputs)
    columns = monitor.columns()
    print(describe_drift(monitor, columns))
    if options.output:
        write_frames([columns.reset_index()], options.output)
    if options.fail and columns["drifted"].any():
        sys.exit(3)
