"""A column as a person sees it: a quantity or a choice, which can be summarised and tested."""

import calendar
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from lightning_rbm.io.matrices import Matrix, are_whole, dense
from lightning_rbm.reporting.features import notation
from lightning_rbm.schema.dates import Date
from lightning_rbm.schema.formatting import as_date, as_percent, readable
from lightning_rbm.schema.rarity import LEAST_ROWS, blurred
from lightning_rbm.schema.text import Text
from lightning_rbm.schema.ticks import Ticks
from lightning_rbm.schema.view import View

# A bound in a rule leaves out about one of these shares of the cluster.
_TAILS = np.array([0, 0.01, 0.03, 0.1, 0.2])
_MAX_LEVELS = 3
# From this share on, a column is shown with how often it is missing.
_NOTED_MISSING = 0.1
_MISSING = "missing"


class Condition(NamedTuple):
    """A part of a rule: its words, and the test of a trait's values."""

    text: str
    holds: Callable[[np.ndarray], np.ndarray]


class Summary(NamedTuple):
    """A trait in a cluster and in all rows. The fields are columns of `Encoder.profiles`."""

    column: str
    mean: float
    overall_mean: float
    difference: float
    typical: str
    overall_typical: str


@dataclass(eq=False)
class Quantity:
    """A number or a date, whose `values` are NaN where missing, and which `show` formats.

    Each row counts as much as `weights` says, and is of one of the `people`, if some have several.
    """

    name: str
    values: np.ndarray
    weights: np.ndarray
    show: Callable[[float, float], str] = readable
    people: np.ndarray | None = None

    def summary(self, members: np.ndarray) -> Summary:
        """Compare the rows at the positions `members` with all."""
        own, weights = self.values[members], self.weights[members]
        missing = [_mean(np.isnan(own), weights), self._missing]
        if _is_mostly_missing(*missing):
            return _of_share(f"{self.name} = {_MISSING}", *missing)
        quartiles, overall = _quartiles(self._blurred[members], weights), self._quartiles
        scale, overall_mean, deviation = self._moments
        mean = scale * _mean(own / scale, weights)
        difference = float((mean - overall_mean) / deviation)
        if self._are_few(members):
            words = [
                "higher" if difference > 0 else "lower",
                self._middle_half(overall, self._spread / 20),
            ]
            return Summary(
                self.name, math.nan, float(overall_mean), float(round(difference)), *words
            )
        if np.array_equal(quartiles, overall):  # As in a column of mostly zeros.
            step = abs(mean - overall_mean) / 10
            words = [f"{self.show(value, step)} on average" for value in (mean, overall_mean)]
        else:
            step = min(filter(None, [self._spread, abs(quartiles[1] - overall[1])])) / 20
            words = [self._middle_half(part, step) for part in (quartiles, overall)]
        words = _with_missing(words, missing)
        return Summary(self.name, float(mean), float(overall_mean), difference, *words)

    def conditions(self, members: np.ndarray) -> Iterator[Condition]:
        """Round bounds that most of the `members` lie within, the roundest first."""
        yield Condition(f"{self.name} is {_MISSING}", np.isnan)
        if not len(own := _known(self.values[members])):
            return
        lows, highs = np.quantile(own, [_TAILS, 1 - _TAILS], method="nearest")
        own_spread = 0 if self._are_few(members) else highs[-1] - lows[-1]
        spread = min(filter(None, [self._spread, own_spread]))
        # What tells a cluster may be that many of its rows are not at the usual end, such as 0.
        lows = np.append(lows, own.min(where=own > lows[0], initial=highs[0]))
        highs = np.append(highs, own.max(where=own < highs[0], initial=lows[0]))
        at_least, at_most = ("from", "until") if self.show is as_date else ("at least", "at most")
        for finer in (0, 1):
            power = math.floor(math.log10(spread)) - finer
            step = 10.0**power
            for low, high in zip(np.floor(lows / step), np.ceil(highs / step), strict=True):
                low, high = float(f"{low:.0f}e{power}"), float(f"{high:.0f}e{power}")
                first, last = self.show(low, step), self.show(high, step)
                options = [
                    (f"{at_least} {first}", low, math.inf),
                    (f"{at_most} {last}", -math.inf, high),
                ]
                if low == high:
                    options.insert(0, (first, low, high))
                elif low < high:
                    options.append((f"from {first} to {last}", low, high))
                for text, least, most in options:
                    yield Condition(f"{self.name} is {text}", partial(_within, least, most))

    def _are_few(self, members: np.ndarray) -> bool:
        """Whether so few of the `members` have a value that any summary would give theirs away."""
        known = members[~np.isnan(self.values[members])]
        is_one_person = self.people is not None and np.ptp(self.people[known]) == 0
        return len(known) < LEAST_ROWS or bool(is_one_person)

    @cached_property
    def _blurred(self) -> np.ndarray:
        values = blurred(self.values[:, None], self.people)[:, 0]
        return values.round() + 0.0 if self._are_whole else values  # The sum makes -0.0 plain 0.

    @cached_property
    def _are_whole(self) -> bool:
        return are_whole(self.values)

    def _middle_half(self, quartiles: np.ndarray, step: float) -> str:
        step = max(step, 1) if self._are_whole else step  # Whole days have no time.
        low, median, high = (self.show(value, step) for value in quartiles)
        return median if low == high else f"{median} ({low} to {high})"

    @cached_property
    def _missing(self) -> float:
        return _mean(np.isnan(self.values), self.weights)

    @cached_property
    def _quartiles(self) -> np.ndarray:
        return _quartiles(self._blurred, self.weights)

    @cached_property
    def _spread(self) -> float:
        return float(np.ptp(self._quartiles)) or self._moments[2]

    @cached_property
    def _moments(self) -> tuple[float, float, float]:
        """The greatest size, the mean and the deviation. The square of a large number overflows."""
        scale = max(np.nanmax(abs(self.values)), 1e-300)
        mean = _mean(self.values / scale, self.weights)
        deviation = math.sqrt(_mean((self.values / scale - mean) ** 2, self.weights))
        return scale, scale * mean, scale * max(deviation, 1e-12)


class Choice:
    """One of some `levels` in each row, whose positions are the `values`. NaN is one more level.

    Its words are the `name`, the `verb` and a level. Each row counts as much as `weights` says.
    """

    def __init__(
        self,
        name: str,
        values: np.ndarray,
        weights: np.ndarray,
        levels: Sequence[str],
        verb: str = "is",
    ) -> None:
        self.name, self.weights, self.levels, self.verb = name, weights, [*levels], verb
        self._n_known = len(levels)
        self.values = np.nan_to_num(values, nan=self._n_known).astype(int)
        if np.isnan(values).any():
            self.levels.append(_MISSING if verb == "is" else "no text")
        self._overall = self._shares(slice(None))

    def summary(self, members: np.ndarray) -> Summary:
        """Compare the `members` with all rows, in the level that they have most in excess.

        Shares are of the rows that have a value, or non-response would look like a difference.
        """
        both = self._shares(members), self._overall
        name = f"{self.name} {'=' if self.verb == 'is' else self.verb}"
        missing = [float(shares[self._n_known :].sum()) for shares in both]
        if _is_mostly_missing(*missing):
            return _of_share(f"{name} {self.levels[-1]}", *missing)
        own, overall = (shares[: self._n_known] / shares[: self._n_known].sum() for shares in both)
        level = (own - overall).argmax()
        found = _of_share(f"{name} {self.levels[level]}", float(own[level]), float(overall[level]))
        typical, overall_typical = _with_missing([found.typical, found.overall_typical], missing)
        return found._replace(typical=typical, overall_typical=overall_typical)

    def conditions(self, members: np.ndarray) -> Iterator[Condition]:
        """The levels that the `members` have most in excess, and the one that they most lack."""
        order = np.argsort(self._overall - self._shares(members), kind="stable")
        for count in range(1, 1 + min(_MAX_LEVELS, len(order) - 1)):
            if count == len(order) - 1 > 1 and self.verb == "is":
                break  # The last condition says that more briefly.
            words = " or ".join(self.levels[level] for level in np.sort(order[:count]))
            text = f"{self.name} {self.verb} {words}"
            yield Condition(text, partial(np.isin, test_elements=order[:count]))
        if len(order) > 2 and self.verb == "is":
            text = f"{self.name} is not {self.levels[order[-1]]}"
            yield Condition(text, partial(np.not_equal, order[-1]))

    def _shares(self, rows: np.ndarray | slice) -> np.ndarray:
        counts = np.bincount(self.values[rows], self.weights[rows], len(self.levels))
        return counts / counts.sum()


Trait = Quantity | Choice


def trait_of(
    view: View,
    features: Matrix,
    position: int,
    weights: np.ndarray,
    people: np.ndarray | None = None,
) -> Trait:
    """Build the trait of the feature at one position in a view."""

    def cells(index: int) -> np.ndarray:
        return dense(features[:, [index]])[:, 0].astype(np.float64)

    name, column, values = view.features[position], view.feature_columns[position], cells(position)
    name = f"column {name}" if name.isdecimal() else name
    if position >= len(view.numbers):
        kind = view.categories[position - len(view.numbers)]
        if not kind.is_tick_box:
            return Choice(name, values, weights, kind.categories)
        # isnan takes no sparse matrix.
        has_view = ((features != features).sum(1) < features.shape[1]) | view.is_checklist
        values = np.where(np.isnan(values) & has_view, 1, values)
        ticked = "ticked" if name.endswith(kind.categories[0]) else kind.categories[0]
        return Choice(name, values, weights, [ticked, "empty"])
    owner = next((kind for kind in view.custom if kind.name == column), None)
    part = name.removeprefix(f"{column}:")
    if isinstance(owner, Text):
        return Choice(column, np.sign(values), weights, [f'no "{part}"', f'"{part}"'], "has")
    if isinstance(owner, Date):
        if part == "days":
            return Quantity(column, values, weights, as_date, people)
        return _of_cycle(column, part, cells(view.features.index(f"{column}:days")), weights)
    if isinstance(owner, Ticks):
        return Choice(f"{column}: {part}", values, weights, ["not ticked", "ticked"])
    show = notation(owner)
    is_two_valued = len(distinct := np.unique(_known(values))) == 2
    if is_two_valued and np.isin(distinct, blurred(values[:, None], people)).all():
        levels = [show(value, np.ptp(distinct) / 1e6) for value in distinct]
        return Choice(name, np.sign(values - distinct[0]), weights, levels)
    return Quantity(name, values, weights, show, people)


def _of_cycle(column: str, part: str, days: np.ndarray, weights: np.ndarray) -> Trait:
    if part.startswith("day_"):
        hours = [f"{hour}:00 to {hour + 2}:59" for hour in range(0, 24, 3)]
        return Choice(f"the time of {column}", np.floor(days * 8 + 1e-6) % 8, weights, hours)
    if part.startswith("week_"):  # The first day of 1970 was a Thursday.
        return Choice(
            f"the weekday of {column}", (np.floor(days) + 3) % 7, weights, [*calendar.day_name]
        )
    months = np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(int) % 12
    return Choice(f"the month of {column}", months + 0 * days, weights, calendar.month_name[1:])


def _is_mostly_missing(share: float, overall: float) -> bool:
    return share > max(0.5, overall + _NOTED_MISSING) or math.isclose(share, 1)


def _with_missing(words: list[str], shares: list[float]) -> list[str]:
    if max(shares) < _NOTED_MISSING:
        return words
    return [f"{w}; {as_percent(s)} {_MISSING}" for w, s in zip(words, shares, strict=True)]


def _of_share(name: str, share: float, overall: float) -> Summary:
    difference = (share - overall) / max(math.sqrt(overall * (1 - overall)), 1e-12)
    return Summary(name, share, overall, difference, as_percent(share), as_percent(overall))


def _known(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    is_known = ~np.isnan(values)
    return float(np.average(values[is_known], weights=weights[is_known]))


def _quartiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.nanquantile(values, [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf")


def _within(low: float, high: float, values: np.ndarray) -> np.ndarray:
    return (low <= values) & (values <= high)
