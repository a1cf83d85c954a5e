"""The Trainer callbacks that `lightning fit` adds."""

import signal
import sys
import time
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from tqdm import tqdm

from lightning_rbm.errors import TERMINATED
from lightning_rbm.storage.checkpoint_files import is_local, open_file_system
from lightning_rbm.storage.migrations import COMMAND_KEY
from lightning_rbm.training.resuming import fit_is_ending

_SECONDS_BETWEEN_CHECKPOINTS = 2.0


class FitProgress(ProgressBar):
    """One progress bar for the whole fit, since epochs are many and short."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: tqdm | None = None

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        # Created only now, or the neighbour search would count towards the time of a step.
        if self._bar is not None:
            return
        epochs = trainer.current_epoch - pl_module.fit_epoch + pl_module.planned_epochs
        if trainer.max_epochs is not None and trainer.max_epochs >= 0:
            epochs = min(epochs, trainer.max_epochs)
        total = epochs * int(trainer.num_training_batches)
        self._bar = tqdm(
            desc="Training",
            total=min(total, trainer.max_steps) if trainer.max_steps > 0 else total,
            initial=trainer.global_step,
            unit="step",
            disable=not self._enabled,
            dynamic_ncols=True,
            # A log file would get a line for each update.
            mininterval=0.1 if sys.stderr.isatty() else 10,
        )

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if self._bar is not None:
            self._bar.update()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._bar is not None:
            self._bar.set_postfix(trainer.progress_bar_metrics, refresh=False)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    on_exception = on_train_end


class LastCheckpoint(Checkpoint):
    """Saves one checkpoint atomically at the end of an epoch, so that resuming is exact.

    Attributes:
        path: The file or URL, which each save replaces.
        record: What to store in it under `COMMAND_KEY`.
    """

    def __init__(self) -> None:
        self.path = "last.ckpt"
        self.record: dict[str, Any] = {}
        self._saved_at = -_SECONDS_BETWEEN_CHECKPOINTS

    def exists(self) -> bool:
        """Whether the checkpoint has been saved."""
        files, name = open_file_system(self.path)
        return files.isfile(name)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        due = time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_CHECKPOINTS
        if trainer.strategy.broadcast(due) or fit_is_ending(trainer):
            (files, name), partial = open_file_system(self.path), f"{self.path}.partial"
            try:
                trainer.save_checkpoint(partial)
                if trainer.is_global_zero and is_local(self.path):
                    # On Windows, fsspec would copy over the last checkpoint, which is not atomic.
                    Path(f"{name}.partial").replace(name)
                elif trainer.is_global_zero:
                    files.mv(f"{name}.partial", name)
            finally:
                if trainer.is_global_zero and files.exists(f"{name}.partial"):
                    files.rm_file(f"{name}.partial")
            self._saved_at = time.monotonic()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[COMMAND_KEY] = self.record


class StopTogether(Callback):
    """Stops every process on SIGTERM or an error. Lightning's handler syncs them, and can hang."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.world_size > 1:  # The Trainer restores the earlier handler when it ends.
            first = trainer.local_rank == 0
            signal.signal(
                signal.SIGTERM, (lambda *_: sys.exit(TERMINATED)) if first else signal.SIG_DFL
            )

    on_sanity_check_start = on_train_start

    def on_exception(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        children = getattr(trainer.strategy.launcher, "procs", [])
        # Removed from Lightning's list, or it would kill this process before the run is marked.
        while children:
            children.pop().kill()
