"""`lightning register`: for an encoder saved from Python, or by a fit that lost its store."""

import argparse
from collections.abc import Sequence

from lightning_rbm.errors import notices


def run(command: str, args: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        f"lightning {command}", description="Register a saved encoder."
    )
    parser.add_argument("folder", help="as written by Encoder.save")
    parser.add_argument("--registry.name", dest="name", help="the name to register it under")
    parser.add_argument("--registry.alias", dest="alias")
    parser.add_argument(
        "--run.id", dest="run_id", help="the run that trained it (default: a new run)"
    )
    options = parser.parse_args(args)

    # Imported once the options are read, so that help is quick.
    from lightning_rbm.tracking.loading import load
    from lightning_rbm.tracking.registry import register

    if options.name is None:
        notices.info("Without --registry.name the model is logged to a run, but not registered.")
    print(register(load(options.folder), options.name, options.alias, run_id=options.run_id))
