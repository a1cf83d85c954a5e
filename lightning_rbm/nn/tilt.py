"""A machine's uncertainty about itself, which each draw of a multiple imputation must carry.

Another sample of as many rows would have given each column another regression on the others. Its
error is a linear function of the whitened row, with coefficients whose variance is one over the
number of rows. A `Tilt` is one draw of those coefficients.
"""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from lightning_rbm.nn.activations import Visible
from lightning_rbm.nn.cells import Cells, Prediction
from lightning_rbm.nn.machine import Machine
from lightning_rbm.nn.sparse import side_by_side

# The coefficients have this rank, so that thousands of categories do not need their square.
_RANK = 64


class Tilt:
    """One random draw of a machine's estimation error. It is the same for all rows."""

    def __init__(self, machine: Machine, generator: Generator) -> None:
        self._gaussian, self._views = machine.gaussian, [stack.cells for stack in machine.stacks]
        cells = [*self._views, *([machine.label.cells] if machine.label else [])]
        n_inputs = 1 + self._gaussian.loadings.shape[1]
        n_inputs += sum(own.width - own.n_numbers for own in self._views)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, device=generator.device).float()

        self._projection = normal(_RANK, n_inputs) / _RANK**0.5
        self._coefficients = [(own, normal(own.width, _RANK)) for own in cells]

    def __call__(self, visible: Visible, predictions: Sequence[Prediction]) -> list[Prediction]:
        """Shift each view's `predictions` for the `visible` rows."""
        rows, pairs = self._whitened(visible), zip(predictions, self._coefficients, strict=False)
        return [_tilted(prediction, *own, rows) for prediction, own in pairs]

    def of_label(self, visible: Visible, prediction: Prediction) -> Prediction:
        """Shift the label's `prediction` for the `visible` rows."""
        return _tilted(prediction, *self._coefficients[-1], self._whitened(visible))

    def linear_draw(self, visible: Visible, generator: Generator) -> Tensor:
        """Draw each visible value from the shifted Gaussian hidden units alone, by `generator`."""
        rows, views = self._whitened(visible), self._coefficients[: len(self._views)]
        centred = side_by_side(list(map(Cells.centred, self._views, *visible[:2])))
        mean, variance = self._gaussian.conditional(centred, visible.mask)
        errors = torch.cat([_errors(cells.evidence, own, rows)[0] for cells, own in views]).T
        noise = torch.empty_like(mean).normal_(generator=generator)
        centre, gain = (torch.cat([getattr(c, n) for c in self._views]) for n in ("centre", "gain"))
        return centre + (mean + variance.sqrt() * (errors + noise)) / gain

    def _whitened(self, visible: Visible) -> Tensor:
        """The projection of a constant, the Gaussian hidden units and the scaled categories."""
        centred = list(map(Cells.centred, self._views, visible.values, visible.masks))
        factors = self._gaussian.posterior(side_by_side(centred), visible.mask)[0]
        categories = [
            values[:, cells.n_numbers :] / cells.centre[cells.n_numbers :].sqrt()
            for cells, values in zip(self._views, centred, strict=True)
        ]
        rows = torch.cat([torch.ones_like(factors[:, :1]), factors, *categories], 1)
        return self._projection @ rows.float().T


def _errors(evidence: Tensor, coefficients: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Some units' errors in deviations, and their variances of under 1, as (units, rows)."""
    leverage = rows.square().sum(0)
    precision = evidence[:, None] + leverage
    return coefficients @ rows / precision.sqrt(), leverage / precision


def _tilted(prediction: Prediction, cells: Cells, coefficients: Tensor, rows: Tensor) -> Prediction:
    targets, numbers, categories = prediction
    units = torch.cat([targets, torch.arange(cells.n_numbers, cells.width).to(targets)])
    errors, variances = _errors(cells.evidence[units], coefficients[units], rows)
    # A category's factor has a mean of 1, or a rare one would become commoner.
    categories = categories + (errors - variances / 2)[len(targets) :]

    values, chances = cells.bin_means[targets, :, None], numbers.exp()
    values = values - (chances * values).sum(2, keepdim=True)
    deviation = (chances * values.square()).sum(2, keepdim=True).sqrt().clamp(min=1e-12)
    # Bounded, since a far bin is many deviations from a cell that is nearly certain.
    numbers = numbers + errors[: len(targets), None] * (values / deviation).clamp(-4, 4)
    return Prediction(targets, numbers.log_softmax(2), categories)
