"""Several training steps to one turn of the Trainer's loop, which costs as much as a small step."""

from collections.abc import Callable, Iterator
from itertools import islice

from lightning_rbm.data.dataset import Batch, Draw
from lightning_rbm.data.samplers import EpochSampler

Fetch = Callable[[Draw], Batch]


class Burst:
    """Batches, each with the share of the epoch before it, and made only when its turn comes."""

    def __init__(self, fetch: Fetch, draws: list[tuple[float, Draw]]) -> None:
        self._fetch, self._draws = fetch, draws

    def leading(self) -> Iterator[tuple[float, Batch]]:
        return ((progress, self._fetch(draw)) for progress, draw in self._draws[:-1])

    def last(self) -> tuple[float, Batch]:
        progress, draw = self._draws[-1]
        return progress, self._fetch(draw)


class Bursts:
    """In place of a DataLoader, for a Trainer that has no callback, cap or second process."""

    def __init__(self, fetch: Fetch, sampler: EpochSampler, size: int) -> None:
        self._fetch, self.sampler, self._size = fetch, sampler, size

    def __len__(self) -> int:
        return -(-len(self.sampler) // self._size)

    def __iter__(self) -> Iterator[Burst]:
        count = len(self.sampler)
        draws = ((index / count, draw) for index, draw in enumerate(self.sampler))
        while some := list(islice(draws, self._size)):
            yield Burst(self._fetch, some)
