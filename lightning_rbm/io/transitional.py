# TRANSITIONAL
"""Lets tests patch a moved constant through its old module."""

import sys
from types import ModuleType


def forward(old: str, new: str, **names: str) -> None:
    target = sys.modules[f"lightning_rbm.io.{new}"]

    class Forwarding(ModuleType):
        def __setattr__(self, name: str, value: object) -> None:
            setattr(target, names.get(name, name), value)

    vars(sys.modules[old]).update({name: getattr(target, now) for name, now in names.items()})
    sys.modules[old].__class__ = Forwarding
