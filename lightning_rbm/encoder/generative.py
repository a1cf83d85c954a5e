"""An encoder's generative side, on scaled values: filling gaps, sampling and scoring."""

from collections.abc import Callable

from torch import Generator, Tensor

from lightning_rbm.core.likelihood import log_normaliser
from lightning_rbm.core.rbm import RBM
from lightning_rbm.core.units import Bernoulli

_FILLING_ROUNDS = 15
_GIBBS_STEPS = 200


def fill_gaps(
    visible: list[Tensor], gaps: list[Tensor], decode: Callable[[list[Tensor]], list[Tensor]]
) -> list[Tensor]:
    """Put the reconstruction in the gaps, again and again, until it agrees with the known cells."""
    for _ in range(_FILLING_ROUNDS):
        visible = [
            new.where(gap, old)
            for new, old, gap in zip(decode(visible), visible, gaps, strict=True)
        ]
    return visible


def sample_layer(layer: RBM, n: int, generator: Generator) -> Tensor:
    """The ends of `n` Gibbs chains. Real values are their means, without the unit noise."""
    hidden = layer.hidden.mean(layer.hidden_bias.new_zeros(n, layer.hidden.size))
    visible = layer.gibbs(hidden, _GIBBS_STEPS, generator)
    return layer.gibbs(layer(visible), 1, generator, "discrete")


class LogLikelihood:
    """A layer's log p(v), with its costly constant kept for as long as the weights stay."""

    def __init__(self, layer: RBM) -> None:
        self._layer = layer
        self._known: tuple[list[float], float] | None = None

    def __call__(self, visible: Tensor) -> Tensor:
        return -self._layer.free_energy(visible) - self._log_normaliser()

    def _log_normaliser(self) -> float:
        if not isinstance(self._layer.hidden, Bernoulli):
            return 0.0
        signature = [float(parameter.double().sum()) for parameter in self._layer.parameters()]
        if self._known is None or self._known[0] != signature:
            self._known = signature, log_normaliser(self._layer)
        return self._known[1]
