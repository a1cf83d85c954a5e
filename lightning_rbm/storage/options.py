"""The options of releases 0.1 and 0.5 that are gone, in recipes and in checkpoints."""

from collections.abc import Mapping
from typing import Any

from lightning_rbm.errors import listing, notices

_GONE = ("density_epochs", "density_weight")
_OF_MIXTURES = ("hidden_size", "components")
_OF_BLOCKS = ("neighbours", "metric_rounds", "block_size", "block_rows", "block_weight", "push")
# By the model's class, since a user's own may have such arguments. "" is for one that is not named.
_GONE_FROM = {
    "": _OF_MIXTURES,
    "DensityRBM": _OF_MIXTURES,
    "RegressionRBM": _OF_MIXTURES,
    "RBMModule": (*_OF_BLOCKS, "view_block_weight", "steps_per_epoch"),
}
_GONE_HEADS = ("mixture", "linear", "kernel", "code")
_GONE_SCALINGS = ("clipped", "robust")
# Any other value of these made a model train plain RBMs by contrastive divergence, as it does now.
_NOT_OF_PAPERS = {
    "blocks": "neighbours",
    "layerwise": False,
    "visible_units": "auto",
    "cd_steps": 1,
    "persistent": False,
    "sampling": "none",
    "heads": "auto",
}
# Defaults that a run's config.yaml spelled out, and that suit only the models of those releases.
_OF_STACKS = {"hidden_units": "bernoulli", "weight_decay": 0, "learning_rate": 0.02}
_OLD_DEFAULTS: dict[str, dict[str, Any]] = {
    "MCAE": _OF_STACKS | {"eta": 0.03},
    "ExpPCRBM": _OF_STACKS | {"eta": 0.1, "consistency": 0, "epochs": 8},
    "DensityRBM": {"epochs": 12, "learning_rate": 0.03, "members": 4},
    "RegressionRBM": {"epochs": 12, "learning_rate": 0.03, "members": 8},
}


def current_options(
    options: Mapping[str, Any], model: str, is_old: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """Return the `options` of the class `model` without those that are gone, and their names.

    Options that are known to be old, by `is_old` or by one that is gone, also lose their old
    defaults, if the model is now a machine.
    """
    gone = [name for name in (*_GONE, *_GONE_FROM.get(model, ())) if name in options]
    gone += ["heads"] * (options.get("heads") in _GONE_HEADS)
    kept = {name: value for name, value in options.items() if name not in gone}
    is_default = all(kept.get(name, usual) == usual for name, usual in _NOT_OF_PAPERS.items())
    is_old |= model == "MCAE" and kept.get("eta") == 0.03  # As the recipe cluster had it.
    if (is_old or gone) and is_default:
        gone += [n for n, value in _OLD_DEFAULTS.get(model, {}).items() if kept.get(n) == value]
        if "head_steps" in kept and (model == "ExpPCRBM" or "heads" in gone):
            gone.append("head_steps")
    return {name: value for name, value in kept.items() if name not in gone}, gone


def model_of(settings: Mapping[str, Any]) -> str:
    """The bundled class that an old checkpoint's model, with these `settings`, derives from."""
    if "hidden_sizes" not in settings:
        return "RegressionRBM" if "density_weight" in settings else "DensityRBM"
    return "MCAE" if "readout" in settings else "ExpPCRBM" if "heads" in settings else "RBMModule"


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

    def current(section: Any, name: str = "", model: str = "") -> Any:
        if not isinstance(section, dict):
            return section
        section, changed = current_scaling(section)
        gone.extend(changed)
        if name in ("model", "init_args", "grid"):
            section, changed = current_options(section, model)
            gone.extend(changed)
        path = str(section.get("class_path", ""))
        model = path.rpartition(".")[2] if path.startswith("lightning_rbm.") else path
        return {key: current(value, key, model) for key, value in section.items()}

    recipe = current(recipe)
    if gone:
        notices.info(
            "This recipe is from an earlier release. Today's defaults take the place of its %s.",
            listing(dict.fromkeys(gone), 20),
        )
    return recipe
