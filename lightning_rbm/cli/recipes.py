"""`lightning recipes`."""

import argparse
from collections.abc import Sequence

from lightning_rbm.errors import require_choice
from lightning_rbm.recipe_files import RECIPES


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
        print(f"{name:20}{summary}")
    print("\nTo edit one: lightning recipes cluster > mine.yaml")
