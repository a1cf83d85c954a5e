"""Which rows make each batch, and which block each of them is in."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor
from torch.utils.data import DistributedSampler

from lightning_rbm.data.dataset import Batch, BatchIndices
from lightning_rbm.data.prepared import PreparedData
from lightning_rbm.data.storage import OPEN_PAGES
from lightning_rbm.errors import notices
from lightning_rbm.io.matrices import CHUNK_VALUES, concatenated, subsample
from lightning_rbm.neighbors import partitions
from lightning_rbm.neighbors.distance import balanced
from lightning_rbm.neighbors.graph import Graph, neighbour_graph
from lightning_rbm.nn.devices import float64_device
from lightning_rbm.nn.processes import ALONE, Processes

BLOCK_ROWS = 100_000
_USUAL_STEPS = 25
# A short table gets one step an epoch for this many rows.
_ROWS_PER_STEP = 16
# The fewest steps in an epoch, however short the table or many the processes.
_LEAST_STEPS = 8
# A machine reads every row of a long table within this many epochs. The batch size has a limit.
_EPOCHS_PER_PASS, _LONG_BATCH = 6, 512

# Maps a batch to one matrix for each view.
Embedding = Callable[[Batch], list[Tensor]]


@dataclass(frozen=True)
class Partitions:
    """The MC-AE paper's blocks: groups of rows by groups of columns, found in `max_rows` rows."""

    row_groups: int
    column_groups: int
    max_rows: int = BLOCK_ROWS


@dataclass(frozen=True)
class Neighbourhoods:
    """Blocks of `size` rows: one row, and others drawn from its nearest `neighbours`."""

    neighbours: int
    size: int
    steps_per_epoch: int | None
    metric_rounds: int
    max_rows: int = BLOCK_ROWS

    def graph(
        self,
        views: list[Tensor],
        present: Tensor,
        seed: int,
        device: torch.device,
        processes: Processes = ALONE,
    ) -> Graph:
        """Build the neighbour graph with these settings; see `neighbour_graph`."""
        device = float64_device(device)
        # A few rows, such as those for validation, may all lack a view.
        views = [view.to(device) for view, has in zip(views, present, strict=True) if has.any()]
        present = present[present.any(1)].to(device)
        graph = neighbour_graph(
            views, present, self.neighbours, self.metric_rounds, seed, processes
        )
        return graph.to(torch.device("cpu"))


@dataclass(frozen=True)
class RandomBatches:
    """Batches of random rows without blocks, in epochs that need not follow the table's length."""

    steps_per_epoch: int | None = None


BlockPlan = Neighbourhoods | Partitions | RandomBatches | None


@dataclass(frozen=True)
class DataRequirements:
    """What a model asks of its data.

    Attributes:
        visible_units: The unit type of numeric columns, as `fit_scaling` takes it.
        supervised: Whether the model learns from labels.
        blocks: The kind of blocks in its batches.
        seed: The model's seed.
        validation: Whether rows must (True) or must not (False) be held out for validation. With
            None, the DataModule's `val_fraction` decides.
        numeric_label: Whether its labels are numbers, and not classes.
        finds_groups: Whether to look for rows that belong together, unasked.
    """

    visible_units: str | None
    supervised: bool
    blocks: BlockPlan
    seed: int
    validation: bool | None = None
    numeric_label: bool = False
    finds_groups: bool = True


class EpochSampler(DistributedSampler[BatchIndices]):
    """An epoch's batches depend on the seed and the epoch alone, so a resume repeats them.

    It deals whole batches to the processes itself, so Lightning does not replace it.

    Args:
        data: The table.
        rows: The rows to draw from.
        needs: What the model asks for.
        for_validation: Give the same batches in every epoch, so that the losses can be compared.
    """

    default_batch_size = 100

    def __init__(
        self,
        data: PreparedData,
        rows: np.ndarray,
        needs: DataRequirements,
        for_validation: bool = False,
    ) -> None:
        super().__init__(data.rows, num_replicas=1, rank=0, seed=needs.seed)
        self.data, self.rows, self.needs, self.for_validation = data, rows, needs, for_validation
        self.batch_size = data.provenance["batch_size"] or self.default_batch_size
        self.plan: Any = needs.blocks

    def __iter__(self) -> Iterator[BatchIndices]:
        # A generator function, since Lightning calls iter() before set_epoch().
        epoch = 0 if self.for_validation else self.epoch
        seed = int(np.random.SeedSequence([self.seed, epoch]).generate_state(1)[0])
        batches = self._batches(len(self) * self.num_replicas, Generator().manual_seed(seed))
        yield from islice(batches, self.rank, None, self.num_replicas)

    def find_blocks(
        self, embed: Embedding | None, device: torch.device, processes: Processes = ALONE
    ) -> None:
        """Find the blocks in the visible values, or in what `embed` makes of them, on `device`.

        The `processes` may share the work.
        """

    @abstractmethod
    def _batches(self, count: int, generator: Generator) -> Iterator[BatchIndices]: ...

    @property
    def _usual_steps(self) -> int:
        """The steps of an epoch, which are fewer for a short table."""
        return min(_USUAL_STEPS, max(_LEAST_STEPS, len(self.rows) // _ROWS_PER_STEP))

    @cached_property
    def _labelled(self) -> np.ndarray:
        return self.data.labelled(self.rows) if self.needs.supervised else self.rows

    def _steps_of_process(self, batches: int) -> int:
        """The processes share an epoch's `batches`, as they do a pass over the rows."""
        return max(min(batches, _LEAST_STEPS), math.ceil(batches / self.num_replicas))

    def _order(self, generator: Generator) -> Tensor:
        """On disk, rows are shuffled among a few random pages at a time."""
        n_rows, per_page = len(self.rows), self.data.rows.rows_per_page
        if per_page is None:
            return torch.randperm(n_rows, generator=generator)
        order, done = torch.empty(n_rows, dtype=torch.long), 0
        starts = per_page * torch.randperm(math.ceil(n_rows / per_page), generator=generator)
        for some in starts.split(OPEN_PAGES):
            rows = (some[:, None] + torch.arange(per_page)).flatten()
            rows = rows[rows < n_rows]
            order[done : done + len(rows)] = rows[torch.randperm(len(rows), generator=generator)]
            done += len(rows)
        return order

    def _sample(self, limit: int) -> np.ndarray:
        if len(self.rows) > limit and not self.for_validation:
            counts = f"{limit:,}", f"{len(self.rows):,}"
            notices.info("The blocks are found in a sample of %s of the %s rows.", *counts)
        return subsample(self.rows, limit, self.data.provenance["seed"])

    def _embedded(self, rows: np.ndarray, embed: Embedding) -> list[Tensor]:
        chunks = map(embed, self.data.rows.batches(rows))
        return [torch.cat(view) for view in zip(*chunks, strict=True)]


class ShuffledRows(EpochSampler):
    """One pass over the rows in random order, without blocks."""

    n_blocks = 1

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / (self.batch_size * self.num_replicas))

    def _batches(self, count: int, generator: Generator) -> Iterator[BatchIndices]:
        order, rows = self._order(generator), torch.from_numpy(self.rows)
        # Even batches, as a last one of a few rows would make a very noisy step.
        for start, stop in pairwise(len(order) * index // count for index in range(count + 1)):
            positions = order[start:stop]
            yield BatchIndices(rows[positions], self._blocks(positions), self.n_blocks)

    def _blocks(self, positions: Tensor) -> Tensor:
        return torch.zeros_like(positions)


class PartitionedRows(ShuffledRows):
    """Shuffled rows, each with its MinHash group as its block.

    Attributes:
        column_groups: For each view, its units' groups, one-hot as (units, groups).
    """

    plan: Partitions
    column_groups: list[Tensor]

    def find_blocks(
        self, embed: Embedding | None, device: torch.device, processes: Processes = ALONE
    ) -> None:
        """Hash a sample. If that is not all rows, each joins the group with the nearest mean."""
        plan, self._embed = self.plan, embed or _visible_values
        # MinHash takes microseconds for each cell.
        affordable = max(2 * plan.row_groups, CHUNK_VALUES // self.data.schema.width)
        sample = self._sample(min(plan.max_rows, affordable))
        views = self._embedded(sample, self._embed)
        by_view = (
            partitions.column_groups(v.numpy(), plan.column_groups, self.seed) for v in views
        )
        self.column_groups = [F.one_hot(torch.from_numpy(groups)).to(device) for groups in by_view]
        points = torch.cat(views, 1)
        groups = torch.from_numpy(partitions.row_groups(points.numpy(), plan.row_groups, self.seed))
        sizes = groups.bincount()
        sums = points.new_zeros(len(sizes), points.shape[1]).index_add_(0, groups, points)
        self._means = sums / sizes[:, None]
        if len(sample) < len(self.rows):
            assigned = (self.assign(batch).int() for batch in self.data.rows.batches(self.rows))
            groups = concatenated(assigned, torch.cat)
        self._groups, self.n_blocks = groups, len(sizes)

    def assign(self, batch: Batch) -> Tensor:
        """For each row of the `batch`, the group with the nearest mean."""
        return torch.cdist(torch.cat(self._embed(batch), 1), self._means).argmin(1)

    def _blocks(self, positions: Tensor) -> Tensor:
        return self._groups[positions].long()


class NeighbourBlocks(EpochSampler):
    """Batches of blocks that are drawn anew from the neighbour graph.

    Attributes:
        graph: The neighbours of `graph_rows`, which are all the rows or a sample of them.
    """

    plan: Neighbourhoods
    default_batch_size = 256
    graph: Graph
    graph_rows = np.empty(0, dtype=int)

    def __len__(self) -> int:
        steps = self.plan.steps_per_epoch or self._usual_steps
        if self.for_validation:
            return min(steps, math.ceil(len(self.rows) / self.n_blocks))
        return self._steps_of_process(steps)

    def find_blocks(
        self, embed: Embedding | None, device: torch.device, processes: Processes = ALONE
    ) -> None:
        """Build the neighbour graph."""
        rows = self._sample(self.plan.max_rows)
        if len(self._labelled) < len(self.rows):  # A sample could miss the few labels.
            rows = np.union1d(rows, subsample(self._labelled, self.plan.max_rows, self.seed))
        self.graph_rows = rows
        plan, present = self.plan, self.data.rows.present[:, rows]
        if self.for_validation:
            # Among so few rows, as many neighbours as in training would reach much further.
            plan = replace(plan, neighbours=min(plan.neighbours, plan.size - 1), metric_rounds=0)
        if embed:
            views = balanced(self._embedded(rows, embed), present)
        else:
            views = self.data.points(rows, clustering=not self.needs.supervised)
        self.graph = plan.graph(views, present, self.seed, device, processes)

    @property
    def n_blocks(self) -> int:
        """The number of blocks in a batch."""
        return min(max(2, self.batch_size // self.plan.size), len(self.rows), self.plan.max_rows)

    def _batches(self, count: int, generator: Generator) -> Iterator[BatchIndices]:
        graph, n_rows, wanted = self.graph, len(self.graph_rows), count * self.n_blocks
        size = min(self.plan.size, graph.neighbours.shape[1] + 1)
        passes = [torch.randperm(n_rows, generator=generator) for _ in range(-(-wanted // n_rows))]
        anchors = torch.cat(passes)[:wanted]
        if 0 < len(self._labelled) < len(self.rows):  # Every batch needs labels, however few exist.
            labelled = torch.from_numpy(np.flatnonzero(np.isin(self.graph_rows, self._labelled)))
            chosen = torch.randint(len(labelled), anchors[::4].shape, generator=generator)
            anchors[::4] = labelled[chosen]
        near = graph.neighbours[graph.identity[anchors]]
        picks = torch.multinomial(graph.copies[near].float(), size - 1, generator=generator)
        members = torch.cat([anchors[:, None], graph.example[near.gather(1, picks)]], 1)
        blocks = torch.arange(self.n_blocks).repeat_interleave(size)
        for rows in torch.from_numpy(self.graph_rows)[members].reshape(count, -1):
            yield BatchIndices(rows, blocks, self.n_blocks)


class RandomRows(EpochSampler):
    """Batches of random rows.

    A table that is too long for the usual steps to cover is read in one shuffled order, from where
    the last epoch stopped, in longer epochs and batches.
    """

    plan: RandomBatches
    default_batch_size = 128

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._steps = self.plan.steps_per_epoch or self._usual_steps
        self._streams = False
        if not (self.plan.steps_per_epoch or self.for_validation):
            self._follow_rows()

    def _follow_rows(self) -> None:
        of_epoch = len(self.rows) / _EPOCHS_PER_PASS
        self._streams = of_epoch > _USUAL_STEPS * self.default_batch_size
        size = self.default_batch_size
        if self._streams:
            most = len(self.data.rows.chunks(self.rows[:_LONG_BATCH], stay_sparse=True)[0])
            size = max(size, min(most, math.ceil(of_epoch / self._steps)))
        elif self._steps < _USUAL_STEPS:
            size = min(size, len(self.rows))
        self.batch_size = self.data.provenance["batch_size"] or size
        if self._streams:
            self._steps = max(self._steps, math.ceil(of_epoch / self.batch_size))

    def __len__(self) -> int:
        if self.for_validation:
            return min(self._steps, math.ceil(len(self.rows) / self.batch_size))
        return self._steps_of_process(self._steps)

    @cached_property
    def _stream(self) -> Tensor:
        return torch.from_numpy(self.rows)[self._order(Generator().manual_seed(self.seed))]

    def _batches(self, count: int, generator: Generator) -> Iterator[BatchIndices]:
        shape = count, self.batch_size
        if self._streams:
            positions = self.epoch * math.prod(shape) + torch.arange(math.prod(shape)).view(shape)
            batches = self._stream[positions % len(self.rows)]
        else:
            positions = torch.randint(len(self.rows), shape, generator=generator)
            batches = torch.from_numpy(self.rows)[positions]
        return (BatchIndices(rows, torch.zeros_like(rows)) for rows in batches)


def sampler_type(needs: DataRequirements) -> type[EpochSampler]:
    """The sampler that gives the blocks which the model `needs`."""
    if isinstance(needs.blocks, Neighbourhoods):
        return NeighbourBlocks
    if isinstance(needs.blocks, RandomBatches):
        return RandomRows
    return ShuffledRows if needs.blocks is None else PartitionedRows


def _visible_values(batch: Batch) -> list[Tensor]:
    return list(batch.views.values())
