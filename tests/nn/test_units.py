"""One contract for every unit type."""

import pytest
import torch

from lightning_rbm import SmoothUnits
from lightning_rbm.inference.units import UNIT_TYPES
from lightning_rbm.nn.units import Bernoulli, Categorical, Gaussian, Mixed


class Tanh(SmoothUnits):
    def activation(self, x):
        return x.tanh()


EVERY_TYPE = {
    **{name: unit_type(6) for name, unit_type in UNIT_TYPES.items()},
    "a user's": Tanh(6),
    "categorical": Categorical([2, 1, 3]),
    "mixed": Mixed([Gaussian(1), Bernoulli(2), Categorical([3])]),
}
DRAWS = 40_000


# Rectified units only approximate an exponential family.
exact = pytest.mark.parametrize("units", sorted({*EVERY_TYPE} - {"rectified"}), indirect=True)


@pytest.fixture(params=EVERY_TYPE)
def units(request):
    return EVERY_TYPE[request.param]


@pytest.fixture
def x(generator):
    return torch.randn(3, 6, generator=generator, dtype=torch.float64)


def test_shapes_and_types_follow_the_input(units, x, generator):
    mean = units.mean(x)
    for values in (mean, units.draw(mean, generator), units.draw_discrete(mean, generator)):
        assert (values.shape, values.dtype) == (x.shape, x.dtype)
    assert units.log_partition(x).shape == units.base_energy(mean).shape == (3,)


@exact
def test_mean_is_the_gradient_of_the_log_partition(units, x):
    gradient = torch.func.grad(lambda x: units.log_partition(x).sum())(x)
    torch.testing.assert_close(units.mean(x), gradient)


@exact
def test_samples_have_the_mean_and_covariance_of_the_log_partition(units, x, generator):
    mean = units.mean(x[:1])
    covariance = torch.autograd.functional.jacobian(lambda x: units.mean(x[None])[0], x[0])
    samples = units.draw(mean.expand(DRAWS, -1), generator)
    tolerance = 5 / DRAWS**0.5
    torch.testing.assert_close(samples.mean(0), mean[0], atol=tolerance, rtol=0)
    torch.testing.assert_close(samples.T.cov(), covariance, atol=2 * tolerance, rtol=0)


@exact
def test_input_for_inverts_the_mean(units, x):
    mean = units.mean(x)
    torch.testing.assert_close(units.mean(units.input_for(mean)), mean)


def test_extreme_inputs_stay_finite(units, x, generator):
    extreme = x.float() * 1e4
    mean = units.mean(extreme)
    results = (units.log_partition(extreme), units.draw(mean, generator), units.input_for(mean))
    assert all(result.isfinite().all() for result in results)


def test_samples_come_from_the_given_generator_alone(units, x):
    before = torch.get_rng_state()
    first, second = (units.draw(units.mean(x), torch.Generator().manual_seed(1)) for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), before)


def test_categorical_samples_are_one_hot_in_each_group(x, generator):
    units = EVERY_TYPE["categorical"]
    groups = units.draw(units.mean(x), generator).split([2, 1, 3], 1)
    assert all(group.sum(1).tolist() == [1, 1, 1] for group in groups)


def test_draw_discrete_leaves_gaussian_units_at_their_mean(x, generator):
    units = EVERY_TYPE["mixed"]
    drawn = units.draw_discrete(units.mean(x), generator)
    assert torch.equal(drawn[:, 0], x[:, 0])
    assert set(drawn[:, 1:].unique().tolist()) == {0, 1}


def test_a_saturated_unit_gives_no_subnormal_floats():
    x = torch.linspace(-200, 200, 4001)[None].requires_grad_()
    mean = Bernoulli(4001).mean(x)
    (1e-6 * mean).sum().backward()
    for values in (mean, x.grad):
        assert values[values != 0].min() >= torch.finfo().tiny


@pytest.mark.parametrize("name", ["softplus", "arcsinh", "a user's"])
def test_a_tabulated_activation_is_the_activation(name, x):
    units = EVERY_TYPE[name]
    for inputs in (x, 100 * x):
        torch.testing.assert_close(
            units.mean(inputs), units.activation(inputs), atol=1e-5, rtol=1e-5
        )


def test_a_model_cast_to_a_short_type_keeps_its_activation(x):
    torch.testing.assert_close(Tanh(6).bfloat16().mean(x), x.tanh(), atol=1e-5, rtol=0)
