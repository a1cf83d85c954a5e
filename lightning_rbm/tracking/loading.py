"""Loading an encoder from the registry or from a folder."""

import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.errors import InputError, require
from lightning_rbm.tracking.location import without_passwords


def load(uri: str | os.PathLike[str], tracking_uri: str | None = None) -> Encoder:
    """Load an encoder from the MLflow registry or from a folder.

    Only JSON and safetensors are read, and no code in the model runs. If the encoder uses a class
    of your own, such as a column type, import its module first.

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
        return _from_folder(Path(uri))

    # Imported here, since a folder needs no MLflow.
    from lightning_rbm.tracking.store import STORE_ERRORS, Store

    store = Store(tracking_uri, create=False)
    with TemporaryDirectory() as scratch:
        try:
            folder = store.download(uri, scratch)
        except STORE_ERRORS as error:
            raise InputError(without_passwords(f"{uri} cannot be loaded: {error}")) from None
        return _from_folder(Path(folder))


def _from_folder(folder: Path) -> Encoder:
    is_mlflow_model = (folder / "MLmodel").exists()
    return Encoder.load(folder / "artifacts" / "encoder" if is_mlflow_model else folder)
