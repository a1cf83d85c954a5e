"""The normalising constant of an RBM with Bernoulli hidden units.

Both ways sum the visible units out: log p(h) = h.b + log_partition(hW' + a) - log Z.
"""

import math

import torch
from torch import Generator, Tensor

from lightning_rbm.nn.rbm import RBM

EXACT_UNITS = 16

_CHAINS = 64
_TEMPERATURES = 1000


def log_normaliser(layer: RBM) -> float:
    """log Z: exact for a small hidden layer, and otherwise a repeatable estimate."""
    if layer.hidden.size <= EXACT_UNITS:
        return exact_log_normaliser(layer)
    return annealed_log_normaliser(layer, Generator(layer.weight.device).manual_seed(0))


@torch.no_grad()
def exact_log_normaliser(layer: RBM) -> float:
    """Sum over every state of the hidden units."""
    bits = torch.arange(layer.hidden.size, device=layer.weight.device)
    terms = []
    for numbers in torch.arange(2 ** len(bits), device=bits.device).split(1024):
        hidden = ((numbers[:, None] >> bits) & 1).to(layer.weight.dtype)
        from_visible = layer.visible.log_partition(layer.visible_input(hidden))
        terms.append(hidden @ layer.hidden_bias + from_visible)
    return float(torch.cat(terms).double().logsumexp(0))


@torch.no_grad()
def annealed_log_normaliser(layer: RBM, generator: Generator) -> float:
    """Annealed importance sampling, from a model whose hidden units are uniform."""
    uniform = layer.weight.new_full((_CHAINS, layer.hidden.size), 0.5)
    start = layer.visible_input(uniform)

    def log_weight(hidden: Tensor, visible_input: Tensor, beta: float) -> Tensor:
        from_visible = layer.visible.log_partition(start.lerp(visible_input, beta))
        return (beta * hidden @ layer.hidden_bias + from_visible).double()

    hidden = layer.hidden.draw(uniform, generator)
    total = layer.visible.log_partition(start).double() + layer.hidden.size * math.log(2)
    for step in range(_TEMPERATURES):
        before, beta = step / _TEMPERATURES, (step + 1) / _TEMPERATURES
        visible_input = layer.visible_input(hidden)
        total += log_weight(hidden, visible_input, beta) - log_weight(hidden, visible_input, before)
        visible = layer.visible.draw(layer.visible.mean(start.lerp(visible_input, beta)), generator)
        hidden = layer.hidden.draw(layer.hidden.mean(beta * layer.hidden_input(visible)), generator)
    return float(total.logsumexp(0)) - math.log(_CHAINS)
