"""An encoder's generative side, on tensors of cells."""

import torch
from torch import Generator, Tensor

from lightning_rbm.core.likelihood import log_normaliser
from lightning_rbm.core.rbm import RBM
from lightning_rbm.core.units import Bernoulli
from lightning_rbm.encoder.activity import Activity
from lightning_rbm.encoder.network import Network
from lightning_rbm.errors import InputError

# More rounds drift towards whatever the decoder copies best.
_FILLING_ROUNDS = 2
_GIBBS_STEPS = 500
_RUNAWAY = 1e8


class Generative:
    def __init__(self, network: Network) -> None:
        self._network = network
        # For each view: a signature of the first layer's parameters, and its log Z.
        self._log_normalisers: dict[str, tuple[list[float], float]] = {}

    def reconstruct(self, cells: Tensor) -> Tensor:
        network = self._network
        return self._unscale(self._decode(network.activity(*network.scale(cells))), cells)

    def impute(self, cells: Tensor) -> Tensor:
        """Gaps start from the typical rows that fit, and then take the reconstruction."""
        network = self._network
        visible, present = network.scale(cells.to(network.device))
        values, gaps = torch.cat(list(visible.values()), 1), self._gaps(cells)
        if network.decoder is not None:
            values = network.decoder.mixture.expected(values, gaps).where(gaps, values)
        for _ in range(_FILLING_ROUNDS):
            activity = network.activity(self._by_view(values), present)
            values = self._decode(activity).where(gaps, values)
        return cells.where(~cells.isnan(), self._unscale(values, cells))

    def sample(self, n: int, generator: Generator) -> Tensor:
        network = self._network
        layers = [stack.layers[0] for stack in network.views.values()]
        values = None
        if network.decoder is None or self._is_one_rbm:
            values = torch.cat([_chains_end(layer, n, generator) for layer in layers], 1)
        if values is None or not (values.abs() < _RUNAWAY).all():
            values = self._around_typical_rows(layers, n, generator)
        unknown = torch.full((n, len(network.schema.columns)), torch.nan, dtype=torch.float64)
        return self._unscale(values, unknown)

    def score(self, cells: Tensor) -> Tensor:
        network = self._network
        if network.decoder is None or self._is_one_rbm:
            return self.log_likelihood(cells)
        visible, _ = network.scale(cells.to(network.device), clip=False)
        return network.decoder.mixture.log_density(
            torch.cat(list(visible.values()), 1), self._gaps(cells)
        )

    def log_likelihood(self, cells: Tensor) -> Tensor:
        network = self._network
        visible, present = network.scale(cells.to(network.device), clip=False)
        by_view = [
            -stack.layers[0].free_energy(visible[name].to(stack.layers[0].weight))
            - self._log_normaliser(name)
            for name, stack in network.views.items()
        ]
        return torch.stack(by_view).where(present, 0).sum(0)

    @property
    def _is_one_rbm(self) -> bool:
        return len(self._network.views) == len(self._network.hidden_sizes) == 1

    def _around_typical_rows(self, layers: list[RBM], n: int, generator: Generator) -> Tensor:
        if (decoder := self._network.decoder) is None:
            raise InputError(
                "This RBM has no samples: its Gibbs chains grow without bound, as they can when "
                "neither side's units have one. Train it with bernoulli hidden units."
            )
        means, noise = decoder.mixture.sample(n, generator)
        parts = zip(layers, self._by_view(means).values(), strict=True)
        values = [layer.visible.draw_discrete(part, generator) for layer, part in parts]
        real_valued = torch.cat([layer.visible.real_valued() for layer in layers])
        return torch.cat(values, 1) + noise * real_valued.to(noise)

    def _log_normaliser(self, view: str) -> float:
        layer = self._network.views[view].layers[0]
        if not isinstance(layer.hidden, Bernoulli):
            return 0.0
        signature = [float(parameter.double().sum()) for parameter in layer.parameters()]
        if view not in self._log_normalisers or self._log_normalisers[view][0] != signature:
            self._log_normalisers[view] = signature, log_normaliser(layer)
        return self._log_normalisers[view][1]

    def _decode(self, activity: Activity) -> Tensor:
        if self._network.decoder is not None:
            return torch.cat(self._network.decoder(activity), 1)
        stacks = zip(self._network.views.values(), activity.levels, strict=True)
        return torch.cat([stack.layers[0].visible_mean(levels[1]) for stack, levels in stacks], 1)

    def _by_view(self, values: Tensor) -> dict[str, Tensor]:
        parts = values.split([widths[0] for widths in self._network.widths], 1)
        return dict(zip(self._network.views, parts, strict=True))

    def _gaps(self, cells: Tensor) -> Tensor:
        parts = zip(self._network.scalers.values(), self._network.by_view(cells), strict=True)
        return torch.cat([scaler.gaps(part) for scaler, part in parts], 1).to(self._network.device)

    def _unscale(self, values: Tensor, cells: Tensor) -> Tensor:
        scalers, known = self._network.scalers.values(), self._network.by_view(cells)
        parts = zip(scalers, self._by_view(values.cpu()).values(), known, strict=True)
        return torch.cat([scaler.invert(part, given) for scaler, part, given in parts], 1)


def _chains_end(layer: RBM, n: int, generator: Generator) -> Tensor:
    start = layer.hidden.mean(layer.hidden_bias.new_zeros(n, layer.hidden.size))
    visible = layer.gibbs(start, _GIBBS_STEPS, generator)
    # Real values end at their means: a variance of 1 is as wide as the data itself.
    return layer.gibbs(layer(visible), 1, generator, "discrete")
