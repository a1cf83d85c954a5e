"""Bernoulli noise, several times faster on a CPU than `torch.bernoulli`.

The uniform numbers are a window, at a random offset, on one shuffled table. The seeded samples and
likelihood estimates of stored models depend on this table, so it must not change.
"""

from functools import cache

import torch
from torch import Generator, Tensor

_TABLE_SIZE = 2**20
_MAX_WINDOW = 2**18


def bernoulli(probabilities: Tensor, generator: Generator) -> Tensor:
    """Draw 1 with each probability, which is met to within 2^-21, and otherwise 0."""
    if not probabilities.is_cpu:
        uniform = torch.rand(probabilities.shape, generator=generator, device=probabilities.device)
        return uniform.lt_(probabilities).to(probabilities.dtype)
    if probabilities.numel() > _MAX_WINDOW:
        chunks = probabilities.flatten().split(_MAX_WINDOW)
        return torch.cat([bernoulli(chunk, generator) for chunk in chunks]).view_as(probabilities)
    offset = int(torch.randint(_TABLE_SIZE, (), generator=generator))
    uniform = _table()[offset : offset + probabilities.numel()].view(probabilities.shape)
    return torch.lt(uniform, probabilities, out=probabilities.new_empty(probabilities.shape))


@cache
def _table() -> Tensor:
    """Evenly spaced in (0, 1). The start is repeated at the end, so that any offset will do."""
    order = torch.randperm(_TABLE_SIZE, generator=Generator().manual_seed(0), dtype=torch.float32)
    return (torch.cat([order, order[:_MAX_WINDOW]]) + 0.5) / _TABLE_SIZE
