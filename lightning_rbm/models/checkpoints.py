"""This package's part of a Lightning checkpoint, and the terms on which a fit resumes."""

import json
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer

from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.encoder.storage import require_known_format
from lightning_rbm.errors import InputError, require
from lightning_rbm.schema.schema import Schema

KEY = "lightning_rbm"
FORMAT = 1


def read(path: str) -> dict[str, Any]:
    require(Path(path).is_file(), f"There is no checkpoint {path}.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the checksums it writes.
            require(archive.testzip() is None, "A checksum is wrong.")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is not opened, as it holds objects that could run code. A callback's state "
            "must be tensors and plain values."
        ) from error
    except Exception as error:  # What torch raises depends on where the damage is.
        raise InputError(f"{path} is cut short, altered, or not a checkpoint.") from error
    own_part(checkpoint, f"The checkpoint {path}")
    return checkpoint


def own_part(checkpoint: Mapping[str, Any], name: str = "The checkpoint") -> dict[str, Any]:
    ours = isinstance(checkpoint, Mapping) and KEY in checkpoint
    require(ours, f"{name} was not written by a lightning_rbm model.")
    require_known_format(checkpoint[KEY]["format"], FORMAT, name)
    return checkpoint[KEY]


def class_path(model: LightningModule) -> str:
    """For this package's models, the public name, which outlives any move of their files."""
    kind = type(model)
    ours = kind.__module__.startswith(f"{KEY}.")
    return f"{KEY if ours else kind.__module__}.{kind.__qualname__}"


def settings(model: LightningModule) -> dict[str, Any]:
    """The model's arguments, in one form whether they came from Python or from a recipe."""
    given = {name: value for name, value in model.hparams.items() if not name.startswith("_")}
    return json.loads(json.dumps(given, default=lambda numpy: numpy.tolist()))


def from_every_process(own: dict[str, Any], trainer: Trainer) -> list[dict[str, Any]]:
    """In the order of their ranks. Lightning has every process make the checkpoint."""
    states = [own] * trainer.world_size
    if len(states) > 1 and torch.distributed.is_initialized():
        torch.distributed.all_gather_object(states, own)
    return states


def fit_is_ending(trainer: Trainer) -> bool:
    if trainer.state.fn != "fit" or trainer.state.status != "running":
        return False
    last_epoch = trainer.current_epoch + 1 >= (trainer.max_epochs or 0) and trainer.is_last_batch
    return trainer.should_stop or last_epoch or 0 <= trainer.max_steps <= trainer.global_step


def close_finished_epoch(checkpoint: dict[str, Any]) -> None:
    """Under `max_steps`, Lightning would take an epoch's end for its middle, and lose the next."""
    loop = checkpoint["loops"]["fit_loop"]
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    if epochs["total"]["processed"] == epochs["total"]["ready"]:
        for counts in (epochs["total"], epochs["current"]):
            counts["completed"] = counts["processed"]
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)


def require_same_fit(
    stored: Mapping[str, Any], model: LightningModule, data: RBMDataModule
) -> None:
    changes = [
        *_changes("--model.", stored["settings"], settings(model)),
        *_changes("--data.", stored["trained_on"], data.provenance),
    ]
    if stored["class_path"] != class_path(model):
        changes = [f"the model was {stored['class_path']} and is now {class_path(model)}"]
    elif stored["trained_on"]["fingerprint"] != data.source.fingerprint:
        changes = [f"{data.source.name} is not the data, or the label, that it was trained on"]
    elif not changes and not data.schema.is_close_to(Schema.from_dict(stored["encoder"]["schema"])):
        changes = ["the views, the columns or their scaling differ"]
    if changes:
        raise InputError(
            f"The fit cannot resume from this checkpoint: {'; '.join(changes)}. A resume may "
            "raise the Trainer's cap and change nothing else."
        )


def arithmetic(trainer: Trainer) -> dict[str, Any]:
    """What the weights depend on beside the data and the settings. A resume may change it."""
    return {
        "the precision": trainer.precision,
        "the number of processes": trainer.world_size,
        "the device": trainer.strategy.root_device.type,
    }


def warn_of_other_arithmetic(stored: Mapping[str, Any], trainer: Trainer) -> None:
    changes = _changes("", stored.get("arithmetic", {}), arithmetic(trainer))
    if changes and trainer.is_global_zero:
        message = f"The weights will differ from an unbroken fit's: {'; '.join(changes)}."
        warnings.warn(message, stacklevel=1)


def _changes(prefix: str, before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [
        f"{prefix}{name} was {before[name]} and is now {now[name]}"
        for name in before
        if name in now and before[name] != now[name]
    ]
