"""What the formats that are stored in HDF5 share: an optional library, and an unpacked size."""

from importlib.util import find_spec
from pathlib import Path

from lightning_rbm.errors import require


def require_extra(module: str, extra: str) -> None:
    """Say what to install if `module` is absent."""
    require(
        find_spec(module) is not None,
        f"the format needs this package's {extra} extra. "
        f"In its checkout, run: pip install '.[{extra}]'",
    )


def unpacked_size(file: Path) -> int:
    """Return the bytes of all the file's arrays, without reading them."""
    import h5py

    sizes = []
    with h5py.File(file) as root:
        root.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    return sum(sizes)
