"""The bundled recipes, by name."""

import re
from pathlib import Path
from typing import Any

import yaml

from lightning_rbm.errors import InputError, require, suggestion

RECIPES = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}


class _Loader(yaml.SafeLoader):
    """PyYAML alone would read 1e-3 as text, and a column called 2020-01-01 as a date."""


_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, "+-.0123456789")
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def find_config(name: str) -> Path:
    """A YAML file or, if there is none of this name, a bundled recipe."""
    if (path := Path(name).expanduser()).is_file():
        return path
    if recipe := RECIPES.get(name.removesuffix(".yaml").removeprefix("recipes/")):
        return recipe
    raise InputError(f"{name!r} is no file and no recipe. {suggestion(name, [*RECIPES])}")


def read_config(name: str) -> dict[str, Any]:
    try:
        config = yaml.load(find_config(name).read_bytes(), _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None
    require(isinstance(config, dict), f"{name} is no recipe: it should map options to values.")
    # What is left of a section whose lines are all commented out.
    if isinstance(model := config.get("model"), dict):
        config["model"] = {key: value for key, value in model.items() if value is not None} or None
    return {key: value for key, value in config.items() if value is not None}
