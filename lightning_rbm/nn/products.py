"""Large matrix products by oneDNN on AMD CPUs with AVX-512, where torch's default, MKL, is slow."""

import torch
from torch import Tensor

from lightning_rbm.nn.sparse import is_sparse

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


def matmul(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ matrix + bias`, by oneDNN where that is faster and no gradient is needed."""
    if is_sparse(rows):
        return rows @ matrix if bias is None else rows @ matrix + bias
    if (
        _PREFER_ONEDNN
        and rows.is_cpu
        and rows.dtype == matrix.dtype == torch.float32
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        and not torch.compiler.is_exporting()
        and rows.numel() * matrix.shape[1] >= _MIN_MULTIPLICATIONS
        and (rows.is_contiguous() or matrix.shape[1] >= _MIN_TRANSPOSED_WIDTH)
    ):
        # A private operator: the public route converts every operand, which costs the gain.
        # With three dimensions, torch makes that copy on all its threads.
        return torch.ops.mkldnn._linear_pointwise(rows[None], matrix.T, bias, "none", [], "")[0]
    return rows.mm(matrix) if bias is None else bias.addmm(rows, matrix)
