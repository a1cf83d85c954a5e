"""`Sum`: a column that is a sum, a difference or a multiple of others, such as a total."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from operator import itemgetter
from typing import Self

import numpy as np

from lightning_rbm.schema.rules.base import BLANK, Rule
from lightning_rbm.schema.rules.relations import linear_relations
from lightning_rbm.schema.rules.sample import EXCEPTIONS, Sample
from lightning_rbm.schema.rules.wording import Wording

_MAX_DIGITS = 12
# Rounder factors are preferred if their error is at most this many times the smallest.
_AS_WELL = 1.2
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
# What adding floats can lose, as a share of the terms.
_FLOAT_ERROR = 1e-12


@dataclass(frozen=True)
class Sum(Rule):
    """A weighted sum of the columns equals a constant.

    A row that breaks the rule is corrected in its first free column.

    Attributes:
        left: The column that is written on the left, whose factor is 1.
        slack: The error that is allowed for rounding.
        decimals: Each column's number of decimals, or None if it is not rounded.
        are_unsigned: Whether each column has no negative numbers.
        counts_blanks: Whether a part that is blank by rule counts as 0.
    """

    kind = "sum"
    factors: list[float]
    constant: float
    left: int
    slack: float
    decimals: list[int | None]
    are_unsigned: list[bool]
    counts_blanks: bool = False

    @classmethod
    def find(cls, sample: Sample) -> Iterator[Self]:
        """The sums in a `sample`, each with the roundest factors that fit."""
        rules = (cls._of(sample, *_rounded(sample, own)) for own in linear_relations(sample))
        return filter(sample.holds, rules)

    @classmethod
    def parse(cls, text: str, sample: Sample) -> Self | None:
        if sides := sample.wording.match("NAME ?==? ?(.+)", text):
            total, parts = sides
        elif sides := sample.wording.match("(.+?) ?==? ?NAME", text):
            parts, total = sides
        else:
            return None
        name = sample.wording.pattern(text)
        term = (
            rf" ?([-+]) ?(?:(?:({_NUMBER}) ?\* ?)?({name})(?: ?([*/]) ?({_NUMBER}))?|({_NUMBER}))"
        )
        right = parts if parts[0] in "+-" else f"+{parts}"
        if re.sub(term, "", right, flags=re.IGNORECASE):
            return None
        factors, constant = {sample.number(total): 1.0}, 0.0
        for sign, before, column, how, after, number in re.findall(term, right, re.IGNORECASE):
            if column:
                factor, other = float(sign + (before or "1")), float(after or 1)
                factor = factor / other if how == "/" and other else factor * other
                position = sample.number(column)
                factors[position] = factors.get(position, 0) - factor
            else:
                constant += float(sign + number)
        if len(factors) < 2 or 0 in factors.values() or next(iter(factors.values())) != 1:
            return None
        return cls._of(sample, factors, constant)

    def describe(self, wording: Wording) -> str:
        terms = [
            (factor > 0, f"{abs(factor):.12g} * " * (abs(factor) != 1) + wording.name(column))
            for column, factor in sorted(zip(self.columns, self.factors, strict=True))
            if column != self.left
        ]
        terms += [(self.constant < 0, f"{abs(self.constant):.12g}")] * bool(self.constant)
        terms.sort(key=itemgetter(0))
        right = " ".join(f"{'-' if is_taken else '+'} {words}" for is_taken, words in terms)
        return f"{wording.name(self.left)} = {right.removeprefix('+ ')}"

    def implies_order(self, lower: int, upper: int) -> bool:
        """Whether this sum already implies lower <= upper, as for a part and its total."""
        factors = dict(zip(self.columns, self.factors, strict=True))
        if lower not in factors or upper not in factors:
            return False
        is_alone = sum(factor * factors[upper] > 0 for factor in self.factors) == 1
        return len(factors) == 2 or (is_alone and all(self.are_unsigned))

    def with_blanks(self, sample: Sample, targets: Collection[int]) -> Self:
        """Return the rule with blank parts counted as 0, if that fits the sample."""
        cells, is_blank = (own[:, self.columns] for own in (sample.cells, sample.is_blank))
        is_blank = is_blank & np.isin(self.columns, list(targets))
        cells = np.where(is_blank, 0, cells)[is_blank.any(1)]
        is_kept = ~self.broken(cells[np.isfinite(cells).all(1)].T)
        return replace(self, counts_blanks=bool(2 * is_kept.sum() > len(is_kept)))

    def numbers(self, cells: np.ndarray) -> np.ndarray:
        """The `cells` as they are added up, with NaN for those that cannot be."""
        numbers = np.where(np.isfinite(cells), cells, np.nan)
        return np.where(cells == BLANK, 0, numbers) if self.counts_blanks else numbers

    def broken(self, cells: np.ndarray) -> np.ndarray:
        terms = self.numbers(cells) * np.array(self.factors)[:, None]
        return abs(terms.sum(0) - self.constant) > self.slack + _FLOAT_ERROR * abs(terms).sum(0)

    def derive(self, cells: np.ndarray, free: np.ndarray) -> None:
        # A row that is correct up to rounding is left alone, so that exact rules can adjust it.
        is_open = self.broken(cells) | np.isnan(cells).any(0) | (self.slack == 0)
        for own, (factor, decimals) in enumerate(zip(self.factors, self.decimals, strict=True)):
            others = np.delete(self.numbers(cells), own, 0)
            is_due = is_open & free[own] & np.isfinite(others).all(0)
            # Not by a matrix product, whose rounding would depend on the other rows.
            rest = sum(map(np.multiply, np.delete(self.factors, own), others[:, is_due]))
            values = np.subtract(self.constant, rest) / factor
            if self.are_unsigned[own]:  # Clip at 0, and leave the rest to the next column.
                values = np.where(free[own + 1 :, is_due].any(0), values.clip(min=0), values)
            cells[own, is_due] = 0.0 + (values if decimals is None else values.round(decimals))
            free[own, is_due] = False
            is_open &= ~is_due | self.broken(cells)

    @classmethod
    def _of(cls, sample: Sample, by_column: dict[int, float], constant: float) -> Self:
        """Build a rule from each column's factor. The first column is the left side."""
        steps = {column: abs(factor) * sample.step(column) for column, factor in by_column.items()}
        # Only the finest column can make a sum exact, and the coarsest is the one that was rounded.
        digits = {c: np.inf if (own := sample.decimals(c)) is None else max(0, own) for c in steps}
        rules, n_broken = [], []
        for ranks, slack in ((digits, 0.0), (steps, sum(steps.values()) / 2)):
            ranked = sorted(((ranks[c], sample.variety(c), c) for c in by_column), reverse=True)
            columns = [column for *_, column in ranked]
            factors, cells = [by_column[c] for c in columns], sample.cells[sample.searched, columns]
            limits = (
                [*map(sample.decimals, columns)],
                ((cells < 0).mean(0) <= EXCEPTIONS / 2).tolist(),
            )
            rules.append(cls(columns, factors, constant, next(iter(by_column)), slack, *limits))
            n_broken.append(rules[-1].broken(cells.T).sum())
        is_rounded = n_broken[0] - n_broken[1] > EXCEPTIONS / 2 * np.isfinite(cells).all(1).sum()
        return rules[int(is_rounded)]


def solve_together(sums: Sequence[Sum], cells: np.ndarray, free: np.ndarray) -> None:
    """Solve the sums as one linear system, in the rows that break any of them.

    The cells are (features, rows). Each free cell moves as little as it can, relative to its size.
    """
    rows = np.flatnonzero(np.any([rule.broken(cells[rule.columns]) for rule in sums], 0))
    columns = sorted({column for rule in sums for column in rule.columns})
    factors, misses = np.zeros((len(sums), len(columns))), np.empty((len(rows), len(sums)))
    for number, rule in enumerate(sums):
        factors[number, np.searchsorted(columns, rule.columns)] = rule.factors
        misses[:, number] = rule.constant - rule.factors @ rule.numbers(
            cells[rule.columns][:, rows]
        )
    place = np.ix_(np.array(columns), rows)
    sizes = (np.sqrt(abs(np.nan_to_num(cells[place], neginf=0))) * free[place]).T
    systems = factors * sizes[:, None] * np.isfinite(misses)[:, :, None]
    moves = (np.linalg.pinv(systems) @ np.nan_to_num(misses)[:, :, None])[:, :, 0] * sizes
    cells[place] += moves.T
    for rule in sums:
        limits = zip(rule.columns, rule.decimals, rule.are_unsigned, strict=True)
        for column, decimals, is_unsigned in limits:
            moved = rows[free[column, rows] & np.isfinite(cells[column, rows])]
            values = cells[column, moved].clip(min=0 if is_unsigned else -np.inf)
            cells[column, moved] = values if decimals is None else values.round(decimals)


def _rounded(sample: Sample, factors: dict[int, float]) -> tuple[dict[int, float], float]:
    """The factors and the constant with the fewest digits that fit about as well as any do."""
    columns, values = list(factors), np.array(list(factors.values()))
    cells = sample.cells[sample.searched, columns]
    cells = cells[np.isfinite(cells).all(1)]
    # A total is written on the left, where no other column has its sign.
    lefts = np.argsort((values[:, None] * values > 0).sum(1), kind="stable")[:3]
    options = []
    for digits, left in product(range(1, _MAX_DIGITS + 1), lefts):
        own = [float(f"{factor:.{digits}g}") for factor in values / values[left]]
        middle = float(np.median(sums := cells @ own))
        for constant in (0.0, float(f"{middle:.{digits}g}"), round(middle, 2)):
            error = np.sort(abs(sums - constant))[len(sums) * 9 // 10] * abs(values[left])
            options.append(
                (error, {columns[left]: 1.0} | dict(zip(columns, own, strict=True)), constant)
            )
    enough = _AS_WELL * min(options, key=itemgetter(0))[0]
    enough += _FLOAT_ERROR * np.median(abs(cells) @ abs(values))
    return next((own, constant) for error, own, constant in options if error <= enough)
