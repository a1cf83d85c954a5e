"""The Boltzmann machine behind every default model: a stack of RBMs for each view, and a label.

The stacks share their top layer. Inference is one pass of mean field up and one down, through the
same weights. Several members run side by side, in the first dimension of every parameter.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, cast

import torch
from torch import Generator, Tensor, nn

from lightning_rbm.nn.activations import Activations, Visible, mean_over_views
from lightning_rbm.nn.cells import Cells, Prediction
from lightning_rbm.nn.factor_analysis import FactorAnalysis
from lightning_rbm.nn.sparse import is_sparse, side_by_side
from lightning_rbm.nn.units import Independent

# Gains and shrinkages are scalars that must move far, so they take larger steps.
_RATE = 3.0
# Adam moves every weight about equally far, so the input of a wider view is scaled down.
_FULL_COLUMNS = 64


class Layer(nn.Module):
    """The parameters of one RBM in each of the `members`, between `below` and `above` units."""

    def __init__(self, members: int, below: int, above: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(members, below, above))
        self.visible_bias = nn.Parameter(torch.zeros(members, 1, below))
        self.hidden_bias = nn.Parameter(torch.zeros(members, 1, above))

    def forward(self) -> Tensor:
        """The weights. Calling for them runs the hooks by which pruning keeps them up to date."""
        return self.weight


class CellStack(nn.Module):
    """A view's visible units, and the RBMs above them.

    Args:
        cells: The visible units.
        widths: The width of each hidden layer.
        members: The size of the ensemble.
        blanks: With a label, one visible unit of each column that may be blank. Otherwise None.

    Attributes:
        precision_weight: From the first hidden layer to the sharpness of each number.
        shrinkage: For each column, the log of a factor on all that comes down to it. It learns from
            held-out rows alone, so an unpredictable column falls back on the linear model.
        gain: With a label, a factor on each column's weights, which picks out those that matter.
        blank_weight: From the `blanks` to the first hidden layer, as a blank may tell the label.
    """

    def __init__(
        self, cells: Cells, widths: Sequence[int], members: int, blanks: Sequence[int] | None
    ) -> None:
        super().__init__()
        self.cells, self.blanks = cells, torch.tensor(blanks or [], dtype=torch.long)
        pairs = pairwise([cells.n_statistics, *widths])
        layers = nn.ModuleList(Layer(members, *pair) for pair in pairs)
        self.layers = cast(Sequence[Layer], layers)
        self.precision_weight = _zeros(members, cells.n_numbers, widths[0])
        self.shrinkage = nn.Parameter(torch.zeros(cells.n_columns))
        self.gain = None if blanks is None else _zeros(members, cells.n_columns, 1)
        self.blank_weight = _zeros(members, len(self.blanks), widths[0])
        self.scale = min(1, _FULL_COLUMNS / cells.n_columns) ** 0.5

    def first_weight(self) -> Tensor:
        """The first layer's weights, times the columns' gains."""
        weight = self.layers[0]()
        if self.gain is None:
            return weight
        columns = self.cells.statistic_columns.to(weight.device, non_blocking=True)
        return weight * (1 + _RATE * self.gain).index_select(1, columns)

    def predict(
        self,
        hidden: Tensor,
        weight: Tensor,
        targets: Tensor,
        known: Tensor,
        linear: tuple[Tensor, Tensor],
        held_out: Tensor | None,
    ) -> Prediction:
        """Predict the numbers `targets` and all categories.

        Args:
            hidden: The first hidden layer, as (members, rows, units).
            weight: The `first_weight`.
            targets: Positions of numbers, in order.
            known: Which visible units the hidden layer was shown, as (rows or 1, units).
            linear: Their conditional means and variances under the Gaussian hidden units.
            held_out: In training, which rows each member holds out, as (members, rows).
        """
        # Not `.mT`, whose gradient has strides that DDP warns of.
        cells, bias = self.cells, self.layers[0].visible_bias.flatten(1).unsqueeze(2)
        columns = cells.statistic_columns.to(weight.device, non_blocking=True)
        if len(targets) < cells.n_numbers:
            rows = cells.statistics_of(targets)
            weight, bias, columns = weight.index_select(1, rows), bias[:, rows], columns[rows]
        inputs = torch.baddbmm(bias, weight, hidden.mT)
        if self.precision_weight is not None:
            of_precision = self.precision_weight.index_select(1, targets) @ hidden.mT
            # It is learnt for guesses, and would blur the reconstruction of a number that is known.
            of_precision = of_precision.masked_fill(known.index_select(1, targets).T, 0)
            inputs, columns = torch.cat([inputs, of_precision], 1), torch.cat([columns, targets])
        factors = (_RATE * self.shrinkage).exp()[columns, None]
        if held_out is None:
            inputs = inputs * factors
        else:
            inputs = (inputs.detach() * factors).where(held_out[:, None], inputs)
        return cells.predict(targets, inputs, linear)


class LabelUnit(nn.Module):
    """One more visible unit of each view's first RBM: a category, or a number.

    Args:
        cells: The label, as a view of one column.
        width: The width of all views' first hidden layers together.
        members: The size of the ensemble.
    """

    def __init__(self, cells: Cells, width: int, members: int) -> None:
        super().__init__()
        self.cells = cells
        # A number's last row of weights gives its precision.
        n_inputs = cells.n_statistics + cells.n_numbers
        self.weight = nn.Parameter(torch.zeros(members, n_inputs, width))
        self.bias = nn.Parameter(torch.zeros(members, n_inputs, 1))

    def up(self, values: Tensor, known: Tensor) -> Tensor:
        """The label's input to the hidden units, from the rows where it is known."""
        statistics = self.cells.statistics(values, known).to(self.weight.dtype)
        return statistics @ self.weight[:, : self.cells.n_statistics]

    def forward(self, hidden: Sequence[Tensor]) -> Prediction:
        """Predict the label from each view's first `hidden` layer."""
        inputs = self.weight @ torch.cat(list(hidden), 2).mT / len(hidden) ** 0.5 + self.bias
        return self.cells.predict(torch.arange(self.cells.n_numbers, device=inputs.device), inputs)


class _State(NamedTuple):
    """For each view, its layers on the way up, and its first layer after the way down."""

    upward: list[list[Tensor]]
    first: list[Tensor]


class Machine(nn.Module):
    """Predicts any cell, and the label, from any others.

    Args:
        stacks: That of each view.
        units: The type of each hidden layer's units.
        gaussian: Gaussian hidden units over all views' numbers, which give their linear relations.
        label: The label's unit, if the model is supervised.
    """

    def __init__(
        self,
        stacks: Sequence[CellStack],
        units: Sequence[Independent],
        gaussian: FactorAnalysis,
        label: LabelUnit | None,
    ) -> None:
        super().__init__()
        self.stacks = cast(Sequence[CellStack], nn.ModuleList(stacks))
        self.units = cast(Sequence[Independent], nn.ModuleList(units))
        self.gaussian, self.label = gaussian, label

    @property
    def members(self) -> int:
        """The size of the ensemble."""
        return len(self.stacks[0].layers[0].weight)

    @torch.no_grad()
    def initialise(self, generator: Generator) -> None:
        """Draw the starting weights with `generator`."""
        for stack in self.stacks:
            first, *others = stack.layers
            std = 0.5 / min(stack.cells.n_columns, _FULL_COLUMNS) ** 0.5
            first.weight.normal_(std=std, generator=generator)
            first.hidden_bias.normal_(std=0.3, generator=generator)
            for layer in others:
                layer.weight.normal_(std=layer.weight.shape[1] ** -0.5, generator=generator)
        if self.label is not None:
            of_statistics = self.label.weight[:, : self.label.cells.n_statistics]
            of_statistics.normal_(std=0.1, generator=generator)

    @torch.no_grad()
    def become_member(self, other: "Machine", member: int) -> None:
        """Give every member the weights of one `member` of an `other` machine of this shape."""
        for own, theirs in zip(self.parameters(), other.parameters(), strict=True):
            own.copy_(theirs[member] if own.ndim == 3 else theirs)

    def forward(self, visible: Visible, hidden: Sequence[Tensor] | None = None) -> Activations:
        """The members' mean of every layer, and each member's prediction of the label.

        Args:
            visible: The rows.
            hidden: For each view, the visible units to hide, as (rows or 1, units).
        """
        shown = visible if hidden is None else visible.without(hidden)
        drives = []
        for view, stack in enumerate(self.stacks):
            weight = stack.first_weight()
            drives.append(_drive(stack, weight, shown.values[view], shown.masks[view]))
            if stack.blank_weight is not None:
                blanks = stack.blanks.to(weight.device, non_blocking=True)
                is_blank = ~visible.masks[view][:, blanks] & shown.present[view, :, None]
                drives[-1] = drives[-1] + is_blank.to(weight.dtype) @ stack.blank_weight
        state = self._mean_field(drives, shown.present, descend=self.label is not None)
        layers = [
            [values, *(layer.mean(0) for layer in upward)]
            for values, upward in zip(visible.values, state.upward, strict=True)
        ]
        label = None if self.label is None else self.label(state.first)
        return Activations(layers, shown.present, visible.masks, label)

    def predict(
        self,
        visible: Visible,
        targets: Sequence[Tensor] | None = None,
        label: tuple[Tensor, Tensor] | None = None,
        held_out: Tensor | None = None,
    ) -> list[Prediction]:
        """Each view's distributions of its missing cells, given all that is known of a row.

        Args:
            visible: The rows.
            targets: For each view, the positions of the numbers to predict. By default all.
            label: The label's visible values, and their mask.
            held_out: In training, which rows each member holds out, as (members, rows).
        """
        views = list(zip(self.stacks, visible.values, visible.masks, strict=True))
        weights = [stack.first_weight() for stack in self.stacks]
        drives = [_drive(s, w, *cells) for (s, *cells), w in zip(views, weights, strict=True)]
        if label is not None and self.label is not None:
            from_label = self.label.up(*label).split([drive.shape[2] for drive in drives], 2)
            drives = list(map(torch.add, drives, from_label))
        first = self._mean_field(drives, visible.present, descend=True).first

        device = first[0].device
        if targets is None:
            targets = [torch.arange(s.cells.n_numbers, device=device) for s in self.stacks]
        starts = torch.tensor([0, *(stack.cells.width for stack in self.stacks)]).cumsum(0).tolist()
        units = torch.cat([start + own for start, own in zip(starts, targets, strict=False)])
        with torch.autocast(device.type, enabled=False):
            centred = side_by_side([stack.cells.centred(*cells) for stack, *cells in views])
            linear = self.gaussian.conditional(centred, visible.mask, units)
        means, variances = (part.split([len(own) for own in targets], 1) for part in linear)
        linears = zip(means, variances, strict=True)
        by_view = zip(self.stacks, first, weights, targets, visible.masks, linears, strict=True)
        return [stack.predict(*own, held_out) for stack, *own in by_view]

    def _mean_field(self, drives: list[Tensor], present: Tensor, descend: bool) -> _State:
        """Go up each stack from its first layer's input, average the top, and come down again."""
        inputs, upward = [], []
        for stack, drive in zip(self.stacks, drives, strict=True):
            inputs.append([drive])
            upward.append([self._mean(0, drive)])
            for depth, layer in enumerate(stack.layers[1:], 1):
                inputs[-1].append(torch.baddbmm(layer.hidden_bias, upward[-1][-1], layer()))
                upward[-1].append(self._mean(depth, inputs[-1][-1]))
        if not descend:
            return _State(upward, [])
        top = upward[0][-1]
        if len(upward) > 1:
            top = mean_over_views(torch.stack([layers[-1] for layers in upward]), present[:, None])
        first = []
        for stack, own in zip(self.stacks, inputs, strict=True):
            hidden = top
            for depth in reversed(range(len(own) - 1)):
                above = stack.layers[depth + 1]
                total = torch.baddbmm(own[depth] + above.visible_bias, hidden, above.weight.mT)
                hidden = self._mean(depth, total)
            first.append(hidden)
        return _State(upward, first)

    def _mean(self, depth: int, inputs: Tensor) -> Tensor:
        return self.units[depth].mean(inputs.flatten(0, 1)).view_as(inputs)


def _drive(stack: CellStack, weight: Tensor, values: Tensor, known: Tensor) -> Tensor:
    """The input of the first hidden layer, as (members, rows, units)."""
    statistics = stack.cells.statistics(values, known).to(weight.dtype)
    bias = stack.layers[0].hidden_bias
    if is_sparse(statistics):
        return statistics @ weight * stack.scale + bias
    return torch.baddbmm(bias, statistics.expand(len(weight), -1, -1), weight, alpha=stack.scale)


def _zeros(*shape: int) -> nn.Parameter | None:
    return nn.Parameter(torch.zeros(shape)) if all(shape) else None
