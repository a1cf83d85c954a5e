"""Several training steps to one turn of the Trainer's loop, which costs as much as a small step."""

from collections.abc import Iterator
from itertools import islice

from lightning_rbm.data.dataset import Batch, Draw, RowSet
from lightning_rbm.data.samplers import EpochSampler


class Burst:
    """Batches with their places in the epoch. Each is made only when its turn comes."""

    def __init__(self, rows: RowSet, draws: list[tuple[int, Draw]]) -> None:
        self._rows, self._draws = rows, draws

    def __iter__(self) -> Iterator[tuple[int, Batch]]:
        return ((index, self._rows[draw]) for index, draw in self._draws)


class Bursts:
    """In place of a DataLoader, for a Trainer that has no callback, cap or second process."""

    def __init__(self, rows: RowSet, sampler: EpochSampler, size: int) -> None:
        self._rows, self.sampler, self._size = rows, sampler, size

    def __len__(self) -> int:
        return -(-len(self.sampler) // self._size)

    def __iter__(self) -> Iterator[Burst]:
        draws = enumerate(self.sampler)
        while some := list(islice(draws, self._size)):
            yield Burst(self._rows, some)
