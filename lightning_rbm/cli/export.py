"""`lightning export`."""

import argparse
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from lightning_rbm.errors import require


def run(command: str, args: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        f"lightning {command}", description="Write a model, with its preprocessing, as ONNX."
    )
    parser.add_argument("model", help="models:/NAME/VERSION, models:/NAME@ALIAS or a folder")
    parser.add_argument("--output", "-o", required=True, help="the .onnx file")
    options = parser.parse_args(args)
    require(
        find_spec("onnxscript") is not None,
        "Export needs this package's onnx extra. In its checkout, run: pip install '.[onnx]'",
    )

    # Imported once the options are read, so that help is quick.
    from lightning_rbm.cli.output import check_output, whole_or_not_at_all
    from lightning_rbm.encoder.onnx_export import to_onnx
    from lightning_rbm.tracking.loading import load

    check_output(options.output)
    model = to_onnx(load(options.model))
    with whole_or_not_at_all(Path(options.output)) as partial:
        partial.write_bytes(model.SerializeToString())
    inputs, outputs = (
        ", ".join(v.name for v in side) for side in (model.graph.input, model.graph.output)
    )
    print(f"Wrote {options.output}: from {inputs} to {outputs}. Its metadata lists the columns.")
