"""`Rules`: all the rules of a table, and making imputed values and samples obey them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lightning_rbm.schema.rules.base import BLANK, Rule
from lightning_rbm.schema.rules.blank import Blank
from lightning_rbm.schema.rules.determined import Determined
from lightning_rbm.schema.rules.gaps import Gap
from lightning_rbm.schema.rules.order import Order
from lightning_rbm.schema.rules.steps import Steps
from lightning_rbm.schema.rules.sums import Sum, solve_together
from lightning_rbm.schema.rules.wording import Wording
from lightning_rbm.schema.schema import Schema

# A model's way to replace the features that are not known: (features, known) -> features.
Fill = Callable[[Tensor, Tensor], Tensor]

KINDS: dict[str, type[Rule]] = {kind.kind: kind for kind in (Determined, Blank, Sum, Order)}
# How often the cells that break a rule are redrawn. After that they are forced, and if that fails
# too, the whole row is redrawn up to the second number of times.
_CELL_DRAWS, _ROW_DRAWS = 4, 6


class _Pass(NamedTuple):
    """One pass through the rules, which derives the cells that they determine.

    Attributes:
        force: Which way to move the cells of a rule that is still broken, if at all.
        solves_sums: Whether to solve all sums together first.
    """

    force: Literal["down", "up"] | None = None
    solves_sums: bool = False


# Fixing one rule may break another, so there are several passes.
_DERIVING = [_Pass()] * 6
_FORCING = [
    _Pass("down"),
    _Pass("down", solves_sums=True),
    _Pass("down"),
    _Pass("up"),
    _Pass("up"),
    _Pass(),
]


class Rules:
    """A table's rules. The methods take unscaled inputs, which may end with the label.

    The `rules` are applied in their order. `gaps` are the missing values that none explains.
    """

    def __init__(
        self, schema: Schema, rules: Sequence[Rule] = (), gaps: Sequence[Gap] = ()
    ) -> None:
        self._schema, self.rules, self.gaps = schema, list(rules), list(gaps)

    def to_dict(self) -> dict[str, Any]:
        """Return the rules as values that JSON can store."""
        rules = [{"kind": rule.kind} | asdict(rule) for rule in self.rules]
        return {"rules": rules, "gaps": [gap._asdict() for gap in self.gaps]}

    @classmethod
    def from_dict(cls, schema: Schema, stored: Mapping[str, Any]) -> Self:
        """Rebuild the `stored` rules of a `schema`."""
        rules = []
        for fields in map(dict, stored["rules"]):
            fields |= {"steps": Steps(**fields["steps"])} if "steps" in fields else {}
            rules.append(KINDS[fields.pop("kind")](**fields))
        return cls(schema, rules, [Gap(**gap) for gap in stored["gaps"]])

    def broken(self, inputs: Tensor) -> Iterator[tuple[Rule, np.ndarray]]:
        """Yield each rule, and which rows of `inputs` break it."""
        for rule in self._within(inputs.shape[1]):
            yield rule, rule.broken(inputs.numpy(force=True)[:, rule.columns].T)

    def wrong_cells(self, inputs: Tensor) -> Tensor:
        """Tell which cells of `inputs` take part in a rule that their row breaks."""
        is_wrong = np.full(inputs.shape, False)
        for rule, rows in self.broken(inputs):
            is_wrong[np.ix_(rows, np.array(rule.columns))] = True
        return torch.from_numpy(is_wrong)

    def kept_blank(self, inputs: Tensor) -> Tensor:
        """Mask the blanks that are intentional, since in training only a rule left them blank.

        Such a blank is evidence about a missing value in the rule's other column.
        """
        is_kept, is_blank = torch.zeros(inputs.shape, dtype=torch.bool), inputs.isnan()
        rules = [r for r in self._within(inputs.shape[1]) if isinstance(r, Blank | Determined)]
        is_open = is_blank.clone()
        for target, source in (rule.columns for rule in rules):
            is_open[:, source] &= is_blank[:, target]
        for rule in rules:
            if isinstance(rule, Blank) and rule.is_exact and rule.nonzero is None:
                is_kept[:, rule.columns[0]] = is_open[:, rule.columns].all(1)
        return is_kept

    def obeying(self, fill: Fill, inputs: Tensor, known: Tensor, is_random: bool) -> Tensor:
        """Fill the unknown cells with a model's `fill` function, so that the rules hold.

        Cells that the rules determine are computed first, so that the model can condition on them.
        A random fill that breaks a rule is redrawn a few times before any cell is forced.
        """
        if not self._within(inputs.shape[1]):
            return fill(inputs, known)

        def filled(cells: np.ndarray, is_due: np.ndarray) -> np.ndarray:
            found = fill(self._as_inputs(cells), torch.from_numpy(~is_due)).numpy()
            return np.where(is_due, found, cells)

        given = inputs.where(~inputs.isnan(), BLANK).where(known, torch.nan).numpy()
        given = self._mended(given, np.isnan(given), _DERIVING)
        drawn = filled(given, is_free := np.isnan(given))
        rows = np.arange(len(drawn))
        for attempt in range((_CELL_DRAWS + _ROW_DRAWS) * is_random):
            is_late = attempt >= _CELL_DRAWS
            cells = self._mended(drawn[rows], is_free[rows], _FORCING if is_late else _DERIVING)
            is_due = self.wrong_cells(torch.from_numpy(cells)).numpy()
            is_due = is_due[:, self._leaders[: cells.shape[1]]] & is_free[rows]
            rows, cells, is_due = (own[is_due.any(1)] for own in (rows, cells, is_due))
            if not len(rows):
                break
            is_due = is_free[rows] if is_late else is_due
            drawn[rows] = np.where(is_due, filled(cells, is_due), drawn[rows])
        return self._as_inputs(self._mended(drawn, is_free, _FORCING))

    def with_gaps(self, inputs: Tensor, is_given: Tensor, rng: np.random.Generator) -> Tensor:
        """Add missing values as the real rows have them, except in the columns that were given."""
        features = inputs.numpy().copy()
        for gap in (gap for gap in self.gaps if not is_given[gap.column]):
            features[np.ix_(gap.draw(features, rng), self._leaders == gap.column)] = np.nan
        is_empty = np.isnan(features).all(1, keepdims=True)  # Such a row could not be read.
        return inputs.where(torch.from_numpy(is_empty), torch.from_numpy(features))

    def _within(self, width: int) -> list[Rule]:
        return [rule for rule in self.rules if max(rule.columns) < width]

    @cached_property
    def _leaders(self) -> np.ndarray:
        """For each feature, the position by which the rules refer to its column."""
        positions = Wording(self._schema).positions
        return np.array([positions[name] for name in self._schema.feature_columns])

    def _as_inputs(self, cells: np.ndarray) -> Tensor:
        is_blank = (cells == BLANK)[:, self._leaders[: cells.shape[1]]] | (cells == BLANK)
        return torch.from_numpy(np.where(is_blank, np.nan, cells))

    def _mended(self, drawn: np.ndarray, is_free: np.ndarray, passes: list[_Pass]) -> np.ndarray:
        """Compute the free cells that the rules determine, and perhaps force the others."""
        cells, is_free = drawn.T.copy(), is_free.T.copy()
        rules = [rule for rule in self._within(len(cells)) if is_free[rule.columns].any()]
        sums = [rule for rule in rules if isinstance(rule, Sum)]
        for force, solves_sums in passes:
            free, before = is_free.copy(), cells.copy()
            # The cell that called for a blank may have been forced since.
            cells = np.where(is_free & (cells == BLANK), drawn.T, cells)
            if solves_sums and len(sums) > 1:
                solve_together(sums, cells, is_free)
            for rule in rules:
                own, own_free = cells[rule.columns], free[rule.columns]
                rule.derive(own, own_free)
                if force:
                    was_free = own_free.copy()
                    rule.force(own, own_free, upward=force == "up")
                    is_free[rule.columns] &= own_free == was_free
                cells[rule.columns], free[rule.columns] = own, own_free
            # A rule that no downward move mends may yet be mended upward.
            if force != "down" and np.array_equal(before, cells, equal_nan=True):
                break
        return cells.T
