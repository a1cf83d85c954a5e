"""Finding and reading recipes: the bundled ones, a user's YAML files, and a run's config.yaml."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from lightning_rbm.errors import InputError, require, suggestion
from lightning_rbm.storage.formats import Format
from lightning_rbm.storage.options import recipe_1_to_2

FORMAT: Format[dict[str, Any]] = Format(2, {1: recipe_1_to_2})
RECIPES = {p.stem: p for p in sorted((Path(__file__).parents[1] / "recipes").glob("*.yaml"))}

# A comment, so that the file stays a plain recipe. One without it has format 1.
_STAMP = "# Written by lightning-rbm {release}, in recipe format {format}.\n"
_STAMP_PATTERN = re.compile(_STAMP.format(release=r"(\S+)", format=r"(\d+)").strip().encode())

# LightningCLI's top-level sections: the model argument that each sets, and the module in which a
# bare class name is looked up.
_MODEL_SECTIONS = {
    "optimizer": ("optimizer", "torch.optim"),
    "lr_scheduler": ("schedule", "torch.optim.lr_scheduler"),
}


class _Loader(yaml.SafeLoader):
    """PyYAML alone would read 1e-3 as text, and a column called 2020-01-01 as a date."""


_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, "+-.0123456789")
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def find_config(name: str) -> Path:
    """Return the YAML file called `name` or, if there is none, the bundled recipe."""
    if (path := Path(name).expanduser()).is_file():
        return path
    if recipe := RECIPES.get(name.removesuffix(".yaml").removeprefix("recipes/")):
        return recipe
    raise InputError(f"{name!r} is neither a file nor a recipe. {suggestion(name, [*RECIPES])}")


def recipe_name(names: Iterable[str]) -> str:
    """Return one short name for the configs in `names`, such as "cluster+mine"."""
    return "+".join(find_config(name).stem for name in names)


def stamped(config: str) -> str:
    """Prefix a recipe's YAML with a comment that says which release wrote it."""
    return _STAMP.format(**FORMAT.stamp) + config


def read_config(name: str) -> dict[str, Any]:
    """Read a YAML file or a bundled recipe, without its empty sections.

    The sections `optimizer` and `lr_scheduler` become the model's arguments `optimizer` and
    `schedule`, and replace any values that the recipe gives for those.
    """
    text = find_config(name).read_bytes()
    try:
        config = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None
    require(isinstance(config, dict), f"{name} is not a recipe: it should map options to values.")
    found = _STAMP_PATTERN.match(text)
    stamp = {"release": found[1].decode(), "format": int(found[2])} if found else {"format": 1}
    config = FORMAT.migrate(config, stamp, f"The recipe {name}")
    # A section whose lines are all commented out is read as None.
    if isinstance(model := config.get("model"), dict):
        config["model"] = {key: value for key, value in model.items() if value is not None} or None
    config = {key: value for key, value in config.items() if value is not None}
    for section, (argument, module) in _MODEL_SECTIONS.items():
        if section in config:
            _model_arguments(config, name)[argument] = _full_path(config.pop(section), module)
    return config


def _model_arguments(config: dict[str, Any], name: str) -> dict[str, Any]:
    """The mapping in the config that holds the model's arguments, added if there is none."""
    if isinstance(model := config.setdefault("model", {}), str):
        model = config["model"] = {"class_path": model}
    if isinstance(model, dict) and (not model or model.keys() & {"class_path", "init_args"}):
        model = model.setdefault("init_args", {})
    require(isinstance(model, dict), f"In {name}, the model's arguments should be a mapping.")
    return model


def _full_path(named: Any, module: str) -> Any:
    """Prefix a bare class name with its module, in a class path or a mapping that has one."""
    if isinstance(named, dict) and "class_path" in named:
        return named | {"class_path": _full_path(named["class_path"], module)}
    return f"{module}.{named}" if isinstance(named, str) and "." not in named else named
