"""The mixture's arithmetic, against torch's own multivariate normal."""

import pytest
import torch
from torch.distributions import MultivariateNormal

from lightning_rbm.nn.label import ClassUnit
from lightning_rbm.nn.mixture import MixtureRBM
from lightning_rbm.nn.unskew import Unskew

VISIBLE, HIDDEN, MEMBERS, COMPONENTS = 5, 3, 2, 3


@pytest.fixture
def mixture(generator):
    mixture = MixtureRBM(VISIBLE, HIDDEN, MEMBERS, COMPONENTS).double()
    mixture.least_variance.zero_()
    for parameter in mixture.parameters():
        parameter.data.normal_(std=0.3, generator=generator)
    return mixture


@pytest.fixture
def rows(generator):
    values = torch.randn(6, VISIBLE, dtype=torch.float64, generator=generator)
    observed = torch.rand(6, VISIBLE, generator=generator) < 0.6
    observed[:, 0], observed[0] = True, True
    return values, observed


def moments(mixture):
    """The means (members, components, visible) and the full covariances."""
    weight = mixture.weight.permute(2, 3, 0, 1)
    covariance = weight.mT @ weight + mixture.variance.permute(1, 2, 0).diag_embed()
    return mixture.mean.permute(1, 2, 0), covariance


def plain_log_likelihood(mixture, values, observed):
    (mean, covariance), by_row = moments(mixture), []
    for row, has in zip(values, observed, strict=True):
        normal = MultivariateNormal(mean[..., has], covariance[:, :, has][..., has])
        by_row.append((normal.log_prob(row[has]) + mixture.logits.log_softmax(1)).logsumexp(1))
    return torch.stack(by_row)


@pytest.mark.parametrize("complete", [False, True])
def test_the_likelihood_and_its_gradient_are_exact(mixture, rows, complete):
    values, observed = rows[0], rows[1] | complete
    ours = mixture.mix(mixture(values, observed).log_density)
    plain = plain_log_likelihood(mixture, values, observed)
    torch.testing.assert_close(ours, plain)
    gradients = [torch.autograd.grad(x.sum(), list(mixture.parameters())) for x in (ours, plain)]
    torch.testing.assert_close(*gradients)


def test_a_value_under_the_mask_changes_nothing(mixture, rows):
    values, observed = rows
    torch.testing.assert_close(
        mixture(values.where(observed, torch.nan), observed), mixture(values, observed)
    )


@torch.no_grad()
def test_conditionals_and_draws_are_the_gaussians(mixture, rows, generator):
    row, has = rows[0][0], torch.tensor([True, True, False, False, False])
    mean, covariance = moments(mixture)
    gain = covariance[:, :, 2:, :2] @ covariance[:, :, :2, :2].inverse()
    means = mean[..., 2:] + (gain @ (row[:2] - mean[..., :2])[..., None])[..., 0]
    left = covariance[:, :, 2:, 2:] - gain @ covariance[:, :, :2, 2:]
    variances = left.diagonal(dim1=2, dim2=3)

    posterior = mixture(row[None], has[None])
    for method, expected in ((mixture.visible_mean, means), (mixture.visible_variance, variances)):
        torch.testing.assert_close(method(posterior)[0, 2:].permute(1, 2, 0), expected)

    shares = mixture.responsibilities(posterior)[0, :, :, None] / MEMBERS
    draws = mixture.draw(mixture(row.expand(40_000, -1), has.expand(40_000, -1)), generator)[:, 2:]
    for power, expected in ((1, means), (2, variances + means.square())):
        torch.testing.assert_close(
            draws.pow(power).mean(0), (shares * expected).sum((0, 1)), atol=0.03, rtol=0.05
        )


def test_the_class_unit_passes_exact_gradients_to_the_weights(mixture, rows, generator):
    unit, labels = ClassUnit(3, HIDDEN, MEMBERS, COMPONENTS).double(), torch.arange(6) % 3
    unit.weight.data.normal_(generator=generator)
    torch.testing.assert_close(unit(mixture(*rows)).sum(2), torch.ones(6, MEMBERS).double())

    def log_likelihood(weight):
        posterior = torch.func.functional_call(mixture, {"shared_weight": weight}, rows)
        return unit.log_likelihood(posterior, labels)

    assert torch.autograd.gradcheck(log_likelihood, mixture.shared_weight)


@pytest.mark.parametrize("is_complete", [False, True])
def test_a_frozen_mixture_passes_exact_gradients_to_the_values(mixture, rows, is_complete):
    values, observed = rows[0].nan_to_num().requires_grad_(), rows[1] | is_complete
    mixture.requires_grad_(False)

    def outputs(values):
        posterior = mixture(values, observed)
        return posterior.log_density + posterior.mean

    assert torch.autograd.gradcheck(outputs, values)


def test_unskew_shortens_a_tail_and_leaves_other_columns_linear(generator):
    normal = torch.randn(2000, 3, dtype=torch.float64, generator=generator)
    rows = torch.stack([(2 * normal[:, 0]).exp(), normal[:, 1], (normal[:, 2] > 1.5).double()], 1)
    unskew = Unskew(3).double().fit(rows, torch.zeros(3, dtype=torch.float64))
    z = unskew(rows.requires_grad_())
    likeness = [torch.corrcoef(torch.stack(pair))[0, 1] for pair in zip(z.T, rows.T, strict=True)]
    assert likeness[0] < 0.8
    assert min(likeness[1:]) > 0.9999
    assert z[:, 0].abs().max() < 6
    torch.testing.assert_close(unskew.invert(z), rows)
    torch.testing.assert_close(unskew.log_slope(rows), torch.autograd.grad(z.sum(), rows)[0].log())
