"""Unit types by the names that recipes and saved encoders give them."""

import pkgutil
from collections.abc import Callable

from lightning_rbm.core.smooth import Arcsinh, SmoothUnits, Softplus
from lightning_rbm.core.units import Bernoulli, Gaussian, Independent, Poisson
from lightning_rbm.errors import InputError, require, require_choice

UnitLookup = Callable[[str], type[Independent]]

UNIT_TYPES: dict[str, type[Independent]] = {
    "bernoulli": Bernoulli,
    "gaussian": Gaussian,
    "poisson": Poisson,
    "softplus": Softplus,
    "arcsinh": Arcsinh,
}


def check_unit_name(option: str, name: str, *others: str) -> None:
    if "." not in name:
        require_choice(option, name, [*others, *UNIT_TYPES])


def import_units(name: str) -> type[Independent]:
    """A bundled type, or a user's subclass of SmoothUnits by its class path."""
    if name in UNIT_TYPES:
        return UNIT_TYPES[name]
    try:
        found = pkgutil.resolve_name(name)
        is_smooth = isinstance(found, type) and issubclass(found, SmoothUnits)
        require(is_smooth, "it is no subclass of lightning_rbm.SmoothUnits")
        found(1)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"The unit type {name!r} cannot be used: {error}.") from error
    return found


def stored_units(name: str) -> type[Independent]:
    """The same, without importing anything: a user's activation is among the saved tensors."""
    return UNIT_TYPES.get(name, SmoothUnits)
