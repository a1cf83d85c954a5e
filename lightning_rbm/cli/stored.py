"""The commands that need only a stored model: `report`, `export`, `name` and `register`."""

import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from lightning_rbm.errors import InputError, notices, require
from lightning_rbm.io.atomic import atomic_write
from lightning_rbm.io.output_path import check_output_path
from lightning_rbm.reporting.page import render_report
from lightning_rbm.tracking.loading import load


def report(options: Namespace) -> None:
    """Write a model's report as one HTML page."""
    output = Path(options.output)
    require(output.suffix.lower() in (".html", ".htm"), "`output` must end in .html.")
    check_output_path(options.output)
    page = render_report(load(options.model))
    with atomic_write(output) as partial:
        partial.write_text(page, encoding="utf-8")
    print(f"Wrote {output}.", file=sys.stderr)


def export(options: Namespace) -> None:
    """Write a model as ONNX."""
    require(
        find_spec("onnxscript") is not None,
        "Export needs this package's onnx extra. In its checkout, run: pip install '.[onnx]'",
    )
    from lightning_rbm.encoder.onnx_export import to_onnx

    check_output_path(options.output)
    model = to_onnx(load(options.model))
    with atomic_write(Path(options.output)) as partial:
        partial.write_bytes(model.SerializeToString())
    inputs, outputs = (
        ", ".join(v.name for v in side) for side in (model.graph.input, model.graph.output)
    )
    print(f"Wrote {options.output}: from {inputs} to {outputs}. Its metadata lists the columns.")


def register(options: Namespace) -> None:
    """Register an encoder that was saved from Python, or by a fit whose MLflow store failed."""
    from lightning_rbm.tracking import registry, run_state, store  # MLflow is slow to import.

    require(bool(options.run_id) or not options.finish, "--run.finish needs --run.id.")
    if options.name is None:
        notices.info("Without --registry.name the model is logged to a run, but not registered.")
    encoder = load(options.folder)
    print(registry.register(encoder, options.name, options.alias, run_id=options.run_id))
    if options.finish:
        run_state.try_to_end(store.Store(), options.run_id, "FINISHED")


def name(options: Namespace) -> None:
    """Register a copy of a clustering, with names for its clusters, as the next version."""
    from lightning_rbm.tracking.registry import register, source_run

    names = _parse_names(options.names)
    registered = re.fullmatch(r"models:/([^/@]+)([/@])(.+)", options.model)
    require(
        bool(registered or options.name),
        f"{options.model} is not in the registry. Give the name to register it under in `name`.",
    )
    encoder = load(options.model).with_names(names)
    target = options.name or (registered and registered[1])
    print(register(encoder, target, options.alias, run_id=source_run(options.model)))
    if registered and registered[2] == "@" and registered[3] != options.alias:
        notices.info("The alias %r has not moved. To move it, give `alias`.", registered[3])


def _parse_names(pairs: Sequence[str]) -> dict[int, str]:
    names = {}
    for pair in pairs:
        if not (found := re.fullmatch(r"\s*(\d{1,9})\s*=(.*)", pair, re.DOTALL)):
            raise InputError(
                f'{pair!r} is not NUMBER=NAME. Put a name with spaces in quotes: "1=Big spenders".'
            )
        require(int(found[1]) not in names, f"Cluster {found[1]} is given two names.")
        names[int(found[1])] = found[2]
    return names
