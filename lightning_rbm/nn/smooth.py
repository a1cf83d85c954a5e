"""Exp-RBM units: any smooth increasing activation f."""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from lightning_rbm.nn.constants import Constants
from lightning_rbm.nn.devices import as_float64
from lightning_rbm.nn.units import Independent

# Knots are evenly spaced in asinh(x): close together near 0, and out to this input.
_MAX_ASINH = math.asinh(1000)
_INTERVALS = 4096


class SmoothUnits(Independent, Constants):
    """Units with the mean f(x), sampled from N(f(x), f'(x)). A subclass defines `activation`.

    The activation is called once, to make a piecewise linear table. Its derivative, inverse and
    integral come from the table, which is saved with the weights, so a saved model needs none of
    the subclass's code.

    Args:
        size: The number of units.
    """

    discrete = False
    knots: Tensor
    heights: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(size)
        knots = (
            torch.linspace(-_MAX_ASINH, _MAX_ASINH, _INTERVALS + 1, dtype=torch.float64)
            .sinh()
            .float()
        )
        heights = self.activation(knots.double()).float()
        if not (heights.isfinite().all() and (heights.diff() >= 0).all() and heights.std() > 0):
            raise ValueError("its activation must be finite and increasing from -1000 to 1000")
        self.register_buffer("knots", knots)
        self.register_buffer("heights", heights)

    def activation(self, x: Tensor) -> Tensor:
        """The units' mean at the input `x`. It must be finite and increasing from -1000 to 1000."""
        return x

    def mean(self, x: Tensor) -> Tensor:
        start, height, slope = self._segment(self._interval_at(x), x)
        return height + slope * (x - start)

    def variance(self, mean: Tensor) -> Tensor:
        """The variance of units that have this `mean`, which is the activation's derivative."""
        return self._segment(self._interval_reaching(mean), mean)[2]

    def draw(self, mean: Tensor, generator: Generator) -> Tensor:
        noise = torch.empty_like(mean).normal_(generator=generator)
        return mean + self.variance(mean).sqrt() * noise

    def log_partition(self, x: Tensor) -> Tensor:
        heights = as_float64(self.heights)
        areas = F.pad(
            (as_float64(self.knots).diff() * (heights[1:] + heights[:-1]) / 2).cumsum(0), (1, 0)
        )
        interval = self._interval_at(x)
        start, height, slope = self._segment(interval, x)
        from_zero = (areas - areas[_INTERVALS // 2]).to(x.dtype).to(x.device)[interval]
        return (from_zero + (x - start) * (height + slope * (x - start) / 2)).sum(1)

    def input_for(self, mean: Tensor) -> Tensor:
        # Where the activation levels off, its very end would need an infinite input.
        margin = 1e-3 * float((self.heights[-1] - self.heights[0]).clamp(max=1))
        mean = mean.clamp(float(self.heights[0]) + margin, float(self.heights[-1]) - margin)
        start, height, slope = self._segment(self._interval_reaching(mean), mean)
        return start + (mean - height) / slope.clamp(min=1e-12)

    def base_energy(self, v: Tensor) -> Tensor:
        """The convex conjugate of `log_partition` at `v`, as for any exponential family."""
        x = self.input_for(v)
        return (v * x).sum(1) - self.log_partition(x)

    def _interval_at(self, x: Tensor) -> Tensor:
        position = (x.detach().float().asinh() / _MAX_ASINH + 1) * (_INTERVALS / 2)
        return position.nan_to_num().clamp(0, _INTERVALS - 1).long()

    def _interval_reaching(self, mean: Tensor) -> Tensor:
        above = torch.searchsorted(self.heights.to(mean.dtype), mean.detach().contiguous())
        return (above - 1).clamp(0, _INTERVALS - 1)

    def _segment(self, interval: Tensor, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Where each interval starts, the activation there, and its slope."""
        knots, heights = as_float64(self.knots), as_float64(self.heights)
        slopes = (heights[1:] - heights[:-1]) / (knots[1:] - knots[:-1])
        start, height, slope = (
            table.to(like.dtype).to(like.device)[interval] for table in (knots, heights, slopes)
        )
        return start, height, slope


class Softplus(SmoothUnits):
    """The smooth form of a rectified linear unit."""

    def activation(self, x: Tensor) -> Tensor:
        return F.softplus(x)


class Arcsinh(SmoothUnits):
    """Linear near 0 and logarithmic far from it."""

    def activation(self, x: Tensor) -> Tensor:
        return x.asinh()
