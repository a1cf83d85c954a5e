"""Plain stacks of RBMs, as the papers have them. They fill and sample by their Gibbs chains."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
from torch import Generator, Tensor, nn

from lightning_rbm.errors import require
from lightning_rbm.inference.base import Model, Width
from lightning_rbm.inference.units import UnitLookup, import_units, stored_units
from lightning_rbm.nn.activations import Activations, Visible
from lightning_rbm.nn.likelihood import log_normaliser
from lightning_rbm.nn.rbm import RBM, Stack
from lightning_rbm.nn.units import Bernoulli, Categorical, Independent, Mixed, Units
from lightning_rbm.schema.schema import Schema
from lightning_rbm.schema.view import View

# More rounds drift towards whatever the layer copies best.
_IMPUTATION_ROUNDS = 2
_GIBBS_STEPS = 500
_DIVERGED = 1e8
# For a layer: a checksum of its parameters, and its log Z, which takes seconds to estimate.
_LOG_NORMALISERS: WeakKeyDictionary[RBM, tuple[list[float], float]] = WeakKeyDictionary()


class PlainModel(Model):
    """Stacks that are trained by contrastive divergence. A missing value counts as its mean."""

    kind = "stacks"

    def __init__(
        self,
        schema: Schema,
        hidden_sizes: Sequence[Width],
        hidden_units: str,
        units: UnitLookup = import_units,
    ) -> None:
        super().__init__(schema, hidden_sizes, hidden_units, units)
        hidden = self.unit_types[hidden_units]
        self.stacks = nn.ModuleList(
            Stack.build(_visible_units(view, self.unit_types), hidden, widths[1:])
            for view, widths in zip(schema.views, self.widths, strict=True)
        )

    @classmethod
    def restore(
        cls, schema: Schema, stored: Mapping[str, Any], tensors: Mapping[str, Tensor]
    ) -> Self:
        units = stored_units(stored["custom_units"])
        return cls(schema, stored["hidden_sizes"], stored["hidden_units"], units)

    def forward(self, visible: Visible) -> Activations:
        layers = []
        for values, stack in zip(visible.values, self.stacks, strict=True):
            layers.append([values.to(stack.layers[0].weight)])
            for layer in stack.layers:
                layers[-1].append(layer(layers[-1][-1]))
        return Activations(layers, visible.present, visible.masks)

    def expected(self, visible: Visible) -> Sequence[Tensor]:
        """Decode each view from its first hidden layer or, if it is missing, the embedding."""
        activations, expected = self(visible), []
        for stack, layers, has in zip(self.stacks, *activations[:2], strict=True):
            hidden = activations.codes
            for layer in stack.layers[:0:-1]:
                hidden = layer.visible_mean(hidden)
            expected.append(stack.layers[0].visible_mean(layers[1].where(has[:, None], hidden)))
        return expected

    def reconstruct(self, inputs: Tensor) -> Tensor:
        expected = self.expected(self.visible(inputs))
        return self.scalers.unscale(torch.cat(list(expected), 1), inputs)

    def impute(self, inputs: Tensor) -> Tensor:
        values = self.mean_field(visible := self.visible(inputs), torch.cat(visible.values, 1))
        is_flag = torch.tensor([n.is_flag for view in self.schema.views for n in view.numbers])
        flags = self.scalers.number_positions[0][is_flag.bool()]
        values[:, flags] = values[:, flags].round()
        return inputs.where(~inputs.isnan(), self.scalers.unscale(values, inputs))

    def mean_field(self, visible: Visible, values: Tensor) -> Tensor:
        """Fill the missing values by repeated reconstruction, from a starting guess."""
        for _ in range(_IMPUTATION_ROUNDS):
            guess = visible._replace(values=list(self.scalers.split_units(values)))
            values = values.where(visible.mask, torch.cat(list(self.expected(guess)), 1))
        return values

    def sample(self, n: int, generator: Generator) -> Tensor:
        values = self.gibbs_samples(n, generator)
        require(
            values is not None,
            "This RBM cannot be sampled: its Gibbs chains grow without bound, which can happen "
            "when both layers' units are unbounded. Train it with `hidden_units='bernoulli'`.",
        )
        assert values is not None
        return self.scalers.unscale(values, self.scalers.nothing(n))

    def gibbs_samples(self, n: int, generator: Generator) -> Tensor | None:
        """Sample from each view's first RBM. Return None if the chains diverge."""
        parts = []
        for layer in (stack.layers[0] for stack in self.stacks):
            start = layer.hidden.mean(layer.hidden_bias.new_zeros(n, layer.hidden.size))
            visible = layer.gibbs(start, _GIBBS_STEPS, generator)
            # Real-valued units end at their means: noise of variance 1 is as wide as the data.
            parts.append(layer.gibbs(layer(visible), 1, generator, "discrete"))
        values = torch.cat(parts, 1)
        return values if (values.abs() < _DIVERGED).all() else None

    def log_likelihood(self, inputs: Tensor) -> Tensor:
        return self.first_layers_likelihood(self.visible(inputs))

    def first_layers_likelihood(self, visible: Visible) -> Tensor:
        """The log-likelihood of the `visible` rows under the first RBMs, summed over the views."""
        layers = (stack.layers[0] for stack in self.stacks)
        by_view = [
            -layer.free_energy(values.to(layer.weight)) - _log_normaliser(layer)
            for layer, values in zip(layers, visible.values, strict=True)
        ]
        return torch.stack(by_view).where(visible.present, 0).sum(0)


def _log_normaliser(layer: RBM) -> float:
    if not isinstance(layer.hidden, Bernoulli):
        return 0.0
    checksum = [float(parameter.double().sum()) for parameter in layer.parameters()]
    if layer not in _LOG_NORMALISERS or _LOG_NORMALISERS[layer][0] != checksum:
        _LOG_NORMALISERS[layer] = checksum, log_normaliser(layer)
    return _LOG_NORMALISERS[layer][1]


def _visible_units(view: View, types: Mapping[str, type[Independent]]) -> Units:
    runs = groupby(view.numbers, key=lambda number: number.unit)
    parts: list[Units] = [types[unit](len(list(numbers))) for unit, numbers in runs]
    if view.categories:
        parts.append(Categorical([len(column.categories) for column in view.categories]))
    return parts[0] if len(parts) == 1 else Mixed(parts)
