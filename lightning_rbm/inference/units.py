"""Unit types by name: the bundled ones, and a user's by their class paths."""

import inspect
from collections.abc import Callable, Mapping

from lightning_rbm.errors import InputError, require_choice
from lightning_rbm.extensions import class_path, import_class, resolve_class
from lightning_rbm.nn.smooth import Arcsinh, SmoothUnits, Softplus
from lightning_rbm.nn.units import Bernoulli, Gaussian, Independent, Poisson, Rectified, Units

# Returns the unit type of a name.
UnitLookup = Callable[[str], type[Independent]]

# The bundled unit types, by the names that recipes and stored encoders give them.
UNIT_TYPES: dict[str, type[Independent]] = {
    "bernoulli": Bernoulli,
    "gaussian": Gaussian,
    "rectified": Rectified,
    "poisson": Poisson,
    "softplus": Softplus,
    "arcsinh": Arcsinh,
}


def check_unit_name(argument: str, name: str, *others: str) -> None:
    """Refuse a name unless it is a unit type, a class path or one of the extra choices."""
    if "." not in name:
        require_choice(argument, name, [*others, *UNIT_TYPES])


def import_units(name: str) -> type[Independent]:
    """Return the bundled unit type of this `name`, or import a user's by its class path."""
    if name in UNIT_TYPES:
        return UNIT_TYPES[name]
    try:
        found = import_class(name, SmoothUnits, Independent)
        if inspect.isabstract(found):
            raise InputError(f"it does not define {', '.join(sorted(found.__abstractmethods__))}")
        found(1)
    except (ImportError, AttributeError, ValueError) as error:
        reason = str(error).removesuffix(".")
        raise InputError(f"The unit type {name!r} cannot be used: {reason}.") from error
    return found


def stored_units(custom: Mapping[str, str]) -> UnitLookup:
    """Look up a stored model's unit types, given its `custom_paths`, without importing any."""

    def lookup(name: str) -> type[Independent]:
        if name in custom:
            return resolve_class(custom[name], Independent)  # type: ignore[type-abstract]
        # A user's smooth activation is a table among the tensors.
        return UNIT_TYPES.get(name, SmoothUnits)

    return lookup


def custom_paths(types: Mapping[str, type[Independent]]) -> dict[str, str]:
    """The class paths of the user's unit types, except those stored as an activation table."""
    methods = (*Units.__abstractmethods__, "base_energy", "discrete")
    return {
        name: class_path(units)
        for name, units in types.items()
        if units not in UNIT_TYPES.values()
        and any(getattr(units, method) is not getattr(SmoothUnits, method) for method in methods)
    }
