import pytest
import torch

from lightning_rbm.nn.likelihood import annealed_log_normaliser, exact_log_normaliser
from lightning_rbm.nn.rbm import RBM
from lightning_rbm.nn.units import Bernoulli, Categorical, Gaussian, Mixed, Poisson


def random_layer(visible, n_hidden, generator, scale=0.6):
    layer = RBM(visible, Bernoulli(n_hidden)).double()
    for parameter in layer.parameters():
        parameter.data.normal_(std=scale, generator=generator)
    return layer


@pytest.mark.parametrize(
    ("visible", "values", "cell"),
    [
        (Bernoulli(2), torch.arange(2), 1),
        (Poisson(2), torch.arange(200), 1),
        (Gaussian(2), torch.arange(-15, 15, 0.1), 0.01),
    ],
    ids=["bernoulli", "poisson", "gaussian"],
)
def test_exact_probabilities_sum_to_one(visible, values, cell, generator):
    layer = random_layer(visible, 4, generator)
    everywhere = torch.cartesian_prod(values, values).double()
    density = (-layer.free_energy(everywhere).detach() - exact_log_normaliser(layer)).exp()
    assert float(density.sum() * cell) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    "visible", [Bernoulli(30), Mixed([Bernoulli(5), Gaussian(4), Categorical([3, 4])])]
)
def test_annealed_importance_sampling_finds_the_exact_value(visible, generator):
    layer = random_layer(visible, 12, generator)
    exact = exact_log_normaliser(layer)
    assert annealed_log_normaliser(layer, generator) == pytest.approx(exact, abs=0.15)
