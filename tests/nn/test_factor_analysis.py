"""Factor analysis against the formulas of a Gaussian with a full covariance."""

import pytest
import torch
from torch.testing import assert_close

from lightning_rbm.nn.factor_analysis import FactorAnalysis, inverse


@pytest.fixture
def model(generator):
    mean, noise, *loadings = torch.randn(4, 5, generator=generator, dtype=torch.float64)
    return FactorAnalysis(mean=mean, loadings=torch.stack(loadings, 1), noise=noise.exp())


@pytest.fixture
def rows(generator):
    known = torch.rand(8, 5, generator=generator) < 0.6
    known[0], known[1] = True, False
    return torch.randn(8, 5, generator=generator, dtype=torch.float64) * known, known


def covariance_of(model):
    return model.loadings @ model.loadings.T + model.noise.diag()


def given(model, row, has):
    """The mean and the covariance of all units, given those that the row has."""
    covariance = covariance_of(model)
    gain = covariance[:, has] @ covariance[has][:, has].inverse()
    return model.mean + gain @ (row - model.mean)[has], covariance - gain @ covariance[has]


def test_conditionals(model, rows):
    for row, has, *found in zip(*rows, *model.conditional(*rows), strict=True):
        mean, covariance = given(model, row, has)
        assert_close([part[~has] for part in found], [mean[~has], covariance.diag()[~has]])


def test_distances(model, rows):
    for row, has, found in zip(*rows, model.distance(*rows), strict=True):
        error = (row - model.mean)[has]
        assert_close(found, error @ covariance_of(model)[has][:, has].inverse() @ error)


def test_a_unit_given_the_other_columns(model, rows):
    columns = torch.tensor([0, 1, 2, 2, 3])
    for row, has, means, variances in zip(*rows, *model.given_others(*rows, columns), strict=True):
        for unit in has.nonzero()[:, 0]:
            mean, covariance = given(model, row, has & (columns != columns[unit]))
            assert_close((means[unit], variances[unit]), (mean[unit], covariance[unit, unit]))


def test_draws(model, rows, generator):
    has = torch.arange(5) < 2
    row = rows[0][0] * has
    draws = model.draw(row.expand(40_000, -1), has[None], generator)[:, 2:]
    mean, covariance = given(model, row, has)
    assert_close(
        (draws.mean(0), draws.T.cov()), (mean[2:], covariance[2:, 2:]), atol=0.08, rtol=0.03
    )


@pytest.mark.parametrize("missing", [0, 0.3])
def test_a_fit_finds_the_covariance_also_with_missing_values(model, generator, missing):
    model = model.rescaled(covariance_of(model).diag().rsqrt())
    values = model.draw(torch.zeros(5000, 5).double(), torch.zeros(1, 5).bool(), generator)
    known = torch.rand(5000, 5, generator=generator) >= missing
    fitted = FactorAnalysis.fit(values * known, known, generator)
    assert_close(covariance_of(fitted), covariance_of(model), atol=0.08, rtol=0)


@pytest.mark.parametrize("is_exporting", [False, True])
def test_the_inverse(generator, monkeypatch, is_exporting):
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: is_exporting)
    roots = torch.randn(3, 4, 4, generator=generator, dtype=torch.float64)
    matrices = roots @ roots.mT + torch.eye(4)
    assert_close(inverse(matrices), (matrices.inverse(), matrices.logdet()))
