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
from lightning_rbm.models.checkpoints import fit_is_ending

# The key in a checkpoint of the command's own record: the run, and the options.
COMMAND_KEY = "lightning_rbm_command"

_SECONDS_BETWEEN_CHECKPOINTS = 2.0


class FitProgress(ProgressBar):
    """One bar for the whole fit, as epochs here are many and short."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: tqdm | None = None

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Not before, or the search for blocks would count towards the time of a step.
        if self._bar is not None:
            return
        per_epoch = int(trainer.num_training_batches)
        total = per_epoch * (trainer.max_epochs or 0)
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
    """Keeps the newest epoch's end, from which a resume is exact."""

    def __init__(self) -> None:
        self.path = Path("last.ckpt")
        self.record: dict[str, Any] = {}
        self._saved_at = -_SECONDS_BETWEEN_CHECKPOINTS

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        due = time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_CHECKPOINTS
        if trainer.strategy.broadcast(due) or fit_is_ending(trainer):
            partial = self.path.with_suffix(".partial")
            try:
                trainer.save_checkpoint(partial)
                if trainer.is_global_zero:
                    partial.replace(self.path)
            finally:
                if trainer.is_global_zero:
                    partial.unlink(missing_ok=True)
            self._saved_at = time.monotonic()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[COMMAND_KEY] = self.record


class StopTogether(Callback):
    """With several processes, Lightning's handler of SIGTERM talks to the others, and can hang."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.world_size > 1:  # The Trainer restores the earlier handler when it ends.
            first = trainer.local_rank == 0
            signal.signal(
                signal.SIGTERM, (lambda *_: sys.exit(TERMINATED)) if first else signal.SIG_DFL
            )

    on_sanity_check_start = on_train_start

    def on_exception(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        children = getattr(trainer.strategy.launcher, "procs", [])
        # Off Lightning's list first, or it would kill this process before the run is marked.
        while children:
            children.pop().kill()
