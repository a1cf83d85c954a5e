"""The commands that do not train. Each parses its options before it imports anything slow."""

from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from lightning_rbm.cli.messages import command_line
from lightning_rbm.errors import InputError, notices, require, require_choice
from lightning_rbm.storage.recipes import RECIPES

MODEL_HELP = "models:/NAME/VERSION, models:/NAME@ALIAS or a folder"


def export(parser: ArgumentParser, args: Sequence[str]) -> None:
    """Write a model as ONNX."""
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("--output", "-o", required=True, help="the .onnx file")
    add_import_option(parser)
    options = parser.parse_args(args)
    require(
        find_spec("onnxscript") is not None,
        "Export needs this package's onnx extra. In its checkout, run: pip install '.[onnx]'",
    )

    from lightning_rbm.encoder.onnx_export import to_onnx
    from lightning_rbm.io.atomic import atomic_write
    from lightning_rbm.io.output_path import check_output_path
    from lightning_rbm.tracking.loading import load

    check_output_path(options.output)
    import_modules(options.imports)
    model = to_onnx(load(options.model))
    with atomic_write(Path(options.output)) as partial:
        partial.write_bytes(model.SerializeToString())
    inputs, outputs = (
        ", ".join(v.name for v in side) for side in (model.graph.input, model.graph.output)
    )
    print(f"Wrote {options.output}: from {inputs} to {outputs}. Its metadata lists the columns.")


def register(parser: ArgumentParser, args: Sequence[str]) -> None:
    """Register an encoder that was saved from Python, or by a fit whose MLflow store failed."""
    add = parser.add_argument
    add("folder", help="a folder written by Encoder.save")
    add("--registry.name", dest="name", help="the name to register it under")
    add("--registry.alias", dest="alias", help="an alias to point at the new version")
    add("--run.id", dest="run_id", help="the run that trained it (default: a new run)")
    add("--run.finish", dest="finish", action="store_true", help="also mark that run as finished")
    add_import_option(parser)
    options = parser.parse_args(args)
    require(bool(options.run_id) or not options.finish, "--run.finish needs --run.id.")

    from lightning_rbm.tracking import registry
    from lightning_rbm.tracking.loading import load
    from lightning_rbm.tracking.run_state import try_to_end
    from lightning_rbm.tracking.store import Store

    if options.name is None:
        notices.info("Without --registry.name the model is logged to a run, but not registered.")
    import_modules(options.imports)
    encoder = load(options.folder)
    print(registry.register(encoder, options.name, options.alias, run_id=options.run_id))
    if options.finish:
        try_to_end(Store(), options.run_id, "FINISHED")


def recipes(parser: ArgumentParser, args: Sequence[str]) -> None:
    """List the bundled recipes, or print one."""
    parser.add_argument("name", nargs="?", help="the recipe to print")
    name = parser.parse_args(args).name
    if name is not None:
        require_choice("The recipe", name, [*RECIPES])
        print(RECIPES[name].read_text(encoding="utf-8"), end="")
        return
    for name, path in RECIPES.items():
        summary = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
        print(f"{name:20}{summary}")
    print(f"\nTo edit one: {command_line('recipes', 'cluster')} > mine.yaml")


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
