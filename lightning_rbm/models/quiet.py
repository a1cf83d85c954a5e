"""Running Lightning for someone who did not ask for Lightning."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import LightningDataModule, LightningModule, Trainer
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.utilities.exceptions import SIGTERMException

from lightning_rbm.errors import TERMINATED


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
    """Lightning would turn Ctrl+C into an exit, and SIGTERM into one that reports success."""
    try:
        yield
    except SIGTERMException:
        raise SystemExit(TERMINATED) from None
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise


def fit_quietly(model: LightningModule, data: LightningDataModule, **options: Any) -> None:
    """On the CPU, with no logger, checkpoint or output, unless `options` for the Trainer say so."""
    off = ("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar")
    defaults: dict[str, Any] = {"accelerator": "cpu", "max_epochs": -1} | dict.fromkeys(off, False)
    with quiet_libraries(), usual_stops():
        Trainer(**defaults | options).fit(model, data)
