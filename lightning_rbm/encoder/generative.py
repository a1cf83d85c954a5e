"""Reconstruction, and how a model without a density fills, samples and scores, on tensors."""

from weakref import WeakKeyDictionary

import torch
from torch import Generator, Tensor

from lightning_rbm.encoder.network import Network
from lightning_rbm.errors import InputError
from lightning_rbm.nn.activations import Activations
from lightning_rbm.nn.likelihood import log_normaliser
from lightning_rbm.nn.rbm import RBM
from lightning_rbm.nn.units import Bernoulli

# More rounds drift towards whatever the decoder copies best.
_IMPUTATION_ROUNDS = 2
_GIBBS_STEPS = 500
_DIVERGED = 1e8
# For a layer: a checksum of its parameters, and its log Z, which takes seconds to estimate.
_LOG_NORMALISERS: WeakKeyDictionary[RBM, tuple[list[float], float]] = WeakKeyDictionary()


class Generative:
    """Implements the `Encoder` methods of the same names. `inputs` are unscaled features.

    Args:
        network: The encoder.
    """

    def __init__(self, network: Network) -> None:
        self._network = network

    def reconstruct(self, inputs: Tensor) -> Tensor:
        """Return `inputs` after encoding and decoding."""
        network = self._network
        return self._unscale(self._decode(network.read(inputs)[0]), inputs)

    def impute(self, inputs: Tensor) -> Tensor:
        """Fill the NaNs of `inputs` from the mixture, and then from their reconstruction."""
        network = self._network
        visible, present = network.scale(inputs.to(network.device))
        values, missing = torch.cat(list(visible.values()), 1), ~network.observed(inputs)
        if network.decoder is not None:
            values = network.decoder.mixture.expected(values, missing).where(missing, values)
        for _ in range(_IMPUTATION_ROUNDS):
            activations = network.activations(self._by_view(values), present)
            values = self._decode(activations).where(missing, values)
        return inputs.where(~inputs.isnan(), self._unscale(values, inputs))

    def sample(self, n: int, generator: Generator) -> Tensor:
        """Draw `n` rows of unscaled features with `generator`."""
        network = self._network
        layers = [stack.layers[0] for stack in network.views.values()]
        values = None
        if network.decoder is None or self._is_one_rbm:
            values = torch.cat([_gibbs_sample(layer, n, generator) for layer in layers], 1)
        if values is None or not (values.abs() < _DIVERGED).all():
            values = self._sample_mixture(layers, n, generator)
        unknown = torch.full((n, len(network.schema.features)), torch.nan, dtype=torch.float64)
        return self._unscale(values, unknown)

    def score(self, inputs: Tensor) -> Tensor:
        """Return the log-density of `inputs` under a single RBM, or else under the mixture."""
        network = self._network
        if network.decoder is None or self._is_one_rbm:
            return self.log_likelihood(inputs)
        values, observed = network.joined(inputs, clip=False)
        return network.decoder.mixture.log_density(values, ~observed)

    def log_likelihood(self, inputs: Tensor) -> Tensor:
        """Return the log-likelihood of `inputs` under the first layers, summed over views."""
        network = self._network
        visible, present = network.scale(inputs.to(network.device), clip=False)
        by_view = [
            -stack.layers[0].free_energy(visible[name].to(stack.layers[0].weight))
            - self._log_normaliser(name)
            for name, stack in network.views.items()
        ]
        return torch.stack(by_view).where(present, 0).sum(0)

    @property
    def _is_one_rbm(self) -> bool:
        return len(self._network.views) == len(self._network.hidden_sizes) == 1

    def _sample_mixture(self, layers: list[RBM], n: int, generator: Generator) -> Tensor:
        if (decoder := self._network.decoder) is None:
            raise InputError(
                "This RBM cannot be sampled: its Gibbs chains grow without bound, which can happen "
                "when both layers' units are unbounded. Train it with `hidden_units='bernoulli'`."
            )
        means, noise = decoder.mixture.sample(n, generator)
        views = zip(layers, self._by_view(means).values(), strict=True)
        values = [layer.visible.draw_discrete(mean, generator) for layer, mean in views]
        real_valued = torch.cat([layer.visible.real_valued() for layer in layers])
        return torch.cat(values, 1) + noise * real_valued.to(noise)

    def _log_normaliser(self, view: str) -> float:
        layer = self._network.views[view].layers[0]
        if not isinstance(layer.hidden, Bernoulli):
            return 0.0
        checksum = [float(parameter.double().sum()) for parameter in layer.parameters()]
        if layer not in _LOG_NORMALISERS or _LOG_NORMALISERS[layer][0] != checksum:
            _LOG_NORMALISERS[layer] = checksum, log_normaliser(layer)
        return _LOG_NORMALISERS[layer][1]

    def _decode(self, activations: Activations) -> Tensor:
        if self._network.decoder is not None:
            return torch.cat(self._network.decoder(activations), 1)
        views = zip(self._network.views.values(), activations.layers, strict=True)
        return torch.cat([stack.layers[0].visible_mean(layers[1]) for stack, layers in views], 1)

    def _by_view(self, values: Tensor) -> dict[str, Tensor]:
        parts = values.split([widths[0] for widths in self._network.widths], 1)
        return dict(zip(self._network.scalers, parts, strict=True))

    def _unscale(self, values: Tensor, inputs: Tensor) -> Tensor:
        scalers, known = self._network.scalers.values(), self._network.split_views(inputs)
        views = zip(scalers, self._by_view(values.cpu()).values(), known, strict=True)
        return torch.cat([scaler.invert(part, given) for scaler, part, given in views], 1)


def _gibbs_sample(layer: RBM, n: int, generator: Generator) -> Tensor:
    start = layer.hidden.mean(layer.hidden_bias.new_zeros(n, layer.hidden.size))
    visible = layer.gibbs(start, _GIBBS_STEPS, generator)
    # Real-valued units end at their means: noise of variance 1 is as wide as the data itself.
    return layer.gibbs(layer(visible), 1, generator, "discrete")
