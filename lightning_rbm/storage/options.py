"""The options of releases 0.1 and 0.5 that are gone, in recipes and in checkpoints."""

from collections.abc import Mapping
from typing import Any

from lightning_rbm.errors import listing, notices

_GONE = ("density_epochs", "density_weight", "hidden_size", "components")
_GONE_HEADS = ("mixture", "linear", "kernel", "code")
_GONE_SCALINGS = ("clipped", "robust")
# Any other value of these made a model train plain RBMs by contrastive divergence, as it still does.
_NOT_OF_PAPERS = {
    "blocks": "neighbours",
    "layerwise": False,
    "visible_units": "auto",
    "cd_steps": 1,
    "persistent": False,
    "sampling": "none",
}
# Defaults that a run's config.yaml spelled out, and that suit only the models of those releases.
_OF_STACKS = {"hidden_units": "bernoulli", "weight_decay": 0, "eta": 0.03, "learning_rate": 0.02}
_OF_CLASSIFIERS = _OF_STACKS | {"eta": 0.1, "consistency": 0, "epochs": 8, "steps_per_epoch": 50}
_OF_DENSITIES = {"epochs": 12, "learning_rate": 0.03}


def current_options(
    options: Mapping[str, Any], is_old: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """Return a model's `options` without those that are gone, and the names of what was left out.

    Options that are known to be old, by `is_old` or by one that is gone, also lose their old defaults.
    """
    gone = [name for name in _GONE if name in options]
    gone += ["heads"] * (options.get("heads") in _GONE_HEADS)
    is_default = all(options.get(name, usual) == usual for name, usual in _NOT_OF_PAPERS.items())
    if (is_old or gone) and is_default and options.get("heads") != "views":
        defaults = _OF_CLASSIFIERS if "heads" in options else _OF_STACKS
        if options.keys() & {"hidden_size", "components"}:
            defaults = _OF_DENSITIES | {"members": 8 if options.get("hidden_size") == 4 else 4}
        gone += [name for name, value in defaults.items() if options.get(name, None) == value]
        gone += ["head_steps"] * ("head_steps" in options)
    return {name: value for name, value in options.items() if name not in gone}, gone


def current_scaling(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return some data `options` with "auto" for a scaling that is gone, and what was replaced."""
    given = options.get("scaling")
    by_view = given if isinstance(given, Mapping) else {None: given}
    if not any(scaling in _GONE_SCALINGS for scaling in by_view.values()):
        return dict(options), []
    current = {view: "auto" if old in _GONE_SCALINGS else old for view, old in by_view.items()}
    return {**options, "scaling": current.get(None, current)}, ["scaling"]


def recipe_1_to_2(recipe: dict[str, Any]) -> dict[str, Any]:
    """Format 2 has the options of the one machine. A comparison's recipe holds several models."""
    gone: list[str] = []

    def current(section: Any, name: str = "") -> Any:
        if not isinstance(section, dict):
            return section
        section, changed = current_scaling(section)
        gone.extend(changed)
        if name in ("model", "init_args", "grid"):
            section, changed = current_options(section)
            gone.extend(changed)
        return {key: current(value, key) for key, value in section.items()}

    recipe = current(recipe)
    if gone:
        notices.info(
            "This recipe is from an earlier release. Today's defaults take the place of its %s.",
            listing(dict.fromkeys(gone), 20),
        )
    return recipe
