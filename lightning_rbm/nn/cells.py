"""The typed visible units of a view: what its cells send up, and how they are predicted."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from lightning_rbm.nn.bins import assign_bins, bin_sums, ordered
from lightning_rbm.nn.constants import Constants
from lightning_rbm.nn.sparse import is_sparse, zero_where_unknown

# The least deviation of a nearly constant column, as a share of its range.
_LEAST_DEVIATION = 1 / 8
# A lower logit would make subnormal gradients, on which a CPU is very slow.
_NEGLIGIBLE = 30.0
_MAX_LOG_PRECISION = 6.0
# If a Gaussian would have more rows than this past a column's last bin, something bounds it.
_MAX_ROWS_BEYOND = 8
# A bin that would get about this many rows or fewer is hardly tilted.
_PRIOR_ROWS, _CALIBRATIONS = 2, 8


class Prediction(NamedTuple):
    """Log-probabilities for some cells of a view, from each member of the machine.

    Attributes:
        targets: The positions of the numbers that are predicted.
        numbers: (members, targets, bins, rows).
        categories: (members, one-hot units, rows). An empty tick box has no unit.
    """

    targets: Tensor
    numbers: Tensor
    categories: Tensor


class Cells(Constants):
    """A category is a softmax unit. A number is a softmax over bins, and an exponential family.

    Its sufficient statistics are its value and a few ramps between its quantiles. So spikes, long
    tails and whole numbers need no special case. The statistics of a row are its centred visible
    values, followed by the numbers' ramps.

    Attributes:
        centre: Each visible unit's mean.
        gain: Each one's factor.
        deviation: Each number's standard deviation, after that factor.
        knots: (numbers, ramps + 1), where the ramps begin and end.
        ramp_means: (numbers, ramps).
        edges: (numbers, bins - 1), between the bins.
        bin_means: (numbers, bins), the mean visible value in each bin.
        counts: (numbers, bins), how many of the rows that were fitted lie in each bin.
        sizes: The number of units of each category. A tick box has one.
        evidence: How many rows each visible unit was learnt from. They count for less the more
            others lack it, as those may be of another kind.
    """

    centre: Tensor
    gain: Tensor
    deviation: Tensor
    knots: Tensor
    ramp_means: Tensor
    edges: Tensor
    bin_means: Tensor
    counts: Tensor
    sizes: Tensor
    evidence: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__(**tensors)
        self.n_numbers, self.n_ramps = self.ramp_means.shape
        self.width = len(self.centre)
        self.n_statistics = self.width + self.ramp_means.numel()
        sizes = self.sizes.round().long().cpu()
        self.n_columns = self.n_numbers + len(sizes)
        # Not buffers, since weight averaging would average these indices too.
        self._groups = torch.repeat_interleave(sizes)
        self.unit_columns = torch.cat([torch.arange(self.n_numbers), self.n_numbers + self._groups])
        self.category_units = self.n_numbers + sizes.cumsum(0) - sizes  # The first of each.
        ramp_columns = torch.arange(self.n_numbers).repeat_interleave(self.n_ramps)
        self.statistic_columns = torch.cat([self.unit_columns, ramp_columns])

    @classmethod
    def fit(
        cls, values: Tensor, known: Tensor, n_numbers: int, sizes: Sequence[int], n_ramps: int
    ) -> Self:
        """Find the bins and the ramps.

        Args:
            values: The visible values of some rows: numbers first, and then one-hot categories.
            known: Their mask.
            n_numbers: How many are numbers.
            sizes: The number of units of each category.
            n_ramps: How many ramps each number gets.
        """
        numbers = ordered(values.where(known, torch.nan)[:, :n_numbers])
        bins = assign_bins(numbers)
        counts = bin_sums(bins, torch.ones_like(numbers))
        bin_means = bin_sums(bins, numbers) / counts.clamp(min=1)
        ends = counts.cumsum(1).long()
        low, high = numbers[:, 0], numbers.gather(1, ends[:, -1:] - 1)[:, 0]
        after = ends[:, :-1].clamp(max=len(values) - 1)
        edges = (numbers.gather(1, after - 1) + numbers.gather(1, after)) / 2

        mean = numbers.nanmean(1)
        variance = (numbers - mean[:, None]).square().nanmean(1).where(high > low, 0)
        # Values that were not scaled can be far larger than 1.
        gain = 1 / variance.nanmean().nan_to_num().sqrt().clamp(min=1)
        deviation = gain * variance.sqrt().maximum(_LEAST_DEVIATION * (high - low))
        # Each category counts as seen once more, since the rows may be only a sample.
        one_hot, is_known = values[:, n_numbers:], known[:, n_numbers:]
        shares = (one_hot.where(is_known, 0).sum(0) + 1) / (is_known.sum(0) + 2)
        # A constant has one unit, as a tick box has, but must never be drawn empty.
        shares[one_hot.where(is_known, 1).eq(1).all(0)] = 1

        ranks = (torch.linspace(0, 1, n_ramps + 1) * (ends[:, -1:] - 1)).round().long()
        knots = numbers.gather(1, ranks)
        return cls(
            centre=torch.cat([mean, shares]),
            gain=torch.cat([gain.expand_as(mean), torch.ones_like(shares)]),
            deviation=deviation.where(high > low, 1),
            knots=knots,
            ramp_means=_ramps(numbers.T, knots).nanmean(0),
            edges=edges.where(counts[:, 1:] > 0, torch.finfo(edges.dtype).max / 4),
            bin_means=bin_means.where(counts > 0, high[:, None]),
            counts=counts,
            sizes=torch.tensor(sizes, dtype=torch.float32),
            evidence=known.sum(0) ** 2 / len(known) * F.pad(shares, (n_numbers, 0), value=1),
        )

    def centred(self, values: Tensor, known: Tensor) -> Tensor:
        """The visible `values` less their means, and 0 where they are not `known`."""
        return zero_where_unknown((values - self.centre) * self.gain, known)

    def statistics(self, values: Tensor, known: Tensor) -> Tensor:
        """The sufficient statistics of the known values, as (rows, `n_statistics`)."""
        if not self.ramp_means.numel():
            return self.centred(values, known)
        ramps = _ramps(values[:, : self.n_numbers], self.knots) - self.ramp_means
        ramps = ramps.where(known[:, : self.n_numbers, None], 0)
        return torch.cat([self.centred(values, known), ramps.flatten(1)], 1)

    def units_of(self, targets: Tensor) -> Tensor:
        """The visible units of the numbers `targets`, and of all categories."""
        return torch.cat([targets, torch.arange(self.n_numbers, self.width, device=targets.device)])

    def statistics_of(self, targets: Tensor) -> Tensor:
        """The positions of the statistics of the numbers `targets`, and of all categories."""
        own = torch.arange(self.n_ramps, device=targets.device)
        ramps = self.width + targets[:, None] * self.n_ramps + own
        return torch.cat([self.units_of(targets), ramps.flatten()])

    def predict(
        self, targets: Tensor, inputs: Tensor, linear: tuple[Tensor, Tensor] | None = None
    ) -> Prediction:
        """Turn what comes down from the hidden units into distributions.

        With no inputs, a cell has its column's own distribution, tilted by the linear conditional.

        Args:
            targets: The numbers to predict.
            inputs: The natural parameters of their `statistics_of`, and then the log of how much
                sharper each target is, as (members, inputs, rows).
            linear: The targets' `centred` mean and variance (rows, targets) under a linear model.
        """
        n_targets = targets.shape[0]
        sizes = [n_targets, self.width - self.n_numbers, n_targets * self.n_ramps, n_targets]
        with torch.autocast(inputs.device.type, enabled=False):
            of_values, of_categories, of_ramps, log_precision = inputs.float().split(sizes, 1)
            numbers = of_values[:, :, None].expand(-1, -1, self.counts.shape[1], -1)
            if n_targets:
                numbers = self._numbers(targets, of_values, of_ramps, log_precision, linear)
            return Prediction(targets, numbers, self._categories(of_categories / 2))

    def log_probability(self, prediction: Prediction, values: Tensor) -> Tensor:
        """The log-probability of each predicted cell, as (members, columns, rows)."""
        targets, numbers, categories = prediction
        own = values.index_select(1, targets).T.float().contiguous()
        bins = torch.searchsorted(self.edges[targets], own)
        bins = bins[:, None, None].expand(-1, 1, len(numbers), -1)
        of_numbers = numbers.movedim(0, 2).gather(1, bins)[:, 0].transpose(0, 1)
        if not len(self.sizes):
            return of_numbers
        one_hot = values[:, self.n_numbers :].T
        chosen = self._by_category(categories * one_hot)
        is_empty = self._by_category(one_hot[None].to(chosen)) == 0
        # What is left of a tick box's probability is that of staying empty.
        empty = (1 - self._by_category(categories.exp())).clamp(min=1e-6).log()
        return torch.cat([of_numbers, empty.where(is_empty, chosen)], 1)

    def expected(self, prediction: Prediction) -> Tensor:
        """The members' mean of the visible values in a `prediction`, as (rows, units)."""
        chances = prediction.numbers.exp().mean(0)
        numbers = (self.bin_means[prediction.targets, None] @ chances)[:, 0]
        return torch.cat([numbers, prediction.categories.exp().mean(0)]).T

    def choose(self, prediction: Prediction, generator: Generator | None = None) -> Tensor:
        """Each category's likeliest position in a `prediction`, or else a draw by `generator`.

        The result is (categories, rows), with NaN for an empty tick box.
        """
        chances = prediction.categories.exp().mean(0)
        chosen = chances.new_empty(len(self.sizes), chances.shape[1])
        for index, own in enumerate(chances.split(self._groups.bincount().tolist())[: len(chosen)]):
            odds = torch.cat([own, 1 - own]) if len(own) == 1 else own
            if generator is not None:
                odds = odds / torch.empty_like(odds).exponential_(generator=generator)
            chosen[index] = (position := odds.argmax(0)).where(position < len(own), torch.nan)
        return chosen

    def calibrated(self, prediction: Prediction) -> Prediction:
        """The members' mean of a `prediction`, tilted until its rows have the training shares.

        This is iterative proportional fitting. It leaves the odds ratios between rows as they are.
        """
        numbers, categories = (part.exp().mean(0, keepdim=True) for part in prediction[1:])
        of_bins = F.normalize(self.counts[prediction.targets], 1)
        groups = self._groups.to(categories.device)

        def tilted(chances: Tensor, shares: Tensor) -> Tensor:
            wanted = chances.shape[-1] * shares[..., None] + _PRIOR_ROWS
            return chances * wanted / (chances.sum(-1, keepdim=True) + _PRIOR_ROWS)

        for _ in range(_CALIBRATIONS):
            numbers = F.normalize(tilted(numbers, of_bins), 1, 2)
            unticked = (1 - self._by_category(categories)).clamp(min=0)
            categories = tilted(categories, self.centre[self.n_numbers :])
            categories = categories / (self._by_category(categories) + unticked)[:, groups]
        return Prediction(prediction.targets, numbers.log(), categories.log())

    def within_bins(self, values: Tensor) -> Tensor:
        """Clip numbers that lie far past their outer bins, where they would spoil a fit."""
        slack = self.deviation / self.gain[: self.n_numbers]
        limits = self.bin_means[:, 0] - slack, self.bin_means[:, -1] + slack
        numbers = values[:, : self.n_numbers].clamp(*limits)
        return torch.cat([numbers, values[:, self.n_numbers :]], 1)

    def open_ends(self) -> Tensor:
        """Whether each number thins out below and above, and so has no bound, as (2, numbers)."""
        ends = self.bin_means[:, [0, -1]].T - self.centre[: self.n_numbers]
        deviations = (ends * self.gain[: self.n_numbers] / self.deviation).abs()
        return torch.special.ndtr(-deviations) * self.counts.sum(1) < _MAX_ROWS_BEYOND

    def beyond_range(self, values: Tensor) -> Tensor:
        """How far each row of `values` lies past a number's last bin, in deviations less a half."""
        if not self.n_numbers or is_sparse(values):
            return self.centre.new_zeros(values.shape[0])
        numbers, scale = values[:, : self.n_numbers], self.gain[: self.n_numbers] / self.deviation
        excess = (self.bin_means[:, 0] - numbers).maximum(numbers - self.bin_means[:, -1])
        return (excess * scale - 0.5).clamp(min=0).amax(1)

    def _numbers(
        self,
        targets: Tensor,
        of_values: Tensor,
        of_ramps: Tensor,
        log_precision: Tensor,
        linear: tuple[Tensor, Tensor] | None,
    ) -> Tensor:
        deviation = self.deviation[targets, None]
        mean, variance = linear or (0 * deviation.T, deviation.T**2)
        mean, variance = mean.T / deviation, variance.T / deviation**2
        precision = log_precision.clamp(max=_MAX_LOG_PRECISION).exp()[:, :, None]
        of_values = (of_values + mean / variance)[:, :, None]
        of_ramps = of_ramps.unflatten(1, (len(targets), self.n_ramps))
        of_squares = (1 - precision / variance[:, None]) / 2
        natural = torch.cat([precision * of_values, precision * of_ramps, of_squares], 2)

        means = self.bin_means[targets]
        z = (means - self.centre[targets, None]) * self.gain[targets, None] / deviation
        ramps = _ramps(means.T, self.knots[targets]) - self.ramp_means[targets]
        statistics = torch.cat([z[:, :, None], ramps.transpose(0, 1), z.square()[:, :, None]], 2)
        # With the members beside the rows, each number takes one matrix product.
        natural = natural.permute(1, 2, 0, 3).flatten(2).float()
        logits = torch.baddbmm(self.counts[targets, :, None].log(), statistics, natural)
        logits = F.hardtanh(logits - logits.detach().amax(1, keepdim=True), -_NEGLIGIBLE, 1)
        return logits.log_softmax(1).unflatten(2, (precision.shape[0], -1)).movedim(2, 0)

    def _categories(self, inputs: Tensor) -> Tensor:
        if not len(self.sizes):
            return inputs
        groups = self._groups.to(inputs.device, non_blocking=True)
        shares, is_tick_box = self.centre[self.n_numbers :, None], self.sizes[:, None] < 1.5
        bias = shares.logit().where(is_tick_box[groups], shares.log())
        logits = F.hardtanh(inputs + bias, -_NEGLIGIBLE, _NEGLIGIBLE)
        totals = self._by_category(logits.exp()) + is_tick_box
        return logits - totals.log().index_select(1, groups)

    def _by_category(self, values: Tensor) -> Tensor:
        """Sum `values` (members, one-hot units, rows) over each category's units."""
        sums = values.new_zeros(values.shape[0], len(self.sizes), values.shape[2])
        return sums.index_add(1, self._groups.to(values.device, non_blocking=True), values)


def _ramps(numbers: Tensor, knots: Tensor) -> Tensor:
    """How far `numbers` (rows, columns) have come from each knot to the next, from 0 to 1."""
    widths = knots[:, 1:] - knots[:, :-1]
    slopes = (1 / widths).where(widths > 1e-30, 0)
    return ((numbers[:, :, None] - knots[:, :-1]) * slopes).clamp(0, 1)
