"""Large matrix products by oneDNN. Torch's default, MKL, is slower on an AMD CPU with AVX-512."""

from typing import Literal

import torch
from torch import Tensor

_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
# On Intel's own processors MKL is the faster. An older torch does not name the processor.
_PROCESSOR = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
_IS_INTEL = "Intel" in _PROCESSOR.get("cpu_name", "")
# With fewer multiplications, the call costs more than it saves.
_LEAST_WORK = 2**23
# oneDNN needs a transposed copy of the left side, which only a wide right side repays.
_LEAST_WIDTH = 256


def suits_onednn(rows: Tensor, width: int) -> bool:
    """Whether to use it for a product of these rows with a matrix of this width."""
    return (
        _HAS_ONEDNN
        and not _IS_INTEL
        and rows.is_cpu
        and rows.numel() * width >= _LEAST_WORK
        and rows.dtype in (torch.float32, torch.bfloat16)
    )


def onednn_linear(
    rows: Tensor, weight: Tensor, bias: Tensor | None, then: Literal["none", "sigmoid"] = "none"
) -> Tensor:
    """As `F.linear`, with no autograd."""
    return torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, then, [], "")


def summed_outer_products(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right`. In bfloat16, that is oneDNN's already."""
    width = right.shape[1]
    if width < _LEAST_WIDTH or left.dtype is torch.bfloat16 or not suits_onednn(left, width):
        return left.T @ right
    # With three dimensions, torch makes the copy on all its threads.
    return onednn_linear(left.T[None], right.T, None)[0]
