"""Checking, before any work is done, that a result may be written where the user asks."""

import os
from pathlib import Path

from lightning_rbm.errors import InputError, require

_ENCODER_FILES = ("encoder.json", "weights.safetensors")
_MLFLOW_MODEL_FILES = (
    *("MLmodel", "artifacts", "code", "pyfunc.py", "registered_model_meta"),
    *("conda.yaml", "python_env.yaml", "requirements.txt", "report.html"),
)
_SQLITE_HEADER = b"SQLite format 3\0"


def check_output_path(output: str, *inputs: str) -> None:
    """Refuse an `output` that cannot be written, or would damage a model or one of the `inputs`."""
    path = Path(output)
    require(path.parent.is_dir(), f"`output`: there is no folder {path.parent}.")
    require(not path.is_dir(), f"`output`: {output} is a folder.")
    # A link counts both where it is and where it leads.
    places = [path.parent.resolve() / path.name, Path(os.path.realpath(path))]
    for given in filter(Path.exists, (Path(name).expanduser() for name in inputs)):
        overwrites = path.is_file() and given.samefile(path)
        require(not overwrites, f"`output` would overwrite the input, {output}.")
        require(
            not any(given.resolve() in place.parents for place in places),
            f"`output` would overwrite or add a part of the input folder {given}.",
        )
    require(not path.exists() or os.access(path, os.W_OK), f"`output`: {output} is read-only.")
    for place in filter(Path.is_file, places):
        if role := _model_file_role(place):
            raise InputError(f"`output` would overwrite {role}, {output}.")


def _model_file_role(file: Path) -> str | None:
    """What `file` is to a model, if anything. Any model counts, not only the one in use."""
    if file.name in _ENCODER_FILES or any(
        part.name in _MLFLOW_MODEL_FILES and part.with_name("MLmodel").is_file()
        for part in (file, *file.parents)
    ):
        return "a file of a model"
    if file.suffix == ".ckpt":
        return "a checkpoint"
    if not os.access(file, os.R_OK):
        return None
    with file.open("rb") as stream:  # The store's file may have any name.
        return "a database" if stream.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER else None
