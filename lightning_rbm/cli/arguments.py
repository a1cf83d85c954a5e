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
    checkpoint: dict[str, Any] | None


def to_remember(config: str) -> dict[str, Any]:
    """From a fit's whole configuration, in YAML."""
    given = yaml.safe_load(config)
    return {
        "options": {key: given[key] for key in _REMEMBERED},
        "trainer": {key: given["trainer"][key] for key in _ARITHMETIC + _HARDWARE},
    }


def arrange(command: str, args: Sequence[str]) -> Arguments:
    parser = argparse.ArgumentParser(f"lightning {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("--ckpt_path")
    given, flags = parser.parse_known_args(["--help" if a == "--help_all" else a for a in args])
    for name in given.config:
        is_comparison = "methods" in read_config(name)
        require(not is_comparison, f"{name} is a recipe for lightning compare, not for {command}.")
    configs = [find_config(name) for name in given.config]
    ordered = [*(f"--config={path}" for path in configs), *flags]
    recipe = "+".join(path.stem for path in configs)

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
        return Arguments([command, *ordered], recipe, None)

    if given.ckpt_path == "last":
        saved = list(Path("checkpoints").glob("*/last.ckpt"))
        require(bool(saved), "--ckpt_path last: there is no checkpoint in ./checkpoints.")
        given.ckpt_path = str(max(saved, key=lambda path: path.stat().st_mtime))
    checkpoint = checkpoints.read(given.ckpt_path)
    stored = checkpoints.own_part(checkpoint)
    record = checkpoint.get(COMMAND_KEY, {})
    model = {"class_path": stored["class_path"], "init_args": stored["settings"]}
    options = {"model": model, **record.get("options", {})}
    if command == "fit" and (trainer := record.get("trainer")):
        at_hand = trainer["accelerator"] == "cpu" or torch.cuda.is_available()
        options["trainer"] = trainer if at_hand else {key: trainer[key] for key in _ARITHMETIC}
    if command == "predict" and "data" in options:
        options["data"] = options["data"] | {"label": None}
    ordered = [f"--config={json.dumps(options)}", *ordered, f"--ckpt_path={given.ckpt_path}"]
    if command != "fit":
        # A trained model is what it is; only a resume has differences to refuse.
        ordered.append(f"--config={json.dumps({'model': model})}")
    return Arguments([command, *ordered], record.get("recipe", recipe), checkpoint)
