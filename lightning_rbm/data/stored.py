"""The ways in which a view's scaled values are kept until a batch needs them."""

import mmap
import weakref
from collections.abc import Iterable
from tempfile import TemporaryFile, gettempdir
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_rbm.errors import InputError
from lightning_rbm.schema.scaler import Scaler, SparseValues

# A scratch file counts as stretches of this many bytes, of which so many are in use at a time.
STRETCH_BYTES = 2**21
STRETCHES = 128


class Held(NamedTuple):
    """Ready to use, in memory or on a GPU."""

    values: Tensor

    def take(self, rows: Tensor) -> Tensor:
        return self.values.index_select(0, rows)


class ScratchFile:
    """Rows of float32 in a file with no name, so that not even a killed fit leaves it behind."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._file = TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._mapped: np.ndarray | None = None
        self._stretches: set[int] = set()

    def extend(self, pieces: Iterable[Tensor]) -> None:
        try:
            for piece in pieces:
                piece.numpy().tofile(self._file)
        except OSError as error:
            raise InputError(
                f"A table this large needs 4 bytes a cell in {gettempdir()}, which has no room "
                f"({error}). Set TMPDIR to a folder that has."
            ) from None

    def __getitem__(self, rows: Tensor) -> Tensor:
        return torch.cat([self._read(some.numpy()) for some in rows.split(STRETCHES)])

    def _read(self, rows: np.ndarray) -> Tensor:
        stretches = set((rows * (4 * self._width) // STRETCH_BYTES).tolist())
        self._stretches |= stretches
        # Mapped afresh now and then, or every page that was ever read would count as ours.
        if self._mapped is None or len(self._stretches) > 2 * STRETCHES:
            pages = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            self._mapped = np.frombuffer(pages, np.float32).reshape(-1, self._width)
            self._stretches = stretches
        return torch.from_numpy(self._mapped.take(rows, 0))


class Compact(NamedTuple):
    """With one number for each column, so that categories take little room."""

    values: Tensor | ScratchFile
    scaler: Scaler

    def take(self, rows: Tensor) -> Tensor:
        return self.scaler.spread(self.values[rows])


Stored = Held | Compact | SparseValues
