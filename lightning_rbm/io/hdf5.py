"""What the formats that are stored in HDF5 share: an optional library, and an unpacked size."""

from importlib.util import find_spec
from typing import Any

from lightning_rbm.errors import require


def require_extra(module: str, extra: str) -> None:
    """Say what to install if `module` is absent."""
    require(
        find_spec(module) is not None,
        f"the format needs this package's {extra} extra. "
        f"In its checkout, run: pip install '.[{extra}]'",
    )


def unpacked_size(element: Any) -> int:
    """Return the bytes of an h5py array, or of all the arrays in a group, without reading them."""
    sizes = [getattr(element, "nbytes", 0)]
    if hasattr(element, "visititems"):
        element.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    return sum(sizes)
