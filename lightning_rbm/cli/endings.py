"""How a fit ends: with a registered model, or with its run marked and a way to go on."""

import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_rbm.errors import InputError, TrainingError
from lightning_rbm.models.lifecycle import EncoderModule
from lightning_rbm.tracking.registry import Registry, publish
from lightning_rbm.tracking.run import Run, RunOptions
from lightning_rbm.tracking.store import STORE_ERRORS


@contextmanager
def marking_failure(run: Run, checkpoint: Path) -> Iterator[None]:
    try:
        with _raising_on_sigterm():
            yield
    except BaseException as error:
        # Lightning turns Ctrl+C into exit status 1, and SIGTERM into 0.
        stopped = isinstance(error, KeyboardInterrupt | SystemExit)
        with suppress(*STORE_ERRORS):
            run.end("KILLED" if stopped else "FAILED")
        if checkpoint.exists() and not isinstance(error, TrainingError | InputError):
            resume = shlex.join(["lightning", "fit", "--ckpt_path", str(checkpoint)])
            print(f"The fit has stopped. To resume it: {resume}", file=sys.stderr)
        if stopped:
            sys.exit(143 if isinstance(error, SIGTERMException) else 130)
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


@contextmanager
def _raising_on_sigterm() -> Iterator[None]:
    """Lightning heeds the signal only between training steps."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_: object) -> None:
        raise SIGTERMException

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
