"""The order in which a command's sources of options apply: checkpoint, recipes, then flags."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml

from lightning_rbm.cli.callbacks import COMMAND_KEY
from lightning_rbm.cli.fits_table import FitsTable
from lightning_rbm.errors import require
from lightning_rbm.models import checkpoints
from lightning_rbm.recipe_files import find_config, read_config

# What a checkpoint remembers of the command, beside the model's own settings.
_REMEMBERED = ("seed_everything", "data", "registry", "run")
# The Trainer's options that change the weights. `num_nodes` does too, but needs its launcher.
_ARITHMETIC, _HARDWARE = ("precision", "limit_train_batches"), ("accelerator", "devices")


@dataclass(frozen=True)
class Arguments:
    # As LightningCLI takes them.
    ordered: list[str]
    recipe: str
    checkpoint: dict[str, Any] | None = None
    table: FitsTable | None = None


def to_remember(config: str) -> dict[str, Any]:
    """From a fit's whole configuration, in YAML."""
    given = yaml.safe_load(config)
    return {
        "folder": str(Path.cwd()),
        "options": {key: given[key] for key in _REMEMBERED},
        "trainer": {key: given["trainer"][key] for key in _ARITHMETIC + _HARDWARE},
    }


def arrange(command: str, args: Sequence[str]) -> Arguments:
    parser = argparse.ArgumentParser(f"lightning {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("--ckpt_path")
    given, flags = parser.parse_known_args(["--help" if a == "--help_all" else a for a in args])
    configs = [read_config(name) for name in given.config]
    for name, config in zip(given.config, configs, strict=True):
        require(
            "methods" not in config, f"{name} is a recipe for lightning compare, not for {command}."
        )
    ordered = [*map(_as_flag, configs), *flags]
    recipe = "+".join(find_config(name).stem for name in given.config)

    if given.ckpt_path is None:
        asks_only = any(
            flag.startswith(("--help", "--print_")) or ".help" in flag for flag in flags
        )
        require(
            asks_only or command == "fit",
            f"{command} needs --ckpt_path. A fit prints the path of its checkpoint.",
        )
        require(
            asks_only or bool(recipe) or any(flag.split("=")[0] == "--model" for flag in flags),
            "Choose a recipe, as in --config cluster. To list them, run: lightning recipes",
        )
        return Arguments([command, *ordered], recipe)

    if given.ckpt_path == "last":
        given.ckpt_path = _newest_checkpoint(configs, flags)
    checkpoint = checkpoints.read(given.ckpt_path)
    stored = checkpoints.own_part(checkpoint)
    record = checkpoint.get(COMMAND_KEY, {})
    model = {"class_path": stored["class_path"], "init_args": stored["settings"]}
    options = {"model": model, **record.get("options", {})}
    if command == "fit" and (trainer := record.get("trainer")):
        at_hand = trainer["accelerator"] == "cpu" or torch.cuda.is_available()
        options["trainer"] = trainer if at_hand else {key: trainer[key] for key in _ARITHMETIC}
    table = None
    if "data" in options:
        table = FitsTable.of(options["data"], record.get("folder", "."))
        own = table.options if command == "fit" else dict.fromkeys(table.options)
        options["data"] = options["data"] | own | ({"label": None} if command == "predict" else {})
    ordered = [_as_flag(options), *ordered, f"--ckpt_path={given.ckpt_path}"]
    if command != "fit":
        # A trained model is what it is; only a resume has differences to refuse.
        ordered.append(_as_flag({"model": model}))
    return Arguments([command, *ordered], record.get("recipe", recipe), checkpoint, table)


def _as_flag(config: dict[str, Any]) -> str:
    return f"--config={json.dumps(config, default=str)}"


def _newest_checkpoint(configs: Sequence[dict[str, Any]], flags: Sequence[str]) -> str:
    trainers = [config.get("trainer") for config in configs]
    roots = [trainer.get("default_root_dir") for trainer in trainers if isinstance(trainer, dict)]
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--trainer.default_root_dir", dest="roots", action="append", default=roots)
    root = next(filter(None, reversed(parser.parse_known_args(flags)[0].roots)), ".")
    saved = list(Path(root, "checkpoints").glob("*/last.ckpt"))
    require(bool(saved), f"--ckpt_path last: there is no checkpoint in {root}/checkpoints.")
    return str(max(saved, key=lambda path: path.stat().st_mtime))
