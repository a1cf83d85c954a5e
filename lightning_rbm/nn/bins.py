"""The bins of numeric columns, over which the machine predicts, and the raw values in each."""

from typing import Self

import torch
from torch import Generator, Tensor, nn

from lightning_rbm.nn.devices import as_float64

# A wide view gets fewer bins for each column, so that it has about this many in all.
MAX_BINS, _LEAST_BINS, _VIEW_BINS = 48, 4, 2**15
# No bin is finer than this many rows, unless its column has only a few distinct values.
_LEAST_ROWS = 3
_QUANTILES = 8
_MAX_DECIMALS, _LEAST_DECIMALS = 10, -3
# The last bin also stands for the extreme rows, which in a Gaussian lie so many deviations further.
_EXTREME_GAP = 0.25


def ordered(numbers: Tensor) -> Tensor:
    """Each column of `numbers` sorted, as (columns, rows), with NaN for the missing ones last."""
    values = numbers.T.sort().values
    values[:, 0].nan_to_num_()  # So that even a column without a value has a bin.
    return values


def assign_bins(values: Tensor) -> Tensor:
    """The bin of each of the `ordered` `values`, and -1 for a missing one. Equal values share one.

    With few distinct values, each is a bin. Otherwise the bins follow the rows, the distinct values
    and the range in equal parts, so that spikes, the bulk and the tails are all resolved.
    """
    is_known = ~values.isnan()
    n_known = is_known.sum(1, keepdim=True)
    most = min(MAX_BINS, max(_LEAST_BINS, _VIEW_BINS // max(1, len(values))))
    n_bins = (n_known // _LEAST_ROWS).clamp(_LEAST_BINS, most)
    values = values.nan_to_num(torch.inf).contiguous()
    distinct = (values.diff(prepend=values[:, :1]) > 0).cumsum(1)
    n_distinct = distinct.gather(1, n_known - 1) + 1

    first, after = (torch.searchsorted(values, values, right=side) for side in (False, True))
    rank = ((first + after - 1) // 2 // _LEAST_ROWS * _LEAST_ROWS).minimum(n_known - 1)
    low, high = values[:, :1], values.gather(1, n_known - 1)
    along = rank / n_known + distinct.gather(1, rank) / n_distinct
    along = along + (values.gather(1, rank) - low) / (high - low).clamp(min=1e-30)
    cells = distinct.where(n_distinct <= n_bins, (along / 3 * n_bins).long())
    return (cells.diff(prepend=cells[:, :1]) > 0).cumsum(1).where(is_known, -1)


def bin_sums(bins: Tensor, values: Tensor) -> Tensor:
    """The sum of the `values` in each of their `bins`, as (columns, bins)."""
    sums = values.new_zeros(len(bins), 2 + max(1, int(bins.max()) if len(bins) else 0))
    return sums.scatter_add_(1, bins + 1, values.nan_to_num())[:, 1:]


class BinValues(nn.Module):
    """A few quantiles of the raw values in each bin, which turn bins into valid values.

    Args:
        quantiles: (columns, bins, quantiles), in float64. A bin that is not used repeats the last.
    """

    def __init__(self, quantiles: Tensor) -> None:
        super().__init__()
        self.set_extra_state(quantiles)

    @classmethod
    def fit(cls, numbers: Tensor, counts: Tensor, exact: Tensor) -> Self:
        """Fit the quantiles, given each bin's count. `exact` gives the columns' decimals."""
        values, counts = ordered(numbers), counts.double()[:, :, None]
        within = (torch.arange(_QUANTILES) + 0.5) / _QUANTILES * (counts - 1).clamp(min=0)
        last = (~values.isnan()).sum(1, keepdim=True) - 1
        positions = (counts.cumsum(1) - counts + within).flatten(1).minimum(last)
        quantiles = _interpolate(values.nan_to_num(torch.inf), positions)
        decimals = _decimals(exact.T.nan_to_num())
        return cls(_rounded(quantiles, decimals).unflatten(1, within.shape[1:]))

    def get_extra_state(self) -> Tensor:
        """The quantiles are no buffer: they must stay in float64, which some devices lack."""
        return self.quantiles

    def set_extra_state(self, state: Tensor) -> None:
        """Take the quantiles in `state`."""
        self.quantiles = state.cpu().clone()
        means = self.quantiles.mean(2, keepdim=True)
        variances = (self.quantiles - means).square().mean(2, keepdim=True)
        self._moments = means[:, 0], means - means[:, :1], variances
        self._values = self.quantiles.flatten(1)
        self._decimals = _decimals(self._values)

    @property
    def is_whole(self) -> list[bool]:
        """Whether each column holds only whole numbers."""
        return (self._decimals[:, 0] <= 0).tolist()

    def moments(self, chances: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the deviation under the bins' `chances` (..., columns, bins, rows)."""
        chances = as_float64(chances)
        # From each column's least mean, or chances in float32 would blur a large offset.
        start, means, variances = (part.to(chances.device) for part in self._moments)
        mean = (chances * means).sum(-2)
        variance = (chances * ((means - mean.unsqueeze(-2)).square() + variances)).sum(-2)
        return start + mean, variance.sqrt()

    def nearest_valid(self, numbers: Tensor) -> Tensor:
        """Move `numbers` (columns, rows) to the nearest values that their columns can hold."""
        values, last, numbers = self._values, self._values.shape[1] - 1, numbers.cpu()
        above = torch.searchsorted(values, numbers.contiguous()).clamp(1, last)
        low, high = values.gather(1, above - 1), values.gather(1, above)
        positions = above - 1 + ((numbers - low) / (high - low)).nan_to_num().clamp(0, 1)
        return _rounded(_interpolate(values, positions), self._decimals)

    def beyond(self, numbers: Tensor, open_ends: Tensor) -> Tensor:
        """Round the `numbers` (columns, rows) that lie past `open_ends`, and make the others NaN.

        A column of a few distinct values has none. Nor has one past 0, or a share past 1 or 100.
        """
        low, high = self._values[:, :1], self._values[:, -1:]
        is_open = open_ends.cpu()[:, :, None] & (self._moments[2] > 0).any(1)
        gap = _EXTREME_GAP * self._values.std(1, keepdim=True)
        is_beyond = (is_open[0] & (numbers < low - gap)) | (is_open[1] & (numbers > high + gap))
        is_beyond &= ~((low >= 0) & (numbers < 0)) & ~((high <= 0) & (numbers > 0))
        for whole in (1, 100):
            is_beyond &= ~((low >= 0) & (high <= whole) & (numbers > whole))
        return _rounded(numbers, self._decimals).where(is_beyond, torch.nan)

    def draw(self, columns: Tensor, bins: Tensor, generator: Generator) -> Tensor:
        """Draw a raw value from each of the given bins, which are (columns, rows)."""
        within = torch.rand(bins.shape, generator=generator, device=generator.device).cpu().double()
        positions = bins.cpu() * _QUANTILES + within * (_QUANTILES - 1)
        return _rounded(_interpolate(self._values[columns], positions), self._decimals[columns])


def _interpolate(values: Tensor, positions: Tensor) -> Tensor:
    """Read sorted `values` at fractional `positions`.

    Beside a repeated value there may be no others, as between 36 and 60 months, so there the
    nearer one is taken.
    """
    is_tied = torch.nn.functional.pad(values.diff() == 0, (1, 1))
    is_repeated = is_tied[:, 1:] | is_tied[:, :-1]
    below, above = positions.floor().long(), positions.ceil().long()
    is_step = is_repeated.gather(1, below) | is_repeated.gather(1, above)
    between = values.gather(1, below).lerp(values.gather(1, above), positions - below)
    return values.gather(1, positions.round().long()).where(is_step, between)


def _decimals(values: Tensor) -> Tensor:
    """The decimals of each row of `values`, as (rows, 1): -2 for hundreds, NaN if unlimited."""
    decimals, left = values.new_full((len(values), 1), torch.nan), torch.arange(len(values))
    for count in range(_LEAST_DECIMALS, _MAX_DECIMALS + 1):
        rounded = values.round(decimals=count)
        # They may have been float32.
        fits = (rounded == values).all(1) | (rounded.float() == values).all(1)
        decimals[left[fits]] = count
        values, left = values[~fits], left[~fits]
    return decimals


def _rounded(values: Tensor, decimals: Tensor) -> Tensor:
    up, down = 10.0 ** decimals.clamp(min=0), 10.0 ** (-decimals).clamp(min=0)
    return values.where(decimals.isnan(), (values * up / down).round() * down / up)
