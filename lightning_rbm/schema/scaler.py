"""From a view's cells to its visible units and back, in torch, one batch at a time."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from lightning_rbm.schema.matrices import Matrix, chunks, dense
from lightning_rbm.schema.schema import View

# A new row may lie any distance from the training rows; its codes must still be finite.
_FARTHEST = 1e12


class SparseValues(NamedTuple):
    """Visible values, as their differences from those of a row of zeros."""

    changes: Matrix
    of_zeros: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "SparseValues":
        return cls(sparse.csr_array(values.numpy()), torch.zeros(values.shape[1]))

    def take(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self.changes[rows.numpy()].toarray()).add_(self.of_zeros)


class Scaler:
    """Fills gaps, scales numbers and spreads categories over one-hot groups.

    It is no `nn.Module`, so that casting a model cannot round its constants: a large number
    keeps its small differences only if it is shifted in double precision.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self._n_numbers = len(view.numbers)
        constants = [
            (
                column.fill,
                -torch.inf if column.low is None else column.low,
                torch.inf if column.high is None else column.high,
                column.shift,
                column.gain,
                column.unit == "bernoulli",
            )
            for column in view.numbers
        ]
        self._constants = torch.tensor(constants, dtype=torch.float64).reshape(-1, 6).T.contiguous()
        self._centres = torch.tensor([c.centre for c in view.numbers], dtype=torch.float64)
        _, low, high, shift, gain, binary = self._constants
        reach = torch.where(gain == 0, 0, _FARTHEST / gain)
        finite = torch.stack([shift - reach, shift + reach])
        clipped = torch.stack([low, high]).clamp(*finite)
        # The least and the greatest value of each cell, with and without `clip`.
        self._limits = {True: clipped, False: clipped.where(binary > 0, finite)}
        one_hot_units = [
            (column, category, share)
            for column, entry in enumerate(view.categories)
            for category, share in enumerate(entry.shares)
        ]
        self._one_hot_units = torch.tensor(one_hot_units, dtype=torch.float64).reshape(-1, 3).T

    def __call__(self, cells: Tensor, *, clip: bool = True) -> tuple[Tensor, Tensor]:
        """The visible values in float32, and whether each row has the view at all.

        Without `clip`, only binary units are held to their training range.
        """
        has_a_value = (~cells.isnan()).any(1)
        return self.spread(self.compact(cells, clip=clip)), has_a_value | self._view.is_checklist

    def compact(self, cells: Tensor, *, clip: bool = True) -> Tensor:
        """The first half of the way: scaled numbers, with each category still one position."""
        if not self._view.numbers:
            return cells.float()
        numbers = self._affine(cells[:, : self._n_numbers], clip)
        if self._view.row_length is not None:
            numbers = F.normalize(numbers) * self._view.row_length - self._centres.to(numbers)
        if self._view.categories:
            numbers = torch.cat([numbers, cells[:, self._n_numbers :]], 1)
        return numbers.float()

    def spread(self, compact: Tensor) -> Tensor:
        """The second half."""
        if not self._view.categories:
            return compact
        one_hot = self._one_hot(compact[:, self._n_numbers :])
        return (
            torch.cat([compact[:, : self._n_numbers], one_hot], 1) if self._n_numbers else one_hot
        )

    def sparse(self, cells: Matrix) -> SparseValues:
        """The whole way, for sparse cells."""
        numbers = cells[:, : self._n_numbers]
        of_zeros = self._affine(torch.zeros(self._n_numbers, dtype=torch.float64), clip=True)
        columns = torch.from_numpy(numbers.indices)
        # In a column with no zeros, theirs could be so far off that it swamped the others.
        of_zeros[columns.bincount(minlength=self._n_numbers) == cells.shape[0]] = 0
        stored = self._affine(torch.from_numpy(numbers.data), True, columns) - of_zeros[columns]
        changes = sparse.csr_array((stored.numpy(), numbers.indices, numbers.indptr), numbers.shape)
        if self._view.row_length is not None:
            lengths = np.sqrt(changes.power(2).sum(1)).clip(min=1e-12)
            changes.data *= np.repeat(self._view.row_length / lengths, np.diff(changes.indptr))
        if self._view.categories:
            positions, width = cells[:, self._n_numbers :], self._view.width - self._n_numbers
            pieces = (positions[rows] for rows in chunks(cells.shape[0], width))
            one_hot = [sparse.csr_array(self._one_hot(cell_tensor(p)).numpy()) for p in pieces]
            changes = sparse.hstack([changes, sparse.vstack(one_hot)], format="csr")
        of_zeros = F.pad(of_zeros - self._centres, (0, self._view.width - self._n_numbers))
        return SparseValues(changes.astype(np.float32), of_zeros.float())

    def gaps(self, cells: Tensor) -> Tensor:
        """Which visible units stand for a gap."""
        column, _, share = self._one_hot_units
        numbers, positions = cells.isnan().tensor_split([self._n_numbers], 1)
        return torch.cat([numbers, positions[:, column.long()] & (share > 0)], 1)

    def invert(self, values: Tensor, known: Tensor) -> Tensor:
        """Cells from visible values. `known` cells tell the length of a row of term counts."""
        fill, low, high, shift, gain, _ = self._constants
        numbers = values[:, : self._n_numbers].double()
        if self._view.row_length is not None:
            length = self._affine(known[:, : self._n_numbers], clip=True).norm(dim=1, keepdim=True)
            numbers = (numbers + self._centres).clamp(min=0) * length / self._view.row_length
        numbers = torch.where(gain == 0, fill, numbers / gain + shift).clamp(low, high)
        sizes = [len(column.categories) for column in self._view.categories]
        groups = values.split([self._n_numbers, *sizes], 1)[1:]
        positions = [
            torch.where(group[:, 0] > 0.5, 0, torch.nan) if column.is_tick_box else group.argmax(1)
            for column, group in zip(self._view.categories, groups, strict=True)
        ]
        return torch.column_stack([numbers, *(column.double() for column in positions)])

    def _affine(self, numbers: Tensor, clip: bool, columns: Tensor | None = None) -> Tensor:
        """`columns` tells each number's column, if they are not in rows."""
        fill, _, _, shift, gain, _ = self._constants.to(numbers.device)
        low, high = self._limits[clip].to(numbers.device)
        if columns is not None:
            fill, low, high, shift, gain = (c[columns] for c in (fill, low, high, shift, gain))
        numbers = torch.where(numbers.isnan(), fill, numbers)
        return torch.minimum(torch.maximum(numbers, low), high).sub_(shift).mul_(gain)

    def _one_hot(self, positions: Tensor) -> Tensor:
        column, category, share = self._one_hot_units.to(positions.device)
        positions = positions[:, column.long()]
        return torch.where(
            positions.isnan(), share.float(), (positions == category.to(positions)).float()
        )


def cell_tensor(cells: Matrix) -> Tensor:
    return torch.from_numpy(np.array(dense(cells), dtype=np.float64, order="C"))
