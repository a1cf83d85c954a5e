"""The code that a logged model carries: this package, and the modules of any custom classes."""

import hashlib
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from lightning_rbm.errors import require
from lightning_rbm.extensions import resolve_class

_PACKAGE = Path(__file__).parents[1]


def sources(custom_classes: Iterable[str]) -> list[Path]:
    """Return this package, and the top-level file or package of each class and of its bases."""
    found = {_PACKAGE}
    for path in custom_classes:
        for kind in filter(_extends_ours, resolve_class(path, object).__mro__):
            top = sys.modules.get(kind.__module__.partition(".")[0])
            source = next(iter(getattr(top, "__path__", [])), getattr(top, "__file__", None))
            require(
                kind.__module__ != "__main__" and source is not None,
                f"The encoder uses a class from {kind.__module__!r}, which another program could "
                "not import. Move the class to a module of its own, and fit again.",
            )
            found.add(Path(str(source)))
    return sorted(found)


def write(paths: Iterable[Path], parent: Path) -> Path:
    """Copy the code at these `paths` to a new folder in `parent`, and return that folder.

    Its name is a hash of the code, so models with the same code share one import of it.
    """
    (folder := parent / "code").mkdir()
    for path in paths:
        if path.is_dir():
            shutil.copytree(path, folder / path.name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copyfile(path, folder / path.name)
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        digest.update(file.relative_to(folder).as_posix().encode() + b"\0" + file.read_bytes())
    return folder.rename(parent / f"code_{digest.hexdigest()[:16]}")


def _extends_ours(kind: type) -> bool:
    return any(base.__module__.startswith(f"{_PACKAGE.name}.") for base in kind.__mro__)
