"""The fits that give a model its cross-validated scores."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.errors import notices, require
from lightning_rbm.training.lifecycle import EncoderModule
from lightning_rbm.training.trainer import fit_quietly

Model = TypeVar("Model", bound=EncoderModule)

_SHARED_OPTIONS = ("max_epochs", "max_steps", "limit_train_batches", "precision")


def fitted_folds(model: Model) -> Iterator[Model]:
    """Fit an untrained copy of a `model` for each fold of its Trainer's data, if it has any."""
    trainer: Any = model.trainer
    data = trainer.datamodule
    if not isinstance(data, RBMDataModule) or not data.folds or trainer.fast_dev_run:
        return
    require(trainer.world_size == 1, "`folds` needs a fit in one process. Set `trainer.devices=1`.")
    options = {name: getattr(trainer, name) for name in _SHARED_OPTIONS}
    options |= {"accelerator": trainer.strategy.root_device.type, "devices": 1}
    for number, fold in enumerate(list(data.each_fold()), 1):
        notices.info(f"Fitting fold {number} of {data.folds}.")
        twin = copy.deepcopy(model)
        del twin.encoder
        twin.trained_layers = twin.reference_rows = 0
        with warnings.catch_warnings(action="ignore"):  # The fit of all rows gives them.
            fit_quietly(twin, fold, **options)
        require(not twin.untrained, str(twin.untrained))
        yield twin
