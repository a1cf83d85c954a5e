"""This package's part of a Lightning checkpoint, which is under the key `KEY`."""

import pickle
import zipfile
from collections.abc import Mapping
from typing import Any

import torch

from lightning_rbm.errors import InputError, require
from lightning_rbm.storage import encoders, migrations
from lightning_rbm.storage.checkpoint_files import open_file_system
from lightning_rbm.storage.formats import Format
from lightning_rbm.storage.migrations import KEY, Checkpoint, StoredEncoder

FORMAT = Format(8, {1: migrations.checkpoint_1_to_6, 6: migrations.checkpoint_6_to_8})


def add(checkpoint: Checkpoint, encoder: dict[str, Any], **own: Any) -> None:
    """Add this package's part to a checkpoint: the encoder's description and the fit's state."""
    checkpoint[KEY] = FORMAT.stamp | own | {"encoder": encoders.FORMAT.stamp | encoder}


def read(path: str) -> Checkpoint:
    """Load and migrate a checkpoint, without running any code that it may hold."""
    files, name = open_file_system(path)
    require(files.isfile(name), f"There is no checkpoint {path}.")
    try:
        with files.open(name) as file:
            with zipfile.ZipFile(file) as archive:  # torch does not check the checksums it writes.
                require(archive.testzip() is None, "A checksum is wrong.")
            file.seek(0)
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is not opened, as it holds objects that could run code. A callback's state "
            "must be tensors and plain values."
        ) from error
    except Exception as error:  # What torch raises depends on where the damage is.
        raise InputError(f"{path} is cut short, altered, or not a checkpoint.") from error
    return migrated(checkpoint, f"The checkpoint {path}")


def migrated(checkpoint: Checkpoint, name: str = "The checkpoint") -> Checkpoint:
    """Convert a checkpoint of any release to the current format."""
    is_ours = isinstance(checkpoint, Mapping) and KEY in checkpoint
    require(is_ours, f"{name} was not written by a lightning_rbm model.")
    checkpoint = FORMAT.migrate(checkpoint, checkpoint[KEY], name)
    own, prefix = checkpoint[KEY], "encoder."
    state = dict(checkpoint["state_dict"])
    tensors = {n.removeprefix(prefix): state.pop(n) for n in [*state] if n.startswith(prefix)}
    stored = StoredEncoder(own["encoder"], tensors)
    description, tensors = encoders.FORMAT.migrate(stored, own["encoder"], name)
    checkpoint = checkpoint | {"state_dict": {prefix + n: t for n, t in tensors.items()} | state}
    checkpoint[KEY] = own | FORMAT.stamp | {"encoder": description | encoders.FORMAT.stamp}
    return checkpoint
