"""On a GPU, starting a step's hundred small kernels takes far longer than running them."""

from collections import Counter
from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Generator

from lightning_rbm.data.dataset import Batch

Result = TypeVar("Result")

# Libraries set themselves up, and chains are started, in steps that run as they are.
_UNRECORDED = 2


class Replay(Generic[Result]):
    """A function of a batch, recorded as a CUDA graph for each size of batch.

    It may read only tensors that stay in place. The next call overwrites its result.
    """

    def __init__(self, function: Callable[[Batch], Result], generator: Generator) -> None:
        self._function = function
        self._generator = generator
        self._calls: Counter[int] = Counter()
        self._recordings: dict[int, tuple[torch.cuda.CUDAGraph, Batch, Result]] = {}

    def __call__(self, batch: Batch) -> Result:
        size = len(batch.blocks)
        self._calls[size] += 1
        if self._calls[size] <= _UNRECORDED:
            return self._function(batch)
        if size not in self._recordings:
            self._record(size, batch)
        graph, inputs, result = self._recordings[size]
        for slot, tensor in zip(inputs.tensors(), batch.tensors(), strict=True):
            slot.copy_(tensor)
        graph.replay()
        return result

    def _record(self, size: int, batch: Batch) -> None:
        views = {name: values.clone() for name, values in batch.views.items()}
        inputs = Batch(views, batch.present.clone(), batch.blocks.clone(), batch.labels.clone())
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self._generator)
        # Other threads, such as DDP's watchdog, may go on using the GPU meanwhile.
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            self._recordings[size] = graph, inputs, self._function(inputs)
