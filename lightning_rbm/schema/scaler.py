"""From a view's cells to its visible units, in torch, one batch at a time."""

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
        self._n_numbers = len(view.numbers)
        self._row_length = view.row_length
        constants = [
            (
                column.fill,
                -torch.inf if column.low is None else column.low,
                torch.inf if column.high is None else column.high,
                column.shift,
                column.gain,
            )
            for column in view.numbers
        ]
        self._constants = torch.tensor(constants, dtype=torch.float64).reshape(-1, 5).T.contiguous()
        one_hot_units = [
            (self._n_numbers + column, category, share)
            for column, entry in enumerate(view.categories)
            for category, share in enumerate(entry.shares)
        ]
        self._one_hot_units = torch.tensor(one_hot_units, dtype=torch.float64).reshape(-1, 3).T

    def __call__(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The visible values in float32, and whether each row has the view at all."""
        fill, low, high, shift, gain = self._constants.to(cells.device)
        numbers = cells[:, : self._n_numbers]
        numbers = (torch.where(numbers.isnan(), fill, numbers).clamp(low, high) - shift) * gain
        numbers = torch.where(gain == 0, 0, numbers).clamp(-_FARTHEST, _FARTHEST)
        if self._row_length is not None:
            numbers = F.normalize(numbers) * self._row_length

        column, category, share = self._one_hot_units.to(cells.device)
        positions = cells[:, column.long()]
        one_hot = torch.where(positions.isnan(), share, (positions == category).to(share.dtype))
        return torch.cat([numbers, one_hot], 1).float(), ~cells.isnan().all(1)


def cell_tensor(cells: Matrix) -> Tensor:
    return torch.from_numpy(np.array(dense(cells), dtype=np.float64, order="C"))


def chunks(n_rows: int, width: int) -> Iterator[slice]:
    """Slices that cover the rows in pieces of bounded size; one empty slice if there are none."""
    size = max(1, _CHUNK_VALUES // width)
    return (slice(start, start + size) for start in range(0, max(n_rows, 1), size))
