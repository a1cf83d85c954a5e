"""Where checkpoints are kept: in a local folder or, as Lightning allows, at a URL."""

from pathlib import Path

from fsspec import AbstractFileSystem, url_to_fs

from lightning_rbm.errors import InputError, require


def open_file_system(location: str) -> tuple[AbstractFileSystem, str]:
    """Return the file system of a path or URL, and the `location` within it."""
    try:
        # A local name may hold the :: with which fsspec chains URLs.
        return url_to_fs(location) if "://" in location else (url_to_fs(".")[0], location)
    except (ImportError, ValueError) as error:
        raise InputError(f"{location} cannot hold checkpoints: {error}") from None


def is_local(location: str) -> bool:
    """Whether a `location` is on this machine's disk."""
    return "://" not in location or location.startswith("file://")


def run_folder(root: str, run_id: str) -> str:
    """The folder that holds a run's checkpoints."""
    if is_local(root):
        return str(Path(open_file_system(root)[1], "checkpoints", run_id))
    return f"{root.rstrip('/')}/checkpoints/{run_id}"


def newest(root: str) -> str:
    """The most recently written last.ckpt of any run under the root folder."""
    files, folder = open_file_system(run_folder(root, ""))
    runs = files.ls(folder, detail=False) if files.isdir(folder) else []
    saved = [run.rstrip("/") for run in runs if files.isfile(f"{run.rstrip('/')}/last.ckpt")]
    require(bool(saved), f"`ckpt_path='last'`: there is no checkpoint in {root}/checkpoints.")
    run = max(saved, key=lambda run: files.modified(f"{run}/last.ckpt"))
    return f"{run_folder(root, run.rpartition('/')[2])}/last.ckpt"
