"""How a fit ends: with a registered model, or with its run marked and a way to go on."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_rbm.errors import InputError, TrainingError
from lightning_rbm.models.lifecycle import EncoderModule
from lightning_rbm.tracking.registry import Registry, publish
from lightning_rbm.tracking.run import Run, RunOptions
from lightning_rbm.tracking.store import STORE_ERRORS


@contextmanager
def marking_failure(run: Run, checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        stopped = isinstance(error, KeyboardInterrupt | SystemExit)
        run.store.try_to_end(run.id, "KILLED" if stopped else "FAILED")
        if checkpoint.exists() and not isinstance(error, TrainingError | InputError):
            resume = shlex.join(["lightning", "fit", "--ckpt_path", str(checkpoint)])
            print(f"The fit has stopped. To resume it: {resume}", file=sys.stderr)
        raise


def conclude(
    model: EncoderModule, run: Run, options: RunOptions, registry: Registry, folder: Path
) -> str:
    """Report and register the model, and return its URI. Failing that, save it in `folder`."""
    if model.untrained:
        raise TrainingError(model.untrained)
    model.finish()
    try:
        run.report(model, options)
        return publish(model.encoder, run.store, run.id, registry)
    except STORE_ERRORS as error:
        model.encoder.save(folder / "encoder")
        flags = [f"--registry.{key}={value}" for key, value in vars(registry).items() if value]
        later = ["lightning", "register", str(folder / "encoder"), f"--run.id={run.id}", *flags]
        raise TrainingError(
            f"The model is trained, but the store failed: {str(error).splitlines()[0][:200]}\n"
            f"The encoder is saved on disk. To register it later: {shlex.join(later)}"
        ) from None
