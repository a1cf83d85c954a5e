"""From a view's cells to its visible units and back, in torch, one batch at a time."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.schema.schema import View
from lightning_rbm.schema.table import Matrix, dense

# How many visible values are held at once when a whole table is worked through.
_CHUNK_VALUES = 2**22
# A new row may lie any distance from the training rows; its codes must still be finite.
_FARTHEST = 1e12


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
        one_hot_units = [
            (self._n_numbers + column, category, share)
            for column, entry in enumerate(view.categories)
            for category, share in enumerate(entry.shares)
        ]
        self._one_hot_units = torch.tensor(one_hot_units, dtype=torch.float64).reshape(-1, 3).T

    def __call__(self, cells: Tensor, *, clip: bool = True) -> tuple[Tensor, Tensor]:
        """The visible values in float32, and whether each row has the view at all.

        Without `clip`, only binary units are held to their training range.
        """
        parts = []
        if self._view.numbers:
            numbers = self._affine(cells, clip)
            if self._view.row_length is not None:
                numbers = F.normalize(numbers) * self._view.row_length - self._centres.to(numbers)
            parts.append(numbers)
        if self._view.categories:
            column, category, share = self._one_hot_units.to(cells.device)
            positions = cells[:, column.long()]
            parts.append(torch.where(positions.isnan(), share, (positions == category).double()))
        has_a_value = (~cells.isnan()).any(1)
        return torch.cat(parts, 1).float(), has_a_value | self._view.is_checklist

    def gaps(self, cells: Tensor) -> Tensor:
        """Which visible units stand for a gap."""
        column, _, share = self._one_hot_units
        empty = cells.isnan()
        return torch.cat([empty[:, : self._n_numbers], empty[:, column.long()] & (share > 0)], 1)

    def invert(self, values: Tensor, known: Tensor) -> Tensor:
        """Cells from visible values. `known` cells tell the length of a row of term counts."""
        fill, low, high, shift, gain, _ = self._constants
        numbers = values[:, : self._n_numbers].double()
        if self._view.row_length is not None:
            length = self._affine(known, clip=True).norm(dim=1, keepdim=True)
            numbers = (numbers + self._centres).clamp(min=0) * length / self._view.row_length
        numbers = torch.where(gain == 0, fill, numbers / gain + shift).clamp(low, high)
        sizes = [len(column.categories) for column in self._view.categories]
        groups = values.split([self._n_numbers, *sizes], 1)[1:]
        positions = [
            torch.where(group[:, 0] > 0.5, 0, torch.nan) if column.is_tick_box else group.argmax(1)
            for column, group in zip(self._view.categories, groups, strict=True)
        ]
        return torch.column_stack([numbers, *(column.double() for column in positions)])

    def _affine(self, cells: Tensor, clip: bool) -> Tensor:
        fill, low, high, shift, gain, binary = self._constants.to(cells.device)
        numbers = cells[:, : self._n_numbers]
        numbers = torch.where(numbers.isnan(), fill, numbers)
        clipped = torch.minimum(torch.maximum(numbers, low), high)
        numbers = ((clipped if clip else torch.where(binary > 0, clipped, numbers)) - shift) * gain
        return torch.where(gain == 0, gain, numbers).clamp(-_FARTHEST, _FARTHEST)


def cell_tensor(cells: Matrix) -> Tensor:
    return torch.from_numpy(np.array(dense(cells), dtype=np.float64, order="C"))


def chunks(n_rows: int, width: int) -> Iterator[slice]:
    """Slices that cover the rows in pieces of bounded size; one empty slice if there are none."""
    size = max(1, _CHUNK_VALUES // width)
    return (slice(start, start + size) for start in range(0, max(n_rows, 1), size))
