"""`Sum`: a column that is a sum, a difference or a multiple of others, such as a total."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from operator import itemgetter
from typing import Self

import numpy as np

from lightning_rbm.schema.rules.base import Rule
from lightning_rbm.schema.rules.relations import linear_relations
from lightning_rbm.schema.rules.sample import EXCEPTIONS, Sample
from lightning_rbm.schema.rules.wording import Wording

_MAX_DIGITS = 12
# Rounder factors are taken if their error is at most so many times the least.
_AS_WELL = 1.2
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
# What adding floats can lose, as a share of the terms.
_FLOAT_ERROR = 1e-12


@dataclass(frozen=True)
class Sum(Rule):
    """The columns, times their `factors`, add up to a `constant`.

    A row is mended in its first column that is free.

    Attributes:
        left: The column that is written on the left, whose factor is 1.
        slack: By how much rounding lets a row miss.
        decimals: Those of each column, or None if they are unlimited.
        are_unsigned: Whether each column has no negative numbers.
    """

    kind = "sum"
    factors: list[float]
    constant: float
    left: int
    slack: float
    decimals: list[int | None]
    are_unsigned: list[bool]

    @classmethod
    def find(cls, sample: Sample) -> Iterator[Self]:
        """The sums in a `sample`, each with the roundest factors that fit."""
        rules = (cls._of(sample, *_rounded(sample, own)) for own in linear_relations(sample))
        return filter(sample.holds, rules)

    @classmethod
    def parse(cls, text: str, sample: Sample) -> Self | None:
        if not (sides := sample.wording.match("NAME ?= ?(.+)", text)):
            return None
        name = sample.wording.pattern(text)
        term = re.compile(
            rf" ?([-+]) ?(?:(?:({_NUMBER}) ?\* ?)?({name})|({_NUMBER}))", re.IGNORECASE
        )
        right = sides[1] if sides[1][0] in "+-" else f"+{sides[1]}"
        if term.sub("", right):
            return None
        factors, constant = {sample.number(sides[0]): 1.0}, 0.0
        for sign, factor, column, number in term.findall(right):
            if column:
                position = sample.number(column)
                factors[position] = factors.get(position, 0) - float(sign + (factor or "1"))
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
        """Whether the column `lower` is at most the column `upper` because it is a part of it."""
        factors = dict(zip(self.columns, self.factors, strict=True))
        if lower not in factors or upper not in factors:
            return False
        is_alone = sum(factor * factors[upper] > 0 for factor in self.factors) == 1
        return len(factors) == 2 or (is_alone and all(self.are_unsigned))

    def broken(self, cells: np.ndarray) -> np.ndarray:
        terms = np.where(np.isfinite(cells), cells, np.nan) * np.array(self.factors)[:, None]
        return abs(terms.sum(0) - self.constant) > self.slack + _FLOAT_ERROR * abs(terms).sum(0)

    def derive(self, cells: np.ndarray, free: np.ndarray) -> None:
        is_open = np.full(cells.shape[1], True)
        for own, (factor, decimals) in enumerate(zip(self.factors, self.decimals, strict=True)):
            others = np.delete(cells, own, 0)
            is_due = is_open & free[own] & np.isfinite(others).all(0)
            # Not by a matrix product, whose rounding would depend on the other rows.
            rest = sum(map(np.multiply, np.delete(self.factors, own), others[:, is_due]))
            values = np.subtract(self.constant, rest) / factor
            if self.are_unsigned[own]:  # What it cannot take is left to the next one.
                values = np.where(free[own + 1 :, is_due].any(0), values.clip(min=0), values)
            cells[own, is_due] = 0.0 + (values if decimals is None else values.round(decimals))
            free[own, is_due] = False
            is_open &= ~is_due | self.broken(cells)

    @classmethod
    def _of(cls, sample: Sample, by_column: dict[int, float], constant: float) -> Self:
        """The first of the factors `by_column` is that of the left side."""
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
