"""`lightning recipes`, and recipes by name."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from lightning_rbm.errors import InputError, require_choice, suggestion

RECIPES = {
    path.stem: path for path in sorted((Path(__file__).parents[1] / "recipes").glob("*.yaml"))
}


def find_config(name: str) -> Path:
    """A YAML file or, if there is none of this name, a bundled recipe."""
    if (path := Path(name).expanduser()).is_file():
        return path
    if recipe := RECIPES.get(name.removesuffix(".yaml").removeprefix("recipes/")):
        return recipe
    raise InputError(f"--config: {name!r} is no file and no recipe. {suggestion(name, [*RECIPES])}")


def run(command: str, args: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(f"lightning {command}")
    parser.add_argument("name", nargs="?", help="the recipe to print")
    name = parser.parse_args(args).name
    if name is not None:
        require_choice("The recipe", name, [*RECIPES])
        print(RECIPES[name].read_text(encoding="utf-8"), end="")
        return
    for name, path in RECIPES.items():
        summary = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
        print(f"{name:14}{summary}")
    print("\nTo edit one: lightning recipes cluster > mine.yaml")
