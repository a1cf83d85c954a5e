"""`lightning recipes`."""

from argparse import Namespace

from lightning_rbm.cli.messages import command_line
from lightning_rbm.errors import require_choice
from lightning_rbm.storage.recipes import RECIPES


def recipes(options: Namespace) -> None:
    """List the bundled recipes, or print one."""
    if (name := options.name) is not None:
        require_choice("The recipe", name, [*RECIPES])
        print(RECIPES[name].read_text(encoding="utf-8"), end="")
        return
    for name, path in RECIPES.items():
        summary = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
        print(f"{name:20}{summary}")
    print(f"\nTo edit one: {command_line('recipes', 'cluster')} > mine.yaml")
