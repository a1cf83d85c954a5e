"""A smooth, invertible map of each visible unit that shortens a long tail and standardises it."""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor, nn

from lightning_rbm.nn.sparse import is_sparse

# The arcsinh turns from linear to logarithmic at one of these multiples of a column's deviation.
_WIDTHS = (0.03, 0.1, 0.3, 1.0)
# At this many deviations it is the identity, for any purpose.
_LINEAR = 1e3
# In nats a row: what an arcsinh must gain over the identity.
_LEAST_GAIN = 0.02
# A flag or a category is scaled as if it were on in half the rows, however rare it is.
_FLAG_DEVIATION = 0.5


class Unskew(nn.Module):
    """z = (arcsinh((value - centre) / width) - mean) / deviation, for each unit.

    Args:
        size: The number of visible units.
    """

    constants: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("constants", torch.ones(4, size))

    def fit(self, rows: Tensor, zero: Tensor | None) -> Self:
        """Choose the map under which each column of `rows`, NaN where missing, is most Gaussian.

        Args:
            rows: A sample of the visible values.
            zero: The visible value of a raw 0, around which amounts are often logarithmic. With
                None, the map is linear.
        """
        low = rows.nan_to_num(torch.inf).amin(0).nan_to_num(posinf=0)
        high = rows.nan_to_num(-torch.inf).amax(0).nan_to_num(neginf=0)
        is_flag = ((rows == low) | (rows == high) | rows.isnan()).all(0)
        # Without the extreme 1%, so that one wild value does not flatten its column.
        limits = rows.nanquantile(rows.new_tensor([0.005, 0.995]), 0, interpolation="nearest")
        inner = rows.clamp(*limits).where(limits[0] < limits[1], rows)
        middle, spread = _moments(inner)
        spread = spread.where(~is_flag, _FLAG_DEVIATION * (high - low).where(high > low, 1))
        best = torch.stack([middle, _LINEAR * spread, 0 * middle, 0 * middle + 1 / _LINEAR])
        if zero is not None:
            graded, zero, low, spread = (t[..., ~is_flag] for t in (rows, zero, low, spread))
            median = graded.nanmedian(0).values.nan_to_num()
            centres = zero.where(zero <= low + 1e-6, median), low, median
            candidates = ((centre, share * spread) for centre in centres for share in _WIDTHS)
            bent = likeliest_arcsinh(graded, candidates, _LEAST_GAIN)
            best[:, ~is_flag] = best[:, ~is_flag].where(bent[0].isnan(), bent)
        self.constants.copy_(best)
        return self

    def forward(self, values: Tensor) -> Tensor:
        """Map visible `values` (rows, units)."""
        centre, width, mean, deviation = self.constants
        return (arcsinh((values - centre) / width) - mean) / deviation

    def log_slope(self, values: Tensor) -> Tensor:
        """The log of the map's derivative at visible `values` (rows, units)."""
        centre, width, _, deviation = self.constants.to(values)
        return -((values - centre).hypot(width) * deviation).log()

    def invert(self, z: Tensor) -> Tensor:
        """The visible values that map to `z`, whose last dimension is the units."""
        centre, width, mean, deviation = self.constants
        return centre + width * (z * deviation + mean).sinh()


def likeliest_arcsinh(
    rows: Tensor, candidates: Iterable[tuple[Tensor, Tensor]], least_gain: float
) -> Tensor:
    """Each column's best centre and width, and its mean and deviation under them, as (4, columns).

    Args:
        rows: The values, with NaN for a missing one.
        candidates: Pairs of a centre and a width for each column.
        least_gain: By how many nats a row a candidate must beat a plain Gaussian. A column in
            which none does gets NaN.
    """
    least, best = _moments(rows)[1].log() - least_gain, rows.new_tensor(torch.nan)
    for centre, width in candidates:
        mean, deviation = _moments(arcsinh((rows - centre) / width))
        loss = deviation.log() + (rows - centre).hypot(width).log().nanmean(0)
        best = torch.stack([centre, width, mean, deviation]).where(loss < least, best)
        least = least.fmin(loss)
    return best


def arcsinh(x: Tensor) -> Tensor:
    """The arcsinh of `x`, also in an ONNX graph, whose runtime lacks it for float64."""
    if torch.compiler.is_exporting():
        return x.sign() * (x.abs() + (x * x + 1).sqrt()).log()
    if x.dtype is not torch.float32 or x.requires_grad or is_sparse(x):
        return x.asinh()
    # Five times as fast on a CPU, where torch's own took most of a wide density's step.
    size = x.abs()
    return (size + size * (size / (1 + size.hypot(x.new_ones(()))))).log1p().copysign(x)


def _moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    mean = rows.nanmean(0).nan_to_num()
    return mean, (rows - mean).square().nanmean(0).nan_to_num().sqrt().clamp(min=1e-12)
