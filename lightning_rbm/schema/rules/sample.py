"""`Sample`: the rows in which rules are sought, and the test that a rule is no accident."""

import math
from functools import cache, cached_property

import numpy as np
import pandas as pd

from lightning_rbm.errors import require
from lightning_rbm.schema.amounts import Amount
from lightning_rbm.schema.categories import Category
from lightning_rbm.schema.dates import SECONDS_IN_DAY, Date
from lightning_rbm.schema.ordered import Ordered
from lightning_rbm.schema.rarity import are_rare
from lightning_rbm.schema.rules.base import Rule
from lightning_rbm.schema.rules.wording import Wording
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.ticks import Ticks

# The most exceptions that a two-column rule may have: as a share of the rows, and as a share of the
# exceptions in shuffled rows. Rules with more columns get more room for typos.
EXCEPTIONS, EXCEPTIONS_OF_CHANCE = 0.02, 0.05
# Shuffled rows must break a rule at least this often, or it says too little.
LEAST_BY_CHANCE = 25
_SEARCHED_ROWS, _SEARCHED_CELLS = 2000, 150_000
_DECIMALS = range(-3, 8)


class Sample:
    """Training rows, in a random order.

    Args:
        schema: Their columns, with the label if there is one.
        features: Their unscaled features, with infinity for a rare category.
        people: Each row's group, if one person can have several rows.

    Attributes:
        cells: The features, with NaN for a rare category too.
        is_blank: Which of them had no value at all.
        numbers: The positions of the numbers, amounts and dates.
        choices: The positions of the categories and ordered answers.
        columns: Both of those, and the first feature of each multi-select column.
        searched: The first rows, which a search reads.
    """

    def __init__(self, schema: Schema, features: np.ndarray, people: np.ndarray | None) -> None:
        order = np.random.default_rng(0).permutation(len(features))
        self.wording, self.people = Wording(schema), None if people is None else people[order]
        self.is_blank = np.isnan(features := features[order])
        self.cells = np.where(np.isinf(features), np.nan, features)
        positions = self.wording.positions
        kinds = {positions[name]: schema.types.get(name) for name in schema.columns}
        kinds = {p: k for p, k in kinds.items() if not (isinstance(k, Category) and k.is_tick_box)}
        self.numbers = [p for p, kind in kinds.items() if isinstance(kind, Amount | Date | None)]
        self.choices = [p for p, kind in kinds.items() if isinstance(kind, Category | Ordered)]
        known = Amount | Date | Category | Ordered | Ticks | None
        self.columns = [p for p, kind in kinds.items() if isinstance(kind, known)]
        self._kinds = kinds
        self.searched = slice(min(_SEARCHED_ROWS, _SEARCHED_CELLS // max(1, len(self.columns))))
        self.decimals, self.has_common = cache(self._decimals), cache(self._has_common)

    def number(self, word: str) -> int:
        """The position of a column named in a user's rule. It must hold numbers or dates."""
        position = self.wording.position(word)
        require(position in self.numbers, f"`rules`: {word!r} holds neither numbers nor dates.")
        return position

    def value(self, word: str) -> int:
        """As `number`, for a column that may also hold categories."""
        position = self.wording.position(word)
        return position if position in self.choices else self.number(word)

    def holds(self, rule: Rule, first: np.ndarray | None = None) -> bool:
        """Whether a rule holds in the rows but not after shuffling. `first` replaces column 0."""
        cells = self.cells[self.searched, rule.columns].T
        if first is not None:
            cells[0] = first[self.searched]
        is_used = ~np.isnan(cells).any(0)
        if self.people is not None:  # What one person repeats is no further evidence.
            is_used &= ~pd.DataFrame(cells.T).assign(who=self.people[self.searched]).duplicated()
        cells = cells[:, is_used]
        exceptions = rule.broken(cells).sum()
        cells[0] = np.roll(cells[0], 1)
        by_chance = rule.broken(cells).sum()
        allowed = min(
            EXCEPTIONS * cells.shape[1] * len(cells) / 2, EXCEPTIONS_OF_CHANCE * by_chance
        )
        return bool(by_chance >= LEAST_BY_CHANCE and exceptions <= allowed)

    def is_common(self, cells: np.ndarray) -> np.ndarray:
        """Tell which of a column's `cells` have a value that may be stored."""
        codes = pd.factorize(cells, use_na_sentinel=False)[0]
        return ~are_rare(codes, self.people, len(cells))[codes] & ~np.isnan(cells)

    def n_levels(self, position: int) -> int:
        """The number of distinct values in the column at a `position`."""
        return int(self._n_levels[position])

    def spread(self, position: int) -> float:
        """A column's mean absolute deviation from its median."""
        cells = pd.Series(self.cells[self.searched, position]).dropna()
        return float(((cells - cells.median()).abs() / len(cells)).sum())

    def variety(self, position: int) -> float:
        """Spread times distinct values, which is higher for a total than for its parts."""
        return self.spread(position) * self.n_levels(position)

    def step(self, position: int) -> float:
        """The unit that a column's numbers are rounded to, such as 0.01."""
        if (decimals := self.decimals(position)) is not None:
            return 10.0**-decimals
        if isinstance(self._kinds[position], Date):
            return 1 / SECONDS_IN_DAY
        size = np.nanquantile(abs(self.cells[self.searched, position]), 1 - EXCEPTIONS)
        return 2.0 ** (math.frexp(size)[1] - 22)  # They may have been float32.

    @cached_property
    def _n_levels(self) -> np.ndarray:
        ordered = np.sort(self.cells[self.searched], 0)
        return 1 + (ordered[1:] > ordered[:-1]).sum(0)

    def _has_common(self, position: int) -> np.ndarray:
        """Tell which rows have a value that may be stored in the column at a `position`."""
        return self.is_common(self.cells[:, position])

    def _decimals(self, position: int) -> int | None:
        """The number of decimals of nearly all a column's values, or None if it is not rounded."""
        values = np.unique(self.cells[self.searched, position])
        values = values[abs(values) < 1e15]
        for decimals in _DECIMALS if len(values) else ():
            if np.isclose(values, values.round(decimals), 1e-13, 1e-12).mean() >= 1 - EXCEPTIONS:
                return decimals
        return None
