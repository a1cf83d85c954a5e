"""Migrating the removed options of releases 0.1 and 0.5, in recipes and in checkpoints."""

from collections.abc import Mapping
from typing import Any

from lightning_rbm.errors import listing, notices

_GONE = ("density_epochs", "density_weight")
_OF_MIXTURES = ("hidden_size", "components")
_OF_BLOCKS = ("neighbours", "metric_rounds", "block_size", "block_rows", "block_weight", "push")
# By model class, since a user's class may still take these. "" stands for an unnamed class.
_GONE_FROM = {
    "": _OF_MIXTURES,
    "DensityRBM": _OF_MIXTURES,
    "RegressionRBM": _OF_MIXTURES,
    "RBMModule": (*_OF_BLOCKS, "view_block_weight", "steps_per_epoch"),
}
_GONE_HEADS = ("mixture", "linear", "kernel", "code")
_GONE_SCALINGS = ("clipped", "robust")
# Any other value of these options selects plain RBMs with contrastive divergence, then and now.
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
    """Drop a model's removed options. Return the rest, and the names that were dropped.

    If the options come from an old release and now select the default model, the old defaults among
    them are dropped too. `is_old`, or any removed option, shows that they are old.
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
    """Infer from an old checkpoint's settings which bundled class its model derives from."""
    if "hidden_sizes" not in settings:
        return "RegressionRBM" if "density_weight" in settings else "DensityRBM"
    return "MCAE" if "readout" in settings else "ExpPCRBM" if "heads" in settings else "RBMModule"


def current_scaling(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Replace a removed scaling by "auto". Return the data options, and the names changed."""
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
