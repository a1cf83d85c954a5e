"""An encoder on disk: a folder with JSON and safetensors, neither of which can hold code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from lightning_rbm.errors import InputError, require
from lightning_rbm.io.atomic import scratch_folder

# Format 2 added the decimal marks, more column types, and the paths of a user's classes.
# Format 3 added the density, and a classifier's decision rule.
# Format 4 added unskewed columns, column weights, and clusters as a mixture.
# Format 5 added the reference, the model card, and the names of clusters.
FORMAT = 5
DESCRIPTION = "encoder.json"
WEIGHTS = "weights.safetensors"


def write(folder: Path, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write an encoder's two files, with a checksum of both.

    Args:
        folder: Where to write.
        description: All but the tensors, as values that JSON can store.
        tensors: The state dict.
    """
    weights = safetensors.torch.save({name: t.cpu().clone() for name, t in tensors.items()})
    stored = {"format": FORMAT, **description}
    stored["sha256"] = _digest(stored, weights)
    folder.mkdir(parents=True, exist_ok=True)
    # Both files are written in full before either takes the place of an older one.
    with scratch_folder(folder, folder) as scratch:
        Path(scratch, WEIGHTS).write_bytes(weights)
        Path(scratch, DESCRIPTION).write_text(json.dumps(stored, indent=1), encoding="utf-8")
        for name in (WEIGHTS, DESCRIPTION):
            Path(scratch, name).replace(folder / name)


def read(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the description and the tensors in `folder`, after checking them."""
    for name in (DESCRIPTION, WEIGHTS):
        require((folder / name).is_file(), f"{folder} is not a saved encoder: it has no {name}.")
    damaged = f"The encoder in {folder} is cut short or altered. Copy it again from its source."
    try:
        stored = json.loads((folder / DESCRIPTION).read_bytes())
        require_known_format(stored["format"], FORMAT, f"The encoder in {folder}")
        digest = stored.pop("sha256")
    except InputError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(damaged) from error
    weights = (folder / WEIGHTS).read_bytes()
    require(digest == _digest(stored, weights), damaged)
    return stored, safetensors.torch.load(weights)


def require_known_format(found: int, known: int, what: str) -> None:
    """Refuse a file, which `what` names, if its format `found` is newer than `known`."""
    require(
        found <= known,
        f"{what} has format {found}, and this release reads up to {known}. Upgrade lightning-rbm.",
    )


def _digest(description: Mapping[str, Any], weights: bytes) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode() + weights).hexdigest()
