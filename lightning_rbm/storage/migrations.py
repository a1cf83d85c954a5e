"""From each released format to the next. None of these functions changes its argument.

| Release | Encoder | Checkpoint |
|---------|---------|------------|
| 0.1     | 1       | 1          |
| 0.5     | 5       | 6          |
"""

from typing import Any, NamedTuple

from torch import Tensor

# Where a Lightning checkpoint has the model's part, and the command's run id and options.
KEY, COMMAND_KEY = "lightning_rbm", "lightning_rbm_command"

Checkpoint = dict[str, Any]


class StoredEncoder(NamedTuple):
    """An encoder as plain data.

    Attributes:
        description: All but the tensors, as values that JSON can store.
        tensors: The tensors, by name.
    """

    description: dict[str, Any]
    tensors: dict[str, Tensor]


def encoder_1_to_5(stored: StoredEncoder) -> StoredEncoder:
    """Format 5 added the density, the model card, unskewed columns and the names of clusters."""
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


def checkpoint_6_to_7(checkpoint: Checkpoint) -> Checkpoint:
    """Format 7 states the defaults of release 0.1 as settings, and its encoder's own format."""
    own = dict(checkpoint[KEY])
    own.pop("density_epochs", None)  # It repeated the setting.
    settings, encoder = own["settings"], own["encoder"]
    defaults: dict[str, Any] = {}
    if own.pop("first_format") == 1:
        defaults["density_epochs"] = 0
        if settings["steps_per_epoch"] is None:
            defaults["steps_per_epoch"] = 50 if len(encoder["schema"]["views"]) == 1 else 25
        if settings.get("readout") == "graph":
            defaults["readout"] = "graph"
        if "n_clusters" in settings and settings["blocks"] == "neighbours":
            views = [*map(_with_equal_weights, encoder["schema"]["views"])]
            encoder = encoder | {"schema": encoder["schema"] | {"views": views}}
    changed = {
        "settings": settings | defaults,
        "inherited": ["schema", *defaults],
        "encoder": encoder | {"format": 5},
    }
    return checkpoint | {KEY: own | changed}


def _with_equal_weights(view: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1 did not weigh a clustering's columns by their relevance."""
    names = [column["name"] for column in view["numbers"] + view["categories"]]
    return view | {"column_weights": dict.fromkeys(names, 1.0)}
