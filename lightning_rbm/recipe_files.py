"""The bundled recipes, by name."""

from pathlib import Path
from typing import Any

import yaml

from lightning_rbm.errors import InputError, require, suggestion

RECIPES = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.yaml"))}


def find_config(name: str) -> Path:
    """A YAML file or, if there is none of this name, a bundled recipe."""
    if (path := Path(name).expanduser()).is_file():
        return path
    if recipe := RECIPES.get(name.removesuffix(".yaml").removeprefix("recipes/")):
        return recipe
    raise InputError(f"{name!r} is no file and no recipe. {suggestion(name, [*RECIPES])}")


def read_config(name: str) -> dict[str, Any]:
    try:
        config = yaml.safe_load(find_config(name).read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None
    require(isinstance(config, dict), f"{name} is no recipe: it should map options to values.")
    return config
