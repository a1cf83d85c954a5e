"""A user's classes: importing one by its path, storing that path, and finding it again."""

import pkgutil
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar

from lightning_rbm.errors import InputError, require

T = TypeVar("T")

# A served model imports its own copy of this package, and of the user's modules, under a prefix.
_PREFIX = __name__.removesuffix("lightning_rbm.extensions")


def class_path(cls: type) -> str:
    """Return the path under which `cls` is stored, such as "my_module.TimeOfDay"."""
    require(
        cls.__qualname__ == cls.__name__,
        f"The class {cls.__qualname__!r} cannot be stored, because it is defined inside a "
        "function or another class. Define it at the top level of a module.",
    )
    return f"{cls.__module__.removeprefix(_PREFIX)}.{cls.__name__}"


def import_class(path: str, *bases: type, home: str = "") -> Any:
    """Import a class that the user names in an argument. For a stored path, use `resolve_class`.

    Args:
        path: Such as "my_module.MyClass" or "my_module:MyClass".
        *bases: The class must derive from one of these. With none, a function will do too.
        home: The module in which a bare name is looked up.
    """
    if home and path.isidentifier():
        path = f"{home}.{path}"
    module, found = _split(path)[0], None
    try:
        with suppress(AttributeError):
            found = pkgutil.resolve_name(path)
        if found is None:
            import_module(module)  # pkgutil hides the error of a submodule that fails to import.
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path!r} cannot be imported: {error}.") from error
    return _checked(path, found, *bases)


def resolve_class(path: str, base: type[T]) -> type[T]:
    """Find a subclass of `base` by its `path`, among the modules that are already imported.

    The path may come from a stored file, so nothing is ever imported here.
    """
    module, name = _split(path)
    require(
        sys.modules.get(_PREFIX + module) is not None,
        f"The class {path!r} is needed, but its module {module!r} is not imported. "
        "Import that module first.",
    )
    # Not `getattr`: a module's own `__getattr__` may import lazily.
    return _checked(path, vars(sys.modules[_PREFIX + module]).get(name), base)


def _split(path: str) -> tuple[str, str]:
    module, _, name = path.rpartition(":" if ":" in path else ".")
    require(bool(module), f"{path!r} is not a class path such as 'my_module.MyClass'.")
    return module, name


def _checked(path: str, found: Any, *bases: type) -> Any:
    if found is None:
        module, name = _split(path)
        raise InputError(f"The class {path!r} is needed, but {module!r} does not define {name!r}.")
    if bases and not (isinstance(found, type) and issubclass(found, bases)):
        raise InputError(f"{path!r} is not a subclass of {' or '.join(b.__name__ for b in bases)}.")
    return found
