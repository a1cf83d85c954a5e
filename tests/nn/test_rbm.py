"""The layer and its sampler, on models small enough to enumerate."""

import math
from itertools import product

import pytest
import torch

from lightning_rbm.nn.contrastive import ContrastiveDivergence
from lightning_rbm.nn.rbm import RBM
from lightning_rbm.nn.smooth import Softplus
from lightning_rbm.nn.units import Bernoulli, Categorical, Gaussian, Mixed, Poisson

# Two binary units and one three-way category: every state of the small model's visible layer.
STATES = torch.tensor(
    [[*bits, *category] for bits in product((0, 1), repeat=2) for category in torch.eye(3)],
    dtype=torch.float64,
)
HIDDEN_STATES = torch.tensor(list(product((0, 1), repeat=3)), dtype=torch.float64)


def random_layer(visible, generator, hidden_type=Bernoulli):
    layer = RBM(visible, hidden_type(3)).double()
    for parameter in layer.parameters():
        parameter.data.normal_(generator=generator)
    return layer


@pytest.fixture
def small(generator):
    return random_layer(Mixed([Bernoulli(2), Categorical([3])]), generator)


def everyone(rows):
    return torch.ones(len(rows), dtype=torch.bool)


def log_probabilities(layer):
    return torch.log_softmax(-layer.free_energy(STATES), 0).detach()


def gradients(loss, module):
    return torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)


def free_energy_gap(phases, rows):
    layer = phases.layer
    return layer.free_energy(rows.detach()).mean() - layer.free_energy(phases.negative).mean()


def test_free_energy_sums_the_energy_over_hidden_states(generator):
    layer = random_layer(Mixed([Gaussian(2), Bernoulli(3)]), generator)
    for v in torch.rand(4, 5, generator=generator, dtype=torch.float64):
        energies = [
            v[:2].square().sum() / 2
            + math.log(2 * math.pi)
            - v @ layer.visible_bias
            - h @ layer.hidden_bias
            - v @ layer.weight @ h
            for h in HIDDEN_STATES
        ]
        expected = -torch.stack(energies).neg().exp().sum().log()
        torch.testing.assert_close(layer.free_energy(v[None])[0], expected)


@pytest.mark.parametrize("steps", [1, 5])
def test_gibbs_sampling_keeps_the_exact_distribution(small, generator, steps):
    chains = 60_000
    exact = log_probabilities(small).exp()
    start = STATES[torch.multinomial(exact, chains, replacement=True, generator=generator)]
    end = small.gibbs(small(start), steps, generator)
    found = (end[:, None] == STATES).all(2).double().mean(0)
    assert (end != start).any(1).double().mean() > 0.3
    assert ((found - exact).abs() < 4.5 * (exact * (1 - exact) / chains).sqrt()).all()


@pytest.mark.parametrize("options", [{}, {"steps": 3}, {"persistent": True}], ids=str)
def test_training_raises_the_exact_likelihood_close_to_its_bound(small, generator, options):
    target = torch.tensor([8.0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 8], dtype=torch.float64)
    rows = STATES.repeat_interleave(target.long() * 4, 0)
    target /= target.sum()
    before = target @ log_probabilities(small)
    divergence = ContrastiveDivergence(**options)
    optimiser = torch.optim.Adam(small.parameters(), lr=0.02)
    # Persistent chains keep up with the model only once the steps are small.
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 800)
    for _ in range(800):
        optimiser.zero_grad()
        divergence(small, rows, everyone(rows), generator).loss.backward()
        optimiser.step()
        schedule.step()
    best = target @ target.log()
    assert before < best - 0.5
    assert target @ log_probabilities(small) > best - 0.1


@pytest.mark.parametrize("hidden_type", [Bernoulli, Gaussian])
@pytest.mark.parametrize("persistent", [False, True])
def test_the_gradient_is_that_of_the_free_energy_gap(generator, hidden_type, persistent):
    visible = Mixed([Gaussian(2), Bernoulli(2), Categorical([3])])
    layer = random_layer(visible, generator, hidden_type)
    rows = torch.rand(9, 7, generator=generator, dtype=torch.float64)
    phases = ContrastiveDivergence(2, persistent)(layer, rows, everyone(rows), generator)
    torch.testing.assert_close(
        gradients(phases.loss, layer), gradients(free_energy_gap(phases, rows), layer)
    )
    torch.testing.assert_close(phases.loss.detach(), (phases.reconstruction - rows).square().mean())


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("visible_type", [Gaussian, Bernoulli])
def test_every_parameter_has_its_gradient_in_any_precision(
    generator, visible_type, dtype, persistent
):
    layer = random_layer(visible_type(4), generator).float()
    rows = torch.randn(50, 4, generator=generator)
    with torch.autocast("cpu", dtype, enabled=dtype is not None):
        phases = ContrastiveDivergence(1, persistent)(layer, rows, everyone(rows), generator)
    direction = torch.randn(50, 3, generator=generator) / 50
    tolerance = 0.03 if dtype else 1e-5
    torch.testing.assert_close(
        gradients(phases.loss + (phases.hidden * direction).sum(), layer),
        gradients(free_energy_gap(phases, rows) + (layer(rows) * direction).sum(), layer),
        atol=tolerance,
        rtol=tolerance,
    )


def test_the_means_are_sigmoids_of_the_products(generator):
    layer = random_layer(Bernoulli(4), generator).float()
    rows = torch.randn(50, 4, generator=generator) * torch.logspace(-1, 3, 50)[:, None]
    with torch.no_grad():
        hidden = layer(rows)
        visible = layer.visible_mean(hidden)
    expected = (rows @ layer.weight + layer.hidden_bias).sigmoid()
    torch.testing.assert_close(hidden, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(visible, (hidden @ layer.weight.T + layer.visible_bias).sigmoid())
    assert hidden.min() > 1e-20  # Far from the subnormal numbers, which are slow.


def test_absent_rows_add_nothing_to_the_gradient(small, generator):
    present = torch.arange(len(STATES)) % 3 > 0
    phases = ContrastiveDivergence()(small, STATES, present, generator)
    gaps = small.free_energy(STATES) - small.free_energy(phases.negative)
    torch.testing.assert_close(
        gradients(phases.loss, small), gradients(gaps[present].mean(), small)
    )


@pytest.mark.parametrize("steps", [1, 3])
def test_an_unobserved_value_is_not_learnt(generator, steps):
    layer = random_layer(Gaussian(4), generator)
    rows = torch.randn(9, 4, generator=generator, dtype=torch.float64)
    observed = torch.tensor([True, False, True, True]).expand(9, -1)
    phases = ContrastiveDivergence(steps)(layer, rows, everyone(rows), generator, observed)
    of_bias = torch.autograd.grad(phases.loss, layer.visible_bias)[0]
    assert (of_bias.abs() > 1e-12).tolist() == observed[0].tolist()


@pytest.mark.parametrize("hidden_type", [Bernoulli, Gaussian, Poisson, Softplus])
@pytest.mark.parametrize("persistent", [False, True])
def test_penalties_pass_down_a_stack_and_the_likelihood_does_not(
    generator, hidden_type, persistent
):
    lower = random_layer(Gaussian(4), generator, hidden_type)
    upper = random_layer(lower.hidden, generator, hidden_type)
    upper.weight.data /= 10
    rows = torch.rand(9, 4, generator=generator, dtype=torch.float64)
    divergence = ContrastiveDivergence(persistent=persistent)
    first = divergence(lower, rows, everyone(rows), generator, key="lower")
    second = divergence(upper, first.hidden, everyone(rows), generator, key="upper")

    direction = torch.randn(9, 3, generator=generator, dtype=torch.float64)
    loss = 0.3 * first.loss + 0.7 * second.loss + (second.hidden * direction).sum()
    expected = 0.3 * free_energy_gap(first, rows) + 0.7 * free_energy_gap(second, lower(rows))
    expected += (upper(lower(rows)) * direction).sum()
    both = torch.nn.ModuleList([upper, lower])
    torch.testing.assert_close(gradients(loss, both), gradients(expected, both))


def test_persistent_chains_carry_on_whatever_the_batch(small):
    def second_negative(second_batch, start=None):
        generator = torch.Generator().manual_seed(0)
        divergence = ContrastiveDivergence(persistent=True)
        divergence(small, STATES, everyone(STATES), generator)
        if start is not None:
            divergence.chains[""][:] = start
        return divergence(small, second_batch, everyone(STATES), generator).negative

    assert torch.equal(second_negative(STATES), second_negative(STATES.flip(0)))
    assert not torch.equal(second_negative(STATES), second_negative(STATES, start=STATES[0]))


def test_a_new_layer_reproduces_the_mean_row(generator):
    rows = (torch.rand(500, 40, generator=generator) < 0.05).float()
    layer = RBM(Bernoulli(40), Bernoulli(8))
    layer.initialise(rows.split(200), generator)
    mean = rows.mean(0, keepdim=True)
    torch.testing.assert_close(layer.visible_mean(layer(mean)), mean)
