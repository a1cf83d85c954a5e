"""From each released format to the next. None of these functions changes its argument.

| Release | Encoder | Checkpoint |
|---------|---------|------------|
| 0.1     | 1       | 1          |
| 0.5     | 5       | 6          |
| 0.6     | 6       | 8          |
"""

import math
from typing import Any, NamedTuple

from torch import Tensor

from lightning_rbm.storage.options import current_options, current_scaling, model_of

# Where a Lightning checkpoint has the model's part, and the command's run id and options.
KEY, COMMAND_KEY = "lightning_rbm", "lightning_rbm_command"

Checkpoint = dict[str, Any]


class StoredEncoder(NamedTuple):
    """An encoder as plain data.

    Attributes:
        description: Everything except the tensors, as values that JSON can store.
        tensors: The tensors, by name.
    """

    description: dict[str, Any]
    tensors: dict[str, Tensor]


def encoder_1_to_5(stored: StoredEncoder) -> StoredEncoder:
    """Format 5 added the density, the model card, the arcsinh transform and cluster names."""
    description = dict(stored.description)
    schema, readout = description["schema"], description["readout"]
    views = [
        view | {"numbers": [number | {"origin": 0.0, "width": 0.0} for number in view["numbers"]]}
        for view in schema["views"]
    ]
    description["schema"] = schema | {"views": views, "decimal_marks": {}, "left_out": {}}
    if readout and readout["kind"] == "clusters":
        description["readout"] = readout | {"names": [], "next_number": len(readout["classes"])}
    return StoredEncoder(description | {"density": None, "card": None}, stored.tensors)


def encoder_5_to_6(stored: StoredEncoder) -> StoredEncoder:
    """Format 6 names its kind of model, and holds that model's parts under one name."""
    description = dict(stored.description)
    description["schema"] = description["schema"] | {"missing_values": {}, "identifiers": {}}
    has_density, _ = description.pop("density"), description.pop("decoder")
    description["model"] = {
        # A plain RBM of those releases had no decoder, but scored rows as the others did.
        "kind": "mixture density" if has_density else "stacks with a decoder",
        "hidden_sizes": description.pop("hidden_sizes"),
        "hidden_units": description.pop("hidden_units"),
        "custom_units": description.pop("custom_units", {}),
    }

    def renamed(name: str) -> str:
        name = name.replace("density.intervals.", "intervals.")
        return f"model.{name}" if name.startswith(("stacks.", "decoder.", "density.")) else name

    tensors = {renamed(name): tensor for name, tensor in stored.tensors.items()}
    if (description["readout"] or {}).get("kind") == "mixture":  # The scaling did its clipping.
        centre = tensors["readout.centre"]
        tensors["readout.limits"] = centre + centre.new_tensor([[-math.inf], [math.inf]])
        tensors["readout.length"] = centre.new_zeros(())
    return StoredEncoder(description, tensors)


def checkpoint_1_to_6(checkpoint: Checkpoint) -> Checkpoint:
    """Format 6 has an encoder of format 5, and remembers the format in which its fit began."""
    own = checkpoint[KEY]
    added = {
        "first_format": 1,
        "encoder": encoder_1_to_5(StoredEncoder(own["encoder"], {})).description,
        "reference": {},
        "first_epoch": 0,
        "arithmetic": own.get("arithmetic", {}),
        "lacks_structure": False,
        "training": {"count_curve": {}, "other_processes": []} | own["training"],
    }
    if COMMAND_KEY in checkpoint:
        checkpoint = checkpoint | {COMMAND_KEY: {"folder": "."} | checkpoint[COMMAND_KEY]}
    return checkpoint | {KEY: own | added}


def checkpoint_6_to_8(checkpoint: Checkpoint) -> Checkpoint:
    """Format 8 has the machine's settings, and says if its fit was finalized or has ended."""
    own = checkpoint[KEY] | {"inherited": ["schema"]}
    own.pop("density_epochs", None)  # It repeated the setting.
    if own.pop("first_format") == 1:
        own = _with_first_defaults(own)
    encoder = own["encoder"] = own["encoder"] | {"format": 5}
    is_finalized = any(encoder[part] for part in ("decoder", "readout", "density", "card"))
    old = own["settings"]
    settings, gone = current_options(old, model_of(old), is_old=True)
    epochs = old["epochs"] * (len(encoder["hidden_sizes"]) if old.get("layerwise") else 1)
    is_due = checkpoint["epoch"] + 1 - own["first_epoch"] >= epochs
    has_converged = own["training"].get("progress", {}).get("stale_epochs", 0) >= 5  # A density.
    has_ended = is_finalized and (is_due or has_converged)
    changed: dict[str, Any] = {"is_finalized": is_finalized, "has_ended": has_ended}
    changed["trained_on"] = own["trained_on"] | {"group": None, "time": None}
    if encoder["hidden_sizes"]:  # The stacks that a resume keeps were trained with these units.
        settings["hidden_units"] = encoder["hidden_units"]
    else:  # A density had no stacks, and an unfinished one gives no model now.
        settings["hidden_sizes"] = [128, 32]
        changed["trained_layers"] = 2 * is_finalized
    if settings.get("blocks") == "neighbours" and settings.get("steps_per_epoch", 0) is None:
        settings["steps_per_epoch"] = 35 if len(encoder["schema"]["views"]) == 1 else 25
    defaults: tuple[str, ...] = ("eta", "hidden_units", "weight_decay", "consistency", "head_steps")
    defaults += ("epochs", "steps_per_epoch", "learning_rate")
    inherited = [name for name in (*own["inherited"], *defaults) if name in (*settings, "schema")]
    arguments = checkpoint.get("hyper_parameters", {})
    checkpoint = checkpoint | {
        KEY: own | changed | {"settings": settings, "inherited": inherited},
        "hyper_parameters": {n: value for n, value in arguments.items() if n not in gone}
        | settings,
        "state_dict": {
            n: t for n, t in checkpoint["state_dict"].items() if not n.startswith("rbm.")
        },
    }
    if COMMAND_KEY in checkpoint:
        command = checkpoint[COMMAND_KEY]
        options = command["options"] | {"data": current_scaling(command["options"]["data"])[0]}
        checkpoint[COMMAND_KEY] = command | {"options": options}
    return checkpoint


def _with_first_defaults(own: dict[str, Any]) -> dict[str, Any]:
    """Spell out the defaults of release 0.1, for a fit that it began."""
    settings, encoder, schema = own["settings"], own["encoder"], own["encoder"]["schema"]
    defaults: dict[str, Any] = {"readout": "graph"} if settings.get("readout") == "graph" else {}
    if settings["steps_per_epoch"] is None:
        defaults["steps_per_epoch"] = 50 if len(schema["views"]) == 1 else 25
    if "n_clusters" in settings and settings["blocks"] == "neighbours":
        views = [*map(_with_equal_weights, schema["views"])]
        encoder = encoder | {"schema": schema | {"views": views}}
    inherited = [*own["inherited"], *defaults]
    return own | {"settings": settings | defaults, "inherited": inherited, "encoder": encoder}


def _with_equal_weights(view: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1 did not weigh a clustering's columns by their relevance."""
    names = [column["name"] for column in view["numbers"] + view["categories"]]
    return view | {"column_weights": dict.fromkeys(names, 1.0)}
