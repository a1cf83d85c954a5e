"""Storing a user's class by its path, and finding it again without importing anything."""

import sys
from typing import TypeVar

from lightning_rbm.errors import InputError, require

T = TypeVar("T")


def class_path(cls: type) -> str:
    """Return the path under which `cls` is stored, such as "my_module.TimeOfDay"."""
    require(
        cls.__qualname__ == cls.__name__,
        f"The class {cls.__qualname__!r} cannot be stored, because it is defined inside a "
        "function or another class. Define it at the top level of a module.",
    )
    return f"{cls.__module__}.{cls.__name__}"


def resolve_class(path: str, base: type[T]) -> type[T]:
    """Find a subclass of `base` by its `path`, among the modules that are already imported.

    The path may come from a stored file, so nothing is ever imported here.
    """
    module, _, name = path.rpartition(".")
    require(bool(module), f"{path!r} is not a class path such as 'my_module.MyClass'.")
    if sys.modules.get(module) is None:
        raise InputError(
            f"The class {path!r} is needed, but its module {module!r} is not imported. "
            "Import that module first."
        )
    # Not `getattr`: a module's own `__getattr__` may import lazily.
    found = vars(sys.modules[module]).get(name)
    if found is None:
        raise InputError(f"The class {path!r} is needed, but {module!r} does not define {name!r}.")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{path!r} is not a subclass of {base.__name__}.")
    return found
