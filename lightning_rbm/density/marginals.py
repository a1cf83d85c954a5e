"""From a model's continuous draws to values that each column can hold."""

import torch
from torch import Tensor, nn

# A column keeps this many quantiles, or fewer in a table so wide that all would exceed the limit.
_QUANTILES, _LEAST_QUANTILES, _MAX_VALUES = 256, 16, 2**16
_MAX_DECIMALS = 10


class Marginals(nn.Module):
    """Matches the quantiles of a model's draws to those of the training values.

    Drawn values then stay in the column's range, keep its decimals, and hit a repeated value such
    as 0 as often as the training rows do.

    Args:
        size: The number of numeric columns.

    Attributes:
        draws: The quantiles of the draws, as (columns, quantiles).
        bits: The same quantiles of the raw values. They are float64, kept as int64 so that casting
            the model cannot round them.
        decimals: How many decimals each column has.
    """

    draws: Tensor
    bits: Tensor
    repeated: Tensor
    decimals: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        shape = size, max(_LEAST_QUANTILES, min(_QUANTILES, _MAX_VALUES // max(size, 1)))
        self.register_buffer("draws", torch.zeros(shape))
        self.register_buffer("bits", torch.zeros(shape, dtype=torch.int64))
        self.register_buffer("repeated", torch.zeros(shape, dtype=torch.bool))
        self.register_buffer("decimals", torch.zeros(size, dtype=torch.int64))

    @property
    def range(self) -> tuple[Tensor, Tensor]:
        """Each column's least and greatest raw value."""
        values = self.bits.view(torch.float64)
        return values[:, 0], values[:, -1]

    def fit(self, draws: Tensor, raw: Tensor) -> None:
        """Learn the quantiles of `draws` and of `raw` values, which have NaN where missing."""
        if not len(self.draws):
            return
        levels = torch.linspace(0, 1, self.draws.shape[1], dtype=raw.dtype, device=raw.device)
        self.draws.copy_(draws.nanquantile(levels, 0).T.nan_to_num())
        values = raw.nanquantile(levels, 0, interpolation="nearest").T.nan_to_num().contiguous()
        self.bits.copy_(values.view(torch.int64))
        ordered = raw.T.sort().values.nan_to_num(torch.inf).contiguous()
        first, last = (torch.searchsorted(ordered, values, right=side) for side in (False, True))
        self.repeated.copy_(last - first > max(1, len(raw) / len(levels)))
        self.decimals.fill_(_MAX_DECIMALS + 1)
        for decimals in range(_MAX_DECIMALS, -1, -1):
            self.decimals[(values.round(decimals=decimals) == values).all(1)] = decimals

    def forward(self, draws: Tensor) -> Tensor:
        """The raw values (rows, columns) of `draws`."""
        points, values = draws.T.contiguous(), self.bits.view(torch.float64)
        cuts = self.draws.to(points)
        above = torch.searchsorted(cuts, points).clamp(1, cuts.shape[1] - 1)
        low, high = cuts.gather(1, above - 1), cuts.gather(1, above)
        position = ((points - low) / (high - low)).nan_to_num().clamp(0, 1)
        # Beside a repeated value there may be no others, as between 36 and 60 months.
        is_step = self.repeated.gather(1, above - 1) | self.repeated.gather(1, above)
        position = position.round().where(is_step, position)
        raw = values.gather(1, above - 1).lerp(values.gather(1, above), position)
        scale = 10.0 ** self.decimals[:, None].double()
        return ((raw * scale).round() / scale).where(self.decimals[:, None] <= _MAX_DECIMALS, raw).T
