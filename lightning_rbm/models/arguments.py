"""Help for the arguments that a model passes on to its base class."""

import inspect
import re
from typing import TypeVar

Model = TypeVar("Model", bound=type)


def with_inherited_args(model: Model) -> Model:
    """Append the base class's `Args` to the docstring, so that `help` covers `**kwargs`."""
    own, base = (inspect.cleandoc(cls.__doc__ or "") for cls in model.__mro__[:2])
    heading = "" if re.search(r"^Args:$", own, re.MULTILINE) else "\n\nArgs:"
    model.__doc__ = own + heading + base.partition("Args:")[2]
    return model
