"""An encoder on disk: a folder with JSON and safetensors, neither of which can hold code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from lightning_rbm.errors import InputError, require
from lightning_rbm.inference.machine import MachineModel
from lightning_rbm.inference.plain import PlainModel
from lightning_rbm.io.atomic import scratch_folder
from lightning_rbm.readouts import Clusters, LabelReadout, Mixture, ViewHeads
from lightning_rbm.storage.formats import Format
from lightning_rbm.storage.legacy.heads import MixedHeads
from lightning_rbm.storage.legacy.model import DecoderModel, DensityModel
from lightning_rbm.storage.migrations import StoredEncoder, encoder_1_to_5, encoder_5_to_6

FORMAT = Format(6, {1: encoder_1_to_5, 5: encoder_5_to_6})
# The classes of models and of bundled read-outs, by their stored names.
MODELS = {cls.kind: cls for cls in (MachineModel, PlainModel, DecoderModel, DensityModel)}
READOUTS = {cls.kind: cls for cls in (Clusters, Mixture, LabelReadout, ViewHeads, MixedHeads)}
DESCRIPTION = "encoder.json"
WEIGHTS = "weights.safetensors"


def write(folder: Path, description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write an encoder's two files, with a checksum of both."""
    weights = safetensors.torch.save({name: t.cpu().clone() for name, t in tensors.items()})
    stored = {**FORMAT.stamp, **description}
    stored["sha256"] = _digest(stored, weights)
    folder.mkdir(parents=True, exist_ok=True)
    # Both files are written in full before either takes the place of an older one.
    with scratch_folder(folder, folder) as scratch:
        Path(scratch, WEIGHTS).write_bytes(weights)
        Path(scratch, DESCRIPTION).write_text(json.dumps(stored, indent=1), encoding="utf-8")
        for name in (WEIGHTS, DESCRIPTION):
            Path(scratch, name).replace(folder / name)


def read(folder: Path) -> StoredEncoder:
    """Check the encoder in `folder`, and return it in today's layout."""
    for file in (DESCRIPTION, WEIGHTS):
        require((folder / file).is_file(), f"{folder} is not a saved encoder: it has no {file}.")
    name = f"The encoder in {folder}"
    damaged = f"{name} is cut short or altered. Copy it again from its source."
    try:
        stored = json.loads((folder / DESCRIPTION).read_bytes())
        FORMAT.check(stored, name)  # First, since a later format may have another checksum.
        digest = stored.pop("sha256")
    except InputError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(damaged) from error
    weights = (folder / WEIGHTS).read_bytes()
    require(digest == _digest(stored, weights), damaged)
    return FORMAT.migrate(StoredEncoder(stored, safetensors.torch.load(weights)), stored, name)


def _digest(description: Mapping[str, Any], weights: bytes) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode() + weights).hexdigest()
