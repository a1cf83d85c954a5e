"""A module of fitted constants, which no optimiser changes and no cast rounds."""

from collections.abc import Callable, Mapping
from typing import Self

from torch import Tensor, nn


class Constants(nn.Module):
    """Holds each of the named `tensors` as a buffer that follows its model's device, not its dtype.

    Args:
        **tensors: What was fitted. `state_dict` returns them, so that it rebuilds the module.
    """

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.detach().clone().contiguous())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(lambda constant: constant.to(fn(constant).device), recurse)


def with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return those of a state dict's `tensors` whose names have `prefix`, without it."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
