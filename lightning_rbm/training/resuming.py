"""The conditions for resuming from a checkpoint, and the repairs that make a resume exact."""

import inspect
import json
import math
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lightning import LightningModule, Trainer

from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.errors import require, warn
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.source import Source
from lightning_rbm.storage.checkpoints import KEY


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


def defaults_of(cls: type) -> dict[str, Any]:
    """The default of each named argument that a class or one of its bases takes."""
    bases: list[Any] = cls.mro()
    return {
        name: argument.default
        for base in reversed(bases)
        for name, argument in [*inspect.signature(base.__init__).parameters.items()][1:]
        if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
    }


def inherit_settings(stored: Mapping[str, Any], model: LightningModule) -> None:
    """Replace any of today's defaults with those of the release that began the fit."""
    defaults = defaults_of(type(model))
    for name in model.hparams.keys() & stored["inherited"]:
        if model.hparams[name] in (None, defaults[name]):
            model.hparams[name] = stored["settings"][name]
            setattr(model, name, stored["settings"][name])


def fit_is_ending(trainer: Trainer) -> bool:
    """Whether the trainer has made the last step of its fit."""
    if trainer.state.fn != "fit" or trainer.state.status != "running":
        return False
    planned = trainer.lightning_module.is_last_epoch
    capped = 0 < (trainer.max_epochs or 0) <= trainer.current_epoch + 1
    last_epoch = bool(planned or capped) and trainer.is_last_batch
    return trainer.should_stop or last_epoch or 0 <= trainer.max_steps <= trainer.global_step


def close_finished_epoch(checkpoint: dict[str, Any]) -> None:
    """Mark a finished epoch. Under `max_steps`, Lightning would otherwise lose the next one."""
    loop = checkpoint["loops"]["fit_loop"]
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    if epochs["total"]["processed"] == epochs["total"]["ready"]:
        for counts in (epochs["total"], epochs["current"]):
            counts["completed"] = counts["processed"]
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)


def restart_with_machine(checkpoint: dict[str, Any], own: Mapping[str, Any]) -> None:
    """Turn another kind of model's checkpoint into a machine's starting point, shaped as `own`.

    Every member takes the weights of the stored stacks. All else is trained anew, for all epochs.
    """
    stored, state = checkpoint[KEY], {name: tensor.clone() for name, tensor in own.items()}
    for name, weights in checkpoint["state_dict"].items():
        name = name.replace(".stacks.", ".machine.stacks.", 1)
        if found := re.fullmatch(r"(.*\.stacks\.\d+)\.(\d+\.(?:weight|hidden_bias))", name):
            # A first layer also has rows for the ramps, which come last.
            n_rows = len(weights) if weights.ndim > 1 else 1
            state[f"{found[1]}.layers.{found[2]}"][:, :n_rows] = weights
    warn(
        "This checkpoint is from an earlier release, whose model has been replaced. The fit keeps "
        "its data, its settings and the weights of any stacks, and trains for all its epochs again."
    )
    epochs = checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"]
    checkpoint.update(state_dict=state, optimizer_states=[], lr_schedulers=[])
    checkpoint[KEY] = stored | {"first_epoch": epochs, "trained_layers": 0, "training": {}}


def move_cosine_schedule(
    checkpoint: dict[str, Any], steps_per_epoch: int, period: int, initial_rate: float
) -> None:
    """Set the cosine schedule by the epochs done, unless the stored one has this `period`.

    Another number of processes changes the steps in an epoch.
    """
    if [s.get("T_max", s.get("T_0")) for s in checkpoint["lr_schedulers"]] == [period]:
        return
    loop = checkpoint["loops"]["fit_loop"]
    epochs = loop["epoch_progress"]["current"]["processed"] - checkpoint[KEY]["first_epoch"]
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
    for option, values in (("sample_weight", "weights"), ("group", "groups")):
        if stored["trained_on"].get(option) != data.provenance.get(option):
            _refuse([f"`data.{option}` gives other {values} than it was trained with"])
    _refuse(_changes("`data.{}`", stored["trained_on"], data.provenance))


def schema_to_resume(stored: Mapping[str, Any], found: Schema) -> Schema | None:
    """Refuse to resume if the schema that is `found` now is not the stored one.

    Return the stored one if an earlier release fitted it, which may have read the table otherwise.
    """
    schema = Schema.from_dict(stored["encoder"]["schema"])
    if found.is_close_to(schema):
        return None
    if "schema" not in stored["inherited"]:
        _refuse(["the views, the columns or their scaling differ"])
    warn(
        "Resuming with the checkpoint's views, column types and scaling. A new fit would choose "
        "others."
    )
    return schema


def arithmetic(trainer: Trainer) -> dict[str, Any]:
    """The precision, device and process count. They affect the weights, but may change."""
    return {
        "the precision": trainer.precision,
        "the number of processes": trainer.world_size,
        "the device": trainer.strategy.root_device.type,
    }


def warn_of_other_arithmetic(stored: Mapping[str, Any], trainer: Trainer) -> None:
    """Warn if a resume changes the precision, the device or the number of processes."""
    changes = _changes("{}", stored["arithmetic"], arithmetic(trainer))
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
