"""Which rows make each training batch."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils.data import DistributedSampler, TensorDataset

from lightning_rbm.data.dataset import Draw
from lightning_rbm.data.graph import Graph


@dataclass(frozen=True)
class Partitions:
    """The MC-AE paper's blocks: groups of rows by groups of columns."""

    row_groups: int
    column_groups: int


@dataclass(frozen=True)
class Neighbourhoods:
    """Blocks of `size` rows: one row, and others drawn from its nearest `neighbours`."""

    neighbours: int
    size: int
    steps_per_epoch: int | None
    metric_rounds: int


class EpochSampler(DistributedSampler[Draw]):
    """An epoch's batches depend on the seed and the epoch alone, so a resume repeats them.

    It deals whole batches to the processes itself, so Lightning leaves it as it is.
    """

    def __init__(self, rows: Tensor, batch_size: int, seed: int) -> None:
        super().__init__(TensorDataset(rows), num_replicas=1, rank=0, seed=seed)
        self.rows = rows
        self.batch_size = batch_size

    def __iter__(self) -> Iterator[Draw]:
        # A generator function: Lightning calls iter() before set_epoch().
        seed = int(np.random.SeedSequence([self.seed, self.epoch]).generate_state(1)[0])
        draws = self._draws(len(self) * self.num_replicas, Generator().manual_seed(seed))
        yield from islice(draws, self.rank, None, self.num_replicas)

    @abstractmethod
    def _draws(self, count: int, generator: Generator) -> Iterator[Draw]: ...


class ShuffledRows(EpochSampler):
    """One pass over the rows. Each brings its group, if the rows have `groups`."""

    groups: Tensor | None = None

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / (self.batch_size * self.num_replicas))

    def _draws(self, count: int, generator: Generator) -> Iterator[Draw]:
        # Even batches, as a last one of a few rows would make a wild step.
        for piece in torch.randperm(len(self.rows), generator=generator).tensor_split(count):
            groups = torch.zeros_like(piece) if self.groups is None else self.groups[piece]
            yield Draw(self.rows[piece], groups.unique(return_inverse=True)[1])


class NeighbourBlocks(EpochSampler):
    """A fixed number of batches, each of blocks drawn anew."""

    graph: Graph

    def __init__(
        self, rows: Tensor, batch_size: int, seed: int, plan: Neighbourhoods, n_views: int = 1
    ) -> None:
        super().__init__(rows, batch_size, seed)
        self.plan = plan
        self._steps = plan.steps_per_epoch or (50 if n_views == 1 else 25)
        self.n_blocks = min(max(2, batch_size // plan.size), len(rows))

    def __len__(self) -> int:
        return self._steps

    def _draws(self, count: int, generator: Generator) -> Iterator[Draw]:
        n_rows, n_neighbours = len(self.rows), self.graph.neighbours.shape[1]
        size = min(self.plan.size, n_neighbours + 1)
        wanted = count * self.n_blocks
        passes = [torch.randperm(n_rows, generator=generator) for _ in range(-(-wanted // n_rows))]
        anchors = torch.cat(passes)[:wanted]
        near = self.graph.neighbours[self.graph.identity[anchors]]
        picks = torch.multinomial(self.graph.copies[near].float(), size - 1, generator=generator)
        members = torch.cat([anchors[:, None], self.graph.example[near.gather(1, picks)]], 1)
        blocks = torch.arange(self.n_blocks).repeat_interleave(size)
        for batch in self.rows[members].reshape(count, -1):
            yield Draw(batch, blocks)
