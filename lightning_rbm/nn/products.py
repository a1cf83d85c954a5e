"""Large matrix products by oneDNN on AMD CPUs with AVX-512, where torch's default, MKL, is slow."""

import torch
import torch.nn.functional as F
from torch import Tensor

# An older torch does not name the processor.
_PROCESSOR = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
_PREFER_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "Intel" not in _PROCESSOR.get("cpu_name", "")
)
# With fewer multiplications, the call costs more than it saves.
_MIN_MULTIPLICATIONS = 2**23
# oneDNN copies transposed rows first, which only a wide result repays.
_MIN_TRANSPOSED_WIDTH = 256


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, by oneDNN where that is faster and no gradient is needed."""
    if (
        _PREFER_ONEDNN
        and rows.is_cpu
        and rows.dtype == weight.dtype == torch.float32
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        and not torch.compiler.is_exporting()
        and rows.numel() * len(weight) >= _MIN_MULTIPLICATIONS
        and (rows.is_contiguous() or len(weight) >= _MIN_TRANSPOSED_WIDTH)
    ):
        # A private operator: the public route converts every operand, which costs the gain.
        # With three dimensions, torch makes that copy on all its threads.
        return torch.ops.mkldnn._linear_pointwise(rows[None], weight, bias, "none", [], "")[0]
    return F.linear(rows, weight, bias)
