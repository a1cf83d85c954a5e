"""Sharing work that is not a training step among the processes of a fit."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Value = TypeVar("Value")


class Processes(NamedTuple):
    """This process's `rank` among `size`. Each waits for the others, so all must make each call."""

    rank: int
    size: int

    def gather(self, own: Value) -> list[Value]:
        """Every process's `own` value, by rank."""
        values: list[Any] = [own]
        if self.size > 1:
            values *= self.size
            dist.all_gather_object(values, own)
        return values

    def first(self, own: Value) -> Value:
        """The first process's `own` value. On another machine, rounding may have changed it."""
        values = [own]
        if self.size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def by_rows(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """`function(rows)`, which has a result for each row. Each process works out its share."""
        if not 1 < self.size <= len(rows):
            return function(rows)
        own = function(rows.tensor_split(self.size)[self.rank])
        return torch.cat(self.gather(own.cpu())).to(own.device)


ALONE = Processes(0, 1)
