"""This package's part of a Lightning checkpoint, and the conditions for resuming from it."""

import json
import math
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from lightning import LightningModule, Trainer

from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.encoder.network import AFTER_TRAINING
from lightning_rbm.encoder.storage import require_known_format
from lightning_rbm.errors import InputError, require, warn
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.source import Source
from lightning_rbm.schema.view import View
from lightning_rbm.training.checkpoint_files import open_file_system

KEY = "lightning_rbm"
# Format 2 added the scheduler's state, and validation rows for clusterings.
# Format 3 added the density.
# Formats 4 and 5 added what the encoder's did.
# Format 6 has epochs whose length follows the table and the number of processes.
FORMAT = 6


def read(path: str) -> dict[str, Any]:
    """Load a checkpoint of this package, without running any code that it may hold."""
    files, name = open_file_system(path)
    require(files.isfile(name), f"There is no checkpoint {path}.")
    try:
        with files.open(name) as file:
            with zipfile.ZipFile(file) as archive:  # torch does not check the checksums it writes.
                require(archive.testzip() is None, "A checksum is wrong.")
            file.seek(0)
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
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
    """What this package stored in the checkpoint, which errors call `name`."""
    ours = isinstance(checkpoint, Mapping) and KEY in checkpoint
    require(ours, f"{name} was not written by a lightning_rbm model.")
    require_known_format(checkpoint[KEY]["format"], FORMAT, name)
    return checkpoint[KEY]


def first_format(stored: Mapping[str, Any]) -> int:
    """The format of the release that began the fit in what this package `stored`."""
    return stored.get("first_format", stored["format"])


def is_finalized(stored: Mapping[str, Any]) -> bool:
    """Whether the encoder in what this package `stored` has what is fitted after training."""
    return any(stored["encoder"].get(part) for part in AFTER_TRAINING)


def class_path(model: LightningModule) -> str:
    """For this package's models, the public name, which outlives any move of their files."""
    kind = type(model)
    ours = kind.__module__.startswith(f"{KEY}.")
    return f"{KEY if ours else kind.__module__}.{kind.__qualname__}"


def settings(model: LightningModule) -> dict[str, Any]:
    """The model's arguments as plain values, in one form whether from Python or from a recipe."""
    plain = {}
    for name, value in model.hparams.items():
        # A subclass may have arguments that JSON cannot hold.
        with suppress(AttributeError, TypeError):
            plain[name] = json.loads(json.dumps(value, default=lambda numpy: numpy.tolist()))
    return {name: value for name, value in plain.items() if not name.startswith("_")}


def fit_is_ending(trainer: Trainer) -> bool:
    """Whether the trainer has made the last step of its fit."""
    if trainer.state.fn != "fit" or trainer.state.status != "running":
        return False
    planned = trainer.lightning_module.is_last_epoch
    capped = 0 < (trainer.max_epochs or 0) <= trainer.current_epoch + 1
    last_epoch = bool(planned or capped) and trainer.is_last_batch
    return trainer.should_stop or last_epoch or 0 <= trainer.max_steps <= trainer.global_step


def close_finished_epoch(checkpoint: dict[str, Any]) -> None:
    """Under `max_steps`, Lightning would take an epoch's end for its middle, and lose the next."""
    loop = checkpoint["loops"]["fit_loop"]
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    if epochs["total"]["processed"] == epochs["total"]["ready"]:
        for counts in (epochs["total"], epochs["current"]):
            counts["completed"] = counts["processed"]
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)


def move_cosine_schedule(
    checkpoint: dict[str, Any], steps_per_epoch: int, period: int, initial_rate: float
) -> None:
    """Set the cosine schedule by the epochs done.

    Format 1 has no scheduler state, and another number of processes changes an epoch's steps.
    """
    loop = checkpoint["loops"]["fit_loop"]
    epochs = loop["epoch_progress"]["current"]["processed"] - checkpoint[KEY].get("first_epoch", 0)
    step = epochs * steps_per_epoch + loop["epoch_loop.batch_progress"]["current"]["completed"]
    checkpoint["lr_schedulers"] = [{"last_epoch": step, "T_cur": step % period}]
    for group in checkpoint["optimizer_states"][0]["param_groups"]:
        group["initial_lr"] = initial_rate
        group["lr"] = initial_rate * (1 + math.cos(math.pi * (step % period) / period)) / 2


def require_same_model(stored: Mapping[str, Any], model: LightningModule, source: Source) -> None:
    """Refuse to resume with another class, other arguments or another table."""
    if stored["class_path"] != class_path(model):
        _refuse([f"the model was {stored['class_path']} and is now {class_path(model)}"])
    if stored["trained_on"]["fingerprint"] != source.fingerprint:
        _refuse([f"{source.name} is not the data, or the label, that it was trained on"])
    _refuse(_changes("`model.{}`", stored["settings"], settings(model)))


def require_same_split(stored: Mapping[str, Any], data: PreparedData) -> None:
    """Refuse to resume with another split, batch size or sample weights."""
    if stored["trained_on"].get("sample_weight") != data.provenance.get("sample_weight"):
        _refuse(["`data.sample_weight` gives other weights than it was trained with"])
    _refuse(_changes("`data.{}`", stored["trained_on"], data.provenance))


def schema_to_resume(stored: Mapping[str, Any], found: Schema) -> Schema | None:
    """Refuse to resume if the schema that is `found` now is not the stored one.

    Return the stored one if the difference may be this release's, which detects more column types
    and has another scaling for clustering.
    """
    schema = Schema.from_dict(stored["encoder"]["schema"])
    if found.is_close_to(schema):
        return None
    is_rescaled = first_format(stored) < 5 and _differ_in_scaling(
        found, schema, by_name=first_format(stored) < 4
    )
    if first_format(stored) > 1 and not is_rescaled:
        _refuse(["the views, the columns or their scaling differ"])
    warn("A new fit would read the columns otherwise. This one goes on as its checkpoint began.")
    return schema


def _differ_in_scaling(found: Schema, stored: Schema, by_name: bool) -> bool:
    """Whether only a clustering's default scaling differs: in its constants, or `by_name` too."""

    def as_asked(view: View) -> tuple[Any, ...]:
        kinds = view.name, {*view.features}, view.categories, view.custom
        return *kinds, dict(view.column_weights)

    return len(found.views) == len(stored.views) and all(
        as_asked(new) == as_asked(old)
        and (new.scaling == old.scaling or (by_name and new.scaling in ("unskewed", "tfidf")))
        for new, old in zip(found.views, stored.views, strict=True)
    )


def arithmetic(trainer: Trainer) -> dict[str, Any]:
    """What the weights depend on beside the data and the settings. A resume may change it."""
    return {
        "the precision": trainer.precision,
        "the number of processes": trainer.world_size,
        "the device": trainer.strategy.root_device.type,
    }


def warn_of_other_arithmetic(stored: Mapping[str, Any], trainer: Trainer) -> None:
    """Warn if a resume changes the precision, the device or the number of processes."""
    changes = _changes("{}", stored.get("arithmetic", {}), arithmetic(trainer))
    if changes and trainer.is_global_zero:
        message = f"The weights will differ from an unbroken fit's: {'; '.join(changes)}."
        warnings.warn(message, stacklevel=1)


def _refuse(changes: list[str]) -> None:
    require(
        not changes,
        f"The fit cannot resume from this checkpoint: {'; '.join(changes)}. A resume may raise "
        "the Trainer's limits on epochs and steps, and change nothing else.",
    )


def _changes(form: str, before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [
        f"{form.format(name)} was {before[name]} and is now {now[name]}"
        for name in before
        if name in now and before[name] != now[name]
    ]
