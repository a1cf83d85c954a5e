"""Coin flips. On a CPU, new random numbers would be a large part of a training step.

So the numbers are stretches of one shuffled table, each from a random start.
"""

from functools import cache

import torch
from torch import Generator, Tensor

_TABLE_SIZE = 2**20
_LONGEST_STRETCH = 2**18


def flip(chances: Tensor, generator: Generator) -> Tensor:
    """1 with each chance, which is met to within 2^-21, and otherwise 0."""
    if not chances.is_cpu:
        numbers = torch.rand(chances.shape, generator=generator, device=chances.device)
        return numbers.lt_(chances).to(chances.dtype)
    if chances.numel() > _LONGEST_STRETCH:
        pieces = chances.flatten().split(_LONGEST_STRETCH)
        return torch.cat([flip(piece, generator) for piece in pieces]).view_as(chances)
    table, sides = _table(chances.dtype is torch.bfloat16), chances.new_empty(chances.shape)
    start = int(torch.randint(_TABLE_SIZE, (), generator=generator))
    return torch.lt(table.as_strided(sides.shape, sides.stride(), start), chances, out=sides)


@cache
def _table(short: bool) -> Tensor:
    """Evenly spaced from 0 to 1. Its start comes again at its end, so any start will do."""
    if short:
        # Rounded down, a number is below a bfloat16 chance exactly if it was before.
        return (_table(False).view(torch.int32) >> 16).short().view(torch.bfloat16)
    order = torch.randperm(_TABLE_SIZE, generator=Generator().manual_seed(0), dtype=torch.float32)
    return (torch.cat([order, order[:_LONGEST_STRETCH]]) + 0.5) / _TABLE_SIZE
