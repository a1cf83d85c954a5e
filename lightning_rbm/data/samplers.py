"""Which rows make each training batch."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils.data import DistributedSampler, TensorDataset

from lightning_rbm.data.dataset import Draw
from lightning_rbm.data.graph import Graph
from lightning_rbm.data.stored import STRETCHES

BLOCK_ROWS = 100_000


@dataclass(frozen=True)
class Partitions:
    """The MC-AE paper's blocks: groups of rows by groups of columns."""

    row_groups: int
    column_groups: int
    # Past this many rows, the blocks are found in a sample.
    most_rows: int = BLOCK_ROWS


@dataclass(frozen=True)
class Neighbourhoods:
    """Blocks of `size` rows: one row, and others drawn from its nearest `neighbours`."""

    neighbours: int
    size: int
    steps_per_epoch: int | None
    metric_rounds: int
    most_rows: int = BLOCK_ROWS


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
        generator = Generator(self.rows.device).manual_seed(seed)
        draws = self._draws(len(self) * self.num_replicas, generator)
        yield from islice(draws, self.rank, None, self.num_replicas)

    @abstractmethod
    def _draws(self, count: int, generator: Generator) -> Iterator[Draw]: ...


class ShuffledRows(EpochSampler):
    """One pass over the rows. Each brings its group, if the rows have `groups`."""

    groups: Tensor | None = None
    # For rows on disk: how many that follow each other are read as quickly as one.
    stretch: int | None = None

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / (self.batch_size * self.num_replicas))

    def _draws(self, count: int, generator: Generator) -> Iterator[Draw]:
        order = self._order(generator)
        # Even batches, as a last one of a few rows would make a wild step.
        for start, stop in pairwise(len(order) * index // count for index in range(count + 1)):
            piece = order[start:stop]
            if self.groups is None:
                yield Draw(self.rows[piece], torch.zeros_like(piece))
            else:
                groups = self.groups[piece]
                yield Draw(self.rows[piece], torch.searchsorted(groups.sort().values, groups))

    def _order(self, generator: Generator) -> Tensor:
        """On disk, rows are shuffled among a few random stretches at a time."""
        n_rows = len(self.rows)
        if self.stretch is None:
            return _shuffled(n_rows, generator)
        order, done = torch.empty(n_rows, dtype=torch.long), 0
        starts = self.stretch * _shuffled(-(-n_rows // self.stretch), generator)
        for some in starts.split(STRETCHES):
            rows = (some[:, None] + torch.arange(self.stretch)).flatten()
            rows = rows[rows < n_rows]
            order[done : (done := done + len(rows))] = rows[_shuffled(len(rows), generator)]
        return order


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
        passes = [_shuffled(n_rows, generator) for _ in range(-(-wanted // n_rows))]
        anchors = torch.cat(passes)[:wanted]
        near = self.graph.neighbours[self.graph.identity[anchors]]
        picks = torch.multinomial(self.graph.copies[near].float(), size - 1, generator=generator)
        members = torch.cat([anchors[:, None], self.graph.example[near.gather(1, picks)]], 1)
        blocks = torch.arange(self.n_blocks, device=members.device).repeat_interleave(size)
        for batch in self.rows[members].reshape(count, -1):
            yield Draw(batch, blocks)


def _shuffled(count: int, generator: Generator) -> Tensor:
    return torch.randperm(count, generator=generator, device=generator.device)
