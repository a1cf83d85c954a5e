"""Checking a user's Trainer, and running one quietly for callers who never see it."""

import atexit
import gc
import logging
import multiprocessing
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import callbacks
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_rbm.errors import TERMINATED, require
from lightning_rbm.nn.processes import ALONE, Processes

# These callbacks copy or freeze the weights in `setup`, which runs before the model's own.
_NEED_WEIGHTS_EARLY = (
    callbacks.BaseFinetuning,
    callbacks.ModelPruning,
    callbacks.StochasticWeightAveraging,
    callbacks.WeightAveraging,
)


def has_callback(trainer: Any, kinds: Any) -> bool:
    """Whether the `trainer` has a callback of one of these `kinds`."""
    return any(isinstance(callback, kinds) for callback in trainer.callbacks)


def needs_weights_early(trainer: Trainer) -> bool:
    """Whether a callback of the `trainer` reads the weights before the model's `setup`."""
    return has_callback(trainer, _NEED_WEIGHTS_EARLY)


def monitors_validation(trainer: Any) -> bool:
    """Whether a callback of the `trainer`, such as EarlyStopping, watches a validation metric."""
    return any(str(getattr(c, "monitor", "")).startswith("val_") for c in trainer.callbacks)


def attached_trainer(model: LightningModule) -> Trainer | None:
    """The Trainer of the `model`, if it has one."""
    try:
        return model.trainer
    except RuntimeError:
        return None


def is_worker(trainer: Trainer) -> bool:
    """Whether the `trainer` has started this process for its fit, as ddp_spawn does."""
    return trainer.strategy.launcher is not None and multiprocessing.parent_process() is not None


def processes(trainer: Trainer) -> Processes:
    """The `trainer`'s processes. The one that spawned them has no contact with them."""
    is_connected = trainer.world_size > 1 and dist.is_initialized()
    return Processes(trainer.global_rank, trainer.world_size) if is_connected else ALONE


@cache
def close_process_group_at_exit() -> None:
    """Stop Gloo's threads before Python ends, as Lightning does only for NCCL.

    A thread that frees its last tensor while the interpreter shuts down aborts the process.
    """

    @atexit.register
    def close() -> None:
        if dist.is_initialized() and dist.get_backend() == "gloo":
            # Gloo's last owner waits for its threads, which need the GIL to free a tensor. This
            # handle releases the GIL to wait, but DDP's does not, nor the group's in torch 2.7.
            gloo = dist.group.WORLD._get_backend(torch.device("cpu"))  # type: ignore[union-attr]
            dist.destroy_process_group()
            gc.collect()  # The discarded DDP wrapper is an owner too.
            del gloo


def refuse_unsupported(trainer: Any, planned_epochs: int) -> None:
    """Refuse settings of the `trainer` that would crash this fit, or silently do nothing."""
    require(
        not trainer.overfit_batches,
        "`overfit_batches` would break up the blocks of each batch. Use `limit_train_batches`.",
    )
    require(
        not has_callback(trainer, callbacks.BatchSizeFinder),
        "BatchSizeFinder cannot be used, as the batch size changes the model. Set `batch_size`.",
    )
    require(
        trainer.max_epochs <= planned_epochs
        or not has_callback(trainer, callbacks.StochasticWeightAveraging),
        f"StochasticWeightAveraging averages up to the Trainer's last epoch, but the model stops "
        f"after {planned_epochs}. Give the Trainer `trainer.max_epochs={planned_epochs}`.",
    )


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Leave out the tips and warnings that only the author of the Trainer's set-up can act on."""
    loggers = [
        logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric", "mlflow")
    ]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            for category in (DeprecationWarning, FutureWarning):
                warnings.filterwarnings(
                    "ignore", category=category, module="lightning\\.|jsonargparse|mlflow"
                )
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def usual_stops() -> Iterator[None]:
    """Let Ctrl+C raise KeyboardInterrupt, and SIGTERM exit with its usual status.

    Lightning turns Ctrl+C into an exit and then ignores SIGINT. On SIGTERM it reports success.
    """
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise SystemExit(TERMINATED) from None
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise
    finally:
        if on_interrupt is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)


def without_autologging() -> AbstractContextManager[Any]:
    """Keep `mlflow.autolog()` from the fits that the user never sees. Each would open a run."""
    autologging = sys.modules.get("mlflow.utils.autologging_utils")  # Importing it takes seconds.
    return autologging.disable_autologging() if autologging else nullcontext()


def fit_quietly(model: LightningModule, data: LightningDataModule, **options: Any) -> None:
    """Fit on the CPU with no logger, checkpoint or output, unless the Trainer `options` say so."""
    off = ("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar")
    defaults: dict[str, Any] = {"accelerator": "cpu", "max_epochs": -1} | dict.fromkeys(off, False)
    # Under SLURM, Lightning would take this fit for one of the job's tasks.
    defaults["plugins"] = [LightningEnvironment()]
    with quiet_libraries(), usual_stops(), without_autologging():
        Trainer(**defaults | options).fit(model, data)
