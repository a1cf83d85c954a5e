"""How a view's scaled values, and which of them are missing, are kept until a batch needs them."""

import mmap
import weakref
from collections.abc import Iterable
from tempfile import TemporaryFile, gettempdir
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_rbm.errors import InputError
from lightning_rbm.io.matrices import Matrix, chunks, dense, fits_in_chunk, is_mostly_zeros
from lightning_rbm.nn.sparse import SparseRows
from lightning_rbm.schema.scaler import Scaler
from lightning_rbm.schema.view import View

# A scratch file is read in pages of this many bytes, of which so many are in use at a time.
PAGE_BYTES = 2**21
OPEN_PAGES = 128


class DenseValues(NamedTuple):
    """Visible values in memory, ready to use."""

    values: Tensor

    def take(self, rows: Tensor) -> Tensor:
        """The visible values of `rows`."""
        return self.values.index_select(0, rows)


class ScratchFile:
    """Rows of float32 values in an unnamed file, which vanishes even if the fit is killed."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._file = TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._mapped: np.ndarray | None = None
        self._pages: set[int] = set()

    def extend(self, parts: Iterable[Tensor]) -> None:
        """Append rows."""
        try:
            for rows in parts:
                rows.numpy().tofile(self._file)
        except OSError as error:
            raise InputError(
                f"A table this large needs 4 bytes a cell in {gettempdir()}, which has no room "
                f"({error}). Set TMPDIR to a folder that has."
            ) from None

    def __getitem__(self, rows: Tensor) -> Tensor:
        return torch.cat([self._read(some.numpy()) for some in rows.split(OPEN_PAGES)])

    def _read(self, rows: np.ndarray) -> Tensor:
        pages = set((rows * (4 * self._width) // PAGE_BYTES).tolist())
        self._pages |= pages
        # Mapped afresh now and then, or every page that was ever read would count as our memory.
        if self._mapped is None or len(self._pages) > 2 * OPEN_PAGES:
            mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
            self._mapped = np.frombuffer(mapping, np.float32).reshape(-1, self._width)
            self._pages = pages
        return torch.from_numpy(self._mapped.take(rows, 0))


class CompactValues(NamedTuple):
    """Values with each category as one number, which is one-hot encoded batch by batch."""

    values: Tensor | ScratchFile
    scaler: Scaler

    def take(self, rows: Tensor) -> Tensor:
        """The visible values of `rows`."""
        return self.scaler.expand(self.values[rows])


class RawValues:
    """A sparse matrix of `features`, which the `scaler` scales batch by batch."""

    def __init__(self, features: Matrix, scaler: Scaler) -> None:
        self.features, self._scaler = features, scaler
        # Of the whole table, so that all batches have one baseline.
        is_full = np.bincount(features.indices, minlength=features.shape[1]) == features.shape[0]
        self._baseline = torch.from_numpy(np.where(is_full, np.nan, 0))

    def take(self, rows: Tensor) -> Tensor:
        """The visible values of `rows`."""
        values = self.sparse_rows(rows.numpy())
        return values if is_mostly_zeros(self.features) else values.dense

    def sparse_rows(self, rows: np.ndarray) -> SparseRows:
        """The same for any number of `rows`, since they are never made dense."""
        own = SparseRows.of(self.features[rows])
        features = SparseRows(self._baseline, own.offsets, own.columns, own.cells.double())
        return SparseRows.of(self._scaler(features)[0])


StoredValues = DenseValues | CompactValues | RawValues


def less_baseline(values: Tensor) -> sparse.csr_array:
    """Subtract the baseline row, which leaves a sparse matrix for SciPy and scikit-learn."""
    rows = SparseRows.of(values)
    indices = (part.int().numpy() for part in (rows.columns, rows.offsets))
    return sparse.csr_array((rows.deltas.numpy(), *indices), tuple(rows.shape))


class MissingCells:
    """A bit mask of a view's missing cells. It is stored only if any cell is missing."""

    def __init__(self, view: View, scaler: Scaler, n_rows: int) -> None:
        self._view, self._scaler = view, scaler
        self._bits: np.ndarray | None = None
        self._is_sparse = False
        self.count = 0
        # Whether each row has any of the view's cells.
        self.present = np.full(n_rows, True)

    def record(self, features: Matrix, start: int = 0) -> None:
        """Note the NaNs in `features`, which are the table's rows from `start` on."""
        self._is_sparse = is_mostly_zeros(features) and not fits_in_chunk(*features.shape)
        if sparse.issparse(features) and not np.isnan(features.data).any():
            return
        for rows in chunks(*features.shape):
            missing = np.isnan(dense(features[rows]))
            if not missing.any():
                continue
            bits = np.packbits(missing, axis=1)
            if self._bits is None:
                self._bits = np.zeros((len(self.present), bits.shape[1]), np.uint8)
            place = slice(start + rows.start, start + rows.start + len(missing))
            self._bits[place] = bits
            self.present[place] = ~missing.all(1) | self._view.is_checklist
            self.count += int(missing.sum())

    def by_row(self) -> np.ndarray:
        """How many cells each row lacks."""
        if self._bits is None:
            return np.zeros(len(self.present), np.int32)
        return np.bitwise_count(self._bits).sum(1, dtype=np.int32)

    def mask(self, rows: Tensor) -> Tensor:
        """For each of `rows` and each visible unit, whether it was observed."""
        if self._bits is None and self._is_sparse:
            return SparseRows.repeating(torch.ones(self._view.width, dtype=torch.bool), len(rows))
        if self._bits is None:
            return torch.ones(len(rows), self._view.width, dtype=torch.bool)
        n_features = len(self._view.features)
        missing = np.unpackbits(self._bits[rows.numpy()], axis=1, count=n_features).view(bool)
        return ~self._scaler.missing_mask(torch.where(torch.from_numpy(missing), torch.nan, 0.0))
