"""Merging a training command's options: the checkpoint's first, then recipes, then flags."""

import argparse
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml

from lightning_rbm.cli.commands import READ_OPTIONS, add_import_option, import_modules
from lightning_rbm.cli.project import Project
from lightning_rbm.errors import require
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.io.reader import TableReader, file_of, relocated
from lightning_rbm.storage import checkpoint_files, checkpoints
from lightning_rbm.storage.migrations import COMMAND_KEY
from lightning_rbm.storage.recipes import read_config, recipe_name

# The sections of a fit's configuration that a checkpoint stores, besides the model's arguments.
_STORED_SECTIONS = ("seed_everything", "data", "registry", "run")
# The Trainer's options that change the weights. `num_nodes` does too, but needs its launcher.
_NUMERICS, _HARDWARE = ("precision", "limit_train_batches"), ("accelerator", "devices")


class TrainingFiles:
    """The --data options that describe a fit's own files. They apply to no other file.

    Args:
        data: All the --data options of the fit.
        project: The fit's working directory, where its relative paths start.
    """

    def __init__(self, data: Mapping[str, Any], project: Project) -> None:
        found = project.find

        self.options: dict[str, Any] = {name: data.get(name) for name in READ_OPTIONS}
        self.options["path"] = data["path"] and found(data["path"])
        if data["views"]:
            self.options["views"] = {v: relocated(o, found) for v, o in data["views"].items()}
        # Any other mapping is YAML's reading of a column name that has a colon.
        if isinstance(data["label"], Mapping) and "file" in data["label"]:
            self.options["label"] = relocated(data["label"], found)

    @property
    def paths(self) -> Iterable[str]:
        """Every file that the fit read."""
        own = self.options
        reader = TableReader(own["path"], own.get("label"), own.get("views", {}), ReadOptions())
        return reader.files.values()

    def defaults_for(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The stored --data options to fill in, unless the user has named another table."""
        own = self.options
        if given["path"] is not None:
            if _resolved(given["path"]) != _resolved(own["path"]):
                return {}
        elif given["views"] != own.get("views") and any(
            map(file_of, (given["views"] or {}).values())
        ):
            return {}
        if given["sheet"] not in (None, own["sheet"]):
            own = {"path": own["path"]}
        return {name: value for name, value in own.items() if given[name] is None}


@dataclass(frozen=True)
class Arguments:
    """A training command, ready to parse.

    Args:
        ordered: The command and its options for LightningCLI. Later ones override earlier ones.
        recipe: The name of the recipe, or "" without one.
        checkpoint_path: The file of --ckpt_path, which `ordered` leaves out.
        checkpoint: Its contents.
        training_files: The files of the fit that wrote the checkpoint.
    """

    ordered: list[str]
    recipe: str
    checkpoint_path: str | None = None
    checkpoint: dict[str, Any] | None = None
    training_files: TrainingFiles | None = None


def options_to_store(config: str) -> dict[str, Any]:
    """What a checkpoint keeps of a fit's whole configuration, which is given as YAML."""
    given = yaml.safe_load(config)
    return {
        "folder": str(Path.cwd()),
        "options": {key: given[key] for key in _STORED_SECTIONS},
        "trainer": {key: given["trainer"][key] for key in _NUMERICS + _HARDWARE},
    }


def needs_label(command: str, checkpoint: Mapping[str, Any]) -> bool:
    """Predicting needs the label only for an unfinished model, which checks its table by it."""
    return command != "predict" or not checkpoint[checkpoints.KEY]["is_finalized"]


def merge_arguments(command: str, args: Sequence[str]) -> Arguments:
    """Read the recipes and the checkpoint that `args` name, and put all options in order."""
    parser = argparse.ArgumentParser(f"lightning {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("--ckpt_path")
    add_import_option(parser)
    given, flags = parser.parse_known_args(["--help" if a == "--help_all" else a for a in args])
    import_modules(given.imports)
    configs = [read_config(name) for name in given.config]
    for name, config in zip(given.config, configs, strict=True):
        require(
            "methods" not in config, f"{name} is a recipe for lightning compare, not for {command}."
        )
    paths = [*(config.pop("ckpt_path", None) for config in configs), given.ckpt_path]
    path = next((str(path) for path in reversed(paths) if path is not None), None)
    ordered = [*map(_as_flag, configs), *flags]
    recipe = recipe_name(given.config)

    if path is None:
        if not any(flag.startswith(("--help", "--print_")) or ".help" in flag for flag in flags):
            require(
                command == "fit",
                f"{command} needs --ckpt_path. A fit prints the path of its checkpoint.",
            )
            require(
                bool(recipe) or any(flag.split("=")[0] == "--model" for flag in flags),
                "Choose a recipe, as in --config cluster. To list them, run: lightning recipes",
            )
        return Arguments([command, *ordered], recipe)

    path = _newest_checkpoint(configs, flags) if path == "last" else path
    checkpoint = checkpoints.read(path)
    stored = checkpoint[checkpoints.KEY]
    record = checkpoint.get(COMMAND_KEY, {})
    model = {"class_path": stored["class_path"], "init_args": stored["settings"]}
    options = {"model": model, **record.get("options", {})}
    if command == "fit" and (trainer := record.get("trainer")):
        available = trainer["accelerator"] == "cpu" or torch.cuda.is_available()
        options["trainer"] = trainer if available else {key: trainer[key] for key in _NUMERICS}
    files = None
    if "data" in options:
        # Except in a resume, these stay unset until it is known which table the command reads.
        project = Project(record["folder"], record["run_id"], path)
        files = TrainingFiles(options["data"], project)
        own = files.options if command == "fit" else dict.fromkeys(files.options)
        options["data"] = options["data"] | own
        if not needs_label(command, checkpoint):
            options["data"]["label"] = None
    ordered = [_as_flag(options), *ordered]
    if command != "fit":
        # Nothing overrides a trained model's arguments. A resume refuses changes to them instead.
        ordered.append(_as_flag({"model": model}))
    return Arguments([command, *ordered], record.get("recipe", recipe), path, checkpoint, files)


def _as_flag(config: dict[str, Any]) -> str:
    return f"--config={json.dumps(config, default=str)}"


def _newest_checkpoint(configs: Sequence[dict[str, Any]], flags: Sequence[str]) -> str:
    trainers = [config.get("trainer") for config in configs]
    roots = [trainer.get("default_root_dir") for trainer in trainers if isinstance(trainer, dict)]
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--trainer.default_root_dir", dest="roots", action="append", default=roots)
    root = next(filter(None, reversed(parser.parse_known_args(flags)[0].roots)), ".")
    return checkpoint_files.newest(str(root))


def _resolved(path: Any) -> Path:
    return Path(str(path)).expanduser().resolve()
