"""Inference with the default model. It imputes, samples and scores by its conditionals."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

import torch
from torch import Generator, Tensor, nn

from lightning_rbm.inference.base import Model, Width
from lightning_rbm.inference.outliers import Outliers
from lightning_rbm.inference.units import UnitLookup, import_units, stored_units
from lightning_rbm.io.matrices import chunks
from lightning_rbm.nn.activations import Activations, Visible
from lightning_rbm.nn.bins import MAX_BINS, BinValues
from lightning_rbm.nn.cells import Cells, Prediction
from lightning_rbm.nn.constants import with_prefix
from lightning_rbm.nn.devices import float64_device
from lightning_rbm.nn.factor_analysis import FactorAnalysis
from lightning_rbm.nn.machine import CellStack, LabelUnit, Machine
from lightning_rbm.nn.sparse import distinct_masks, is_complete
from lightning_rbm.nn.tilt import Tilt
from lightning_rbm.nn.units import Bernoulli
from lightning_rbm.schema.rules.rule_set import Rules
from lightning_rbm.schema.scaler import Scaler
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.view import View

# A row is drawn one column at a time. A wider row is drawn in this many groups of columns.
_MAX_STEPS = 64
# Samples are calibrated together, so at least this many are drawn.
_LEAST_SAMPLES = 500

Draw = Callable[[Tensor, Tensor, Generator], Tensor]


class Columns(NamedTuple):
    """What is learnt of a table before training starts.

    Attributes:
        cells: Each view's `Cells`, followed by the label's if there is one.
        values: The raw values in each bin, in the same order.
        blanks: With a label, for each view, a visible unit of each column that has blanks.
        gaussian: The linear relations of the numbers.
        outliers: The distribution of the typical rows.
        label: The label as a view of one column, if there is one.
        rules: The rules between the columns.
        complete: The features that few rows lack, so that their training shares are unbiased.
    """

    cells: list[Cells]
    values: list[BinValues]
    blanks: list[list[int]] | None
    gaussian: FactorAnalysis
    outliers: Outliers
    label: View | None
    rules: Rules
    complete: list[int]


class MachineModel(Model):
    """The `Machine` of a default recipe, with the mapping from its bins back to raw values.

    Args:
        bernoulli_top: Whether the top layer has Bernoulli units, whatever the others have.
        columns: What is known of the table.
        members: The size of the ensemble.
    """

    kind = "machine"
    has_conditionals = True
    _tilt: Tilt | None = None

    def __init__(
        self,
        schema: Schema,
        hidden_sizes: Sequence[Width],
        hidden_units: str,
        bernoulli_top: bool,
        columns: Columns,
        members: int,
        units: UnitLookup = import_units,
    ) -> None:
        super().__init__(schema, hidden_sizes, hidden_units, units)
        self.label, self._blanks, self.outliers = columns.label, columns.blanks, columns.outliers
        self.values: Sequence[BinValues] = nn.ModuleList(columns.values)  # type: ignore[assignment]
        self.rules, self.complete = columns.rules, columns.complete
        blanks, self._bernoulli_top = columns.blanks, bernoulli_top
        stacks = [
            CellStack(columns.cells[view], widths[1:], members, blanks[view] if blanks else None)
            for view, widths in enumerate(self.widths)
        ]
        first_widths = sum(widths[1] for widths in self.widths)
        label = LabelUnit(columns.cells[-1], first_widths, members) if columns.label else None
        hidden = self.unit_types[hidden_units](self.widths[0][1])
        top = Bernoulli(self.n_codes) if bernoulli_top else hidden
        by_layer = [hidden] * (len(hidden_sizes) - 1) + [top]
        self.machine = Machine(stacks, by_layer, columns.gaussian, label)

    @classmethod
    def restore(
        cls, schema: Schema, stored: Mapping[str, Any], tensors: Mapping[str, Tensor]
    ) -> Self:
        label = stored["label"] and View.from_dict(stored["label"])
        owners = [f"stacks.{view}" for view in range(len(schema.views))] + ["label"] * bool(label)
        columns = Columns(
            [Cells(**with_prefix(tensors, f"machine.{owner}.cells.")) for owner in owners],
            [BinValues(tensors[f"values.{view}._extra_state"]) for view in range(len(owners))],
            stored["blanks"],
            FactorAnalysis(**with_prefix(tensors, "machine.gaussian.")),
            Outliers(**with_prefix(tensors, "outliers.")),
            label,
            Rules.from_dict(schema.with_label(label), stored),
            stored["complete"],
        )
        layers = stored["hidden_sizes"], stored["hidden_units"], stored["bernoulli_top"]
        units = stored_units(stored["custom_units"])
        return cls(schema, *layers, columns, stored["members"], units)

    def describe(self) -> dict[str, Any]:
        label = self.label and self.label.to_dict()
        own: dict[str, Any] = {
            "members": self.machine.members,
            "blanks": self._blanks,
            "label": label,
        }
        own |= {"bernoulli_top": self._bernoulli_top, "complete": self.complete}
        return super().describe() | own | self.rules.to_dict()

    @property
    def stacks(self) -> Sequence[CellStack]:
        """The RBMs of each view."""
        return self.machine.stacks

    @property
    def whole_features(self) -> set[str]:
        views = zip(filter(None, (*self.schema.views, self.label)), self.values, strict=True)
        return {n.name for view, own in views for n in compress(view.numbers, own.is_whole)}

    def forward(self, visible: Visible) -> Activations:
        return self.machine(visible)

    def label_values(self, labels: Tensor) -> Tensor:
        """The visible values of `labels` (class positions or numbers), or NaN where one is NaN."""
        features = labels.to(float64_device(labels.device)).double()[:, None]
        return self._label_scaler(features)[0].where(~features.isnan(), torch.nan).to(self.device)

    def expected(self, visible: Visible) -> Sequence[Tensor]:
        return [
            cells.expected(own) for cells, _, own in self._by_view(self.machine.predict(visible))
        ]

    def filled(self, visible: Visible) -> list[Tensor]:
        """Predict only the numbers that some row lacks, since a view may have very many."""
        if torch.compiler.is_exporting() or all(map(is_complete, visible.masks)):
            return super().filled(visible)
        numbers = zip(self.stacks, visible.masks, strict=True)
        targets = [(~m[:, : s.cells.n_numbers]).any(0).nonzero()[:, 0] for s, m in numbers]
        width = self.machine.members * MAX_BINS * sum(map(len, targets)) + self.schema.width
        expected: list[list[Tensor]] = [[] for _ in targets]
        for rows in chunks(visible.present.shape[1], width):
            predictions = self.machine.predict(visible.take(rows), targets)
            for parts, stack, own in zip(expected, self.stacks, predictions, strict=True):
                parts.append(stack.cells.expected(own))

        filled = list(visible.values)
        for view, (values, mask) in enumerate(zip(*visible[:2], strict=True)):
            if not is_complete(mask):
                units = self.stacks[view].cells.units_of(targets[view])
                estimates = values.index_copy(1, units, torch.cat(expected[view]).to(values))
                filled[view] = values.where(mask, estimates)
        return filled

    def estimate(self, activations: Activations) -> tuple[Tensor, Tensor]:
        means, spreads = self.estimates_by_member(activations)
        return means.mean(0), spreads.mean(0)

    def estimates_by_member(self, activations: Activations) -> tuple[Tensor, Tensor]:
        """Each member's mean and standard deviation of the label, as (members, rows).

        Nothing is known outside a column's training range. There the standard deviation grows as
        fast as the label would if it were perfectly correlated with that column.
        """
        assert activations.label is not None
        assert self.machine.label is not None
        values, counts = self.values[-1], self.machine.label.cells.counts
        # Normalised again, or float32's rounding would depend on a row's place among the others.
        chances = activations.label.numbers.double().softmax(2)
        means, spreads = (m[:, 0] for m in values.moments(chances))
        overall = values.moments(counts[:, :, None] / counts.sum())[1]
        views = zip(self.stacks, activations.layers, strict=True)
        beyond = torch.stack([stack.cells.beyond_range(layers[0]) for stack, layers in views])
        return means, (spreads.square() + (overall * beyond.amax(0).to(spreads)).square()).sqrt()

    def reconstruct(self, inputs: Tensor) -> Tensor:
        parts = (self.machine.predict(self.visible(part)) for part in self._in_chunks(inputs))
        return torch.cat([self._expected_features(predictions) for predictions in parts])

    def impute(self, inputs: Tensor) -> Tensor:
        return self.rules.obeying(self._expected, inputs, self.known(inputs), is_random=False)

    def sample(self, n: int, generator: Generator) -> Tensor:
        label_padding = 0, int(self.label is not None)
        n_drawn = max(n, len(self._in_chunks(torch.arange(_LEAST_SAMPLES))[0]))
        inputs = nn.functional.pad(self.scalers.nothing(n_drawn), label_padding, value=torch.nan)
        return self._obeying(self._sample, inputs, ~inputs.isnan(), generator)[:n]

    def draw(self, inputs: Tensor, known: Tensor, generator: Generator) -> Tensor:
        return self._obeying(self._draw, inputs, known, generator)

    def perturbed(self, generator: Generator) -> Self:
        twin = copy.copy(self)
        twin._tilt = Tilt(self.machine, generator)
        return twin

    def log_likelihood(self, inputs: Tensor) -> Tensor:
        """Use the chain rule, in the order of `draw`. A number is scored by its bin."""
        return torch.cat(list(map(self._log_likelihood, self._in_chunks(inputs))))

    def outlier_scores(self, inputs: Tensor) -> Tensor:
        return self.outliers.scores(self.scalers, inputs, self._is_wrong(inputs))

    def usual_scores(self) -> Tensor:
        return self.outliers.usual_scores

    def cell_scores(self, inputs: Tensor) -> Tensor:
        return self.outliers.cell_scores(self.scalers, inputs, self._is_wrong(inputs))

    def number_range(self) -> tuple[Tensor, Tensor]:
        quantiles = [values.quantiles for values in self.values[: len(self.stacks)]]
        least, greatest = (torch.cat([own[:, end, end] for own in quantiles]) for end in (0, -1))
        return least, greatest

    def points(self, inputs: Tensor) -> Tensor:
        values = torch.cat(self.scalers.visible(inputs).values, 1)
        return values[:, torch.tensor(self.schema.is_modelled)].double()

    @cached_property
    def _label_scaler(self) -> Scaler:
        assert self.label is not None
        return Scaler(self.label)

    def _is_wrong(self, inputs: Tensor) -> Tensor:
        """The cells whose value is new to their column, or breaks a rule."""
        return self.scalers.is_new(inputs) | self.rules.wrong_cells(inputs)

    def _in_chunks(self, rows: Tensor) -> Sequence[Tensor]:
        """Split the rows into small chunks, since each needs every bin of every member."""
        n_outputs = sum(s.cells.counts.numel() + s.cells.width for s in self.stacks)
        width = self.machine.members * n_outputs + self.machine.gaussian.loadings.shape[1] ** 2
        return [rows[chunk] for chunk in chunks(len(rows), width)]

    def _read(self, inputs: Tensor, known: Tensor) -> tuple[Visible, tuple[Tensor, Tensor] | None]:
        """Scale the known features, and the label if it is there, for the `Machine`."""
        n_features = len(self.schema.features)
        units = self.scalers.split_units(~known[:, self.scalers.unit_features])
        hidden = [distinct_masks(mask).to(self.device) for mask in units]
        visible = self.visible(inputs[:, :n_features]).without(hidden)
        if inputs.shape[1] == n_features:
            return visible, None
        label = self.label_values(inputs[:, -1].where(known[:, -1], torch.nan))
        return visible, (label.nan_to_num(), ~label.isnan())

    def _expected(self, inputs: Tensor, known: Tensor) -> Tensor:
        filled = inputs.clone()
        for rows in self._in_chunks((~known).any(1).nonzero()[:, 0]):
            visible, label = self._read(inputs[rows], known[rows])
            predictions = self.machine.predict(visible, label=label)
            if label is not None:
                predictions.append(self.machine(visible).label)
            filled[rows] = inputs[rows].where(known[rows], self._expected_features(predictions))
        return filled

    def _obeying(self, draw: Draw, inputs: Tensor, known: Tensor, generator: Generator) -> Tensor:
        def in_chunks(inputs: Tensor, known: Tensor) -> Tensor:
            parts = zip(self._in_chunks(inputs), self._in_chunks(known), strict=True)
            return torch.cat([draw(rows.clone(), own.clone(), generator) for rows, own in parts])

        return self.rules.obeying(in_chunks, inputs, known, is_random=True)

    def _sample(self, inputs: Tensor, known: Tensor, generator: Generator) -> Tensor:
        """Draw the `complete` features to match their training shares, and then the rest.

        A second pass draws each of them again given all the others, as Gibbs sampling does.
        """
        is_complete = torch.zeros_like(self._steps[0])
        is_complete[self.complete] = not known.any()  # Do not calibrate rows that are redrawn.
        steps = [own for step in self._steps if (own := step & is_complete).any()]
        for step in steps * (2 if len(self.complete) <= _MAX_STEPS else 1):
            known[:, : len(step)] &= ~step
            self._draw_step(inputs, known, step, generator, calibrate=True)
        return self._draw(inputs, known, generator)

    def _draw_step(
        self, inputs: Tensor, known: Tensor, step: Tensor, generator: Generator, calibrate: bool
    ) -> None:
        """Draw one step's unknown features, in place."""
        features, is_known = inputs[:, : len(step)], known[:, : len(step)]
        if not (is_due := step & ~is_known).any():
            return
        # With NaN in its other cells, an empty tick box would look like a missing view.
        visible, label = self._read(inputs.where(known, 0), known)
        predictions = self.machine.predict(visible, self._targets(step), label)
        predictions = self._tilt(visible, predictions) if self._tilt else predictions
        drawn = [
            _drawn(cells, values, cells.calibrated(own) if calibrate else own, generator)
            for cells, values, own in self._by_view(predictions)
        ]
        features[is_due] = self._with_tails(torch.cat(drawn).T, visible, generator)[is_due]
        is_known |= step

    def _draw(self, inputs: Tensor, known: Tensor, generator: Generator) -> Tensor:
        """Draw each step's features given those so far, and the label last. It works in place."""
        for step in self._steps:
            self._draw_step(inputs, known, step, generator, calibrate=False)
        if self.machine.label is not None and inputs.shape[1] > len(self.schema.features):
            own = self.machine(visible := self._read(inputs, known)[0]).label
            own = self._tilt.of_label(visible, own) if self._tilt else own
            (labels,) = _drawn(self.machine.label.cells, self.values[-1], own, generator)
            inputs[:, -1] = inputs[:, -1].where(known[:, -1], labels)
        return inputs

    def _with_tails(self, drawn: Tensor, visible: Visible, generator: Generator) -> Tensor:
        """Let multiple imputation draw numbers beyond the observed range, which has no bins.

        Missing values may lie out there, so a draw from the linear model is kept if it does.
        """
        if self._tilt is None:
            return drawn
        linear = self.scalers.unscale(self._tilt.linear_draw(visible, generator), drawn)
        views = zip(
            self.stacks, self.values, *map(self.scalers.split, (linear, drawn)), strict=False
        )
        for stack, values, own, target in views:
            numbers = slice(stack.cells.n_numbers)
            tails = values.beyond(own[:, numbers].T, stack.cells.open_ends()).T
            target[:, numbers] = tails.where(tails.isfinite(), target[:, numbers])
        return drawn

    def _by_view(
        self, predictions: Sequence[Prediction]
    ) -> Iterator[tuple[Cells, BinValues, Prediction]]:
        """The label is last, if it is predicted."""
        cells = [part.cells for part in (*self.stacks, self.machine.label) if part is not None]
        return zip(cells, self.values, predictions, strict=False)

    def _expected_features(self, predictions: Sequence[Prediction]) -> Tensor:
        features = []
        for cells, values, prediction in self._by_view(predictions):
            means = values.moments(prediction.numbers.exp().mean(0))[0]
            features += [values.nearest_valid(means), cells.choose(prediction).cpu()]
        return torch.cat(features).T

    @cached_property
    def _steps(self) -> list[Tensor]:
        """A mask of the features that each step draws. Categories come first; text is skipped."""
        features, is_number = self.scalers.unit_features, torch.zeros(len(self.schema.features))
        is_number[self.scalers.number_positions[1]] = 1
        order = is_number.argsort(stable=True)
        order = order[torch.isin(order, features[torch.tensor(self.schema.is_modelled)])]
        # Round robin, since adjacent columns often correlate and a step draws them independently.
        steps = torch.full((len(is_number),), -1)
        steps[order] = torch.arange(len(order)) % _MAX_STEPS
        return [steps == step for step in range(min(len(order), _MAX_STEPS))]

    def _targets(self, step: Tensor) -> list[Tensor]:
        """The positions of the numbers that a step draws, in each view."""
        views = zip(self.scalers.split(step[None]), self.stacks, strict=True)
        return [own[0, : s.cells.n_numbers].nonzero()[:, 0].to(self.device) for own, s in views]

    def _log_likelihood(self, inputs: Tensor) -> Tensor:
        known, visible = self.scalers.known(inputs), self.visible(inputs)
        views = list(zip(self.stacks, visible.values, strict=True))
        total = -torch.stack([stack.cells.beyond_range(values) for stack, values in views]).sum(0)
        before = torch.zeros_like(known[0])
        for step in self._steps:
            so_far = self._read(inputs, known & before)[0]
            predictions = self.machine.predict(so_far, self._targets(step))
            asked = self.scalers.split((known & step).to(self.device))
            for (stack, values), prediction, own in zip(views, predictions, asked, strict=True):
                chances = stack.cells.log_probability(prediction, values).exp().mean(0)
                own = torch.cat([own[:, prediction.targets], own[:, stack.cells.n_numbers :]], 1)
                total += chances.log().where(own.T, 0).sum(0)
            before |= step
        return total


def _drawn(cells: Cells, values: BinValues, prediction: Prediction, generator: Generator) -> Tensor:
    """Draw a view's features, as (features, rows). Numbers that were not asked for are NaN."""
    chances, targets = prediction.numbers.exp().mean(0), prediction.targets.cpu()
    bins = (chances / torch.empty_like(chances).exponential_(generator=generator)).argmax(1)
    numbers = torch.full((cells.n_numbers, bins.shape[1]), torch.nan, dtype=torch.float64)
    numbers[targets] = values.draw(targets, bins, generator)
    return torch.cat([numbers, cells.choose(prediction, generator).cpu()])
