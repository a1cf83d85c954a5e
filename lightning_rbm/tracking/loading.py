"""Loading an encoder from the registry or from a folder."""

import os
import re
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import InputError, require
from lightning_rbm.tracking.location import without_passwords

_ENCODER = "artifacts/encoder"


def load(uri: str | os.PathLike[str], tracking_uri: str | None = None) -> Encoder:
    """Load an encoder from the MLflow registry or from a folder.

    Only JSON and safetensors are read, and no code in the model runs. If the encoder uses a class
    of your own, such as a column type, import its module first. Nothing is written to the store.

    Args:
        uri: A folder, or a URI such as `models:/NAME/1` or `models:/NAME@ALIAS`.
        tracking_uri: The MLflow store. By default, the one that MLflow is set to, or `./mlflow.db`.
    """
    uri = os.fspath(uri)
    require(
        not uri.endswith(".ckpt"),
        f"{uri} is a checkpoint, not a saved encoder. Give it to lightning predict as `ckpt_path`.",
    )
    require(
        not re.fullmatch(r"models:/(?!m-[0-9a-f]{32})[^/@]*/?", uri),
        f"{uri} needs a version or an alias: models:/NAME/1, /NAME/latest or /NAME@champion.",
    )
    if not re.match(r"\w{2,}:/", uri):
        require(
            Path(uri).is_dir(),
            f"There is no folder {uri}. A registered model is written models:/NAME/VERSION.",
        )
        return Encoder.load(_encoder_folder(Path(uri)))

    # Imported here, since a folder needs no MLflow.
    from lightning_rbm.tracking.store import STORE_ERRORS, Store

    store = Store(tracking_uri, read_only=True)
    with TemporaryDirectory() as scratch:
        try:
            local = (
                store.folder_beside(uri)
                # Nearly all of a model's files are its copy of the code, which is not needed here.
                or store.download_part(uri, _ENCODER, scratch)
                or store.download(uri, scratch)
            )
            folder = _encoder_folder(Path(local))
        except STORE_ERRORS as error:
            reason = str(error).replace(scratch, "<temporary folder>")
            raise InputError(without_passwords(f"{uri} cannot be loaded: {reason}")) from None
        try:
            return Encoder.load(folder)
        except InputError as error:  # The user has never seen the downloaded copy.
            raise InputError(str(error).replace(str(folder), without_passwords(uri))) from None


def pinned(uri: str) -> str:
    """What to call the model at a `uri` later on: by its version, or its folder's name."""
    if not re.match(r"\w{2,}:/", uri):
        return Path(uri).resolve().name
    if found := re.fullmatch(r"models:/([^/@]+)@(.+)", uri):
        from lightning_rbm.tracking.store import STORE_ERRORS, Store

        with suppress(*STORE_ERRORS):
            version = Store(read_only=True).client.get_model_version_by_alias(*found.groups())
            return f"models:/{found[1]}/{version.version}"
    return without_passwords(uri)


def _encoder_folder(folder: Path) -> Path:
    is_mlflow_model = (folder / "MLmodel").exists()
    return folder / _ENCODER if is_mlflow_model else folder
