import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from lightning_rbm.nn.gaussians import Gaussians


def of_groups(points, noise, groups, count, tied=False):
    return Gaussians.estimate(points, noise, torch.eye(count).to(points)[groups], tied)


@pytest.fixture
def points(generator):
    points = torch.randn(400, 3, generator=generator, dtype=torch.float64)
    points[:100] = 0.5 * points[:100] + 5
    return points - points.mean(0)


@pytest.mark.parametrize("tied", [False, True])
def test_the_joint_is_that_of_gaussians_shrunk_to_the_pooled_covariance(points, tied):
    groups = (torch.arange(400) >= 100).long()
    joint = of_groups(points, points.new_zeros(3, 3), groups, 2, tied).log_joint(points)
    parts = [points[:100].numpy(), points[100:].numpy()]
    scatters = [len(part) * np.cov(part.T, bias=True) for part in parts]
    pooled = sum(scatters) / 400
    for column, part, scatter in zip(joint.T, parts, scatters, strict=True):
        covariance = pooled if tied else (scatter + 6 * pooled) / (len(part) + 6)
        density = multivariate_normal(part.mean(0), covariance).logpdf(points)
        np.testing.assert_allclose(column, np.log(len(part) / 400) + density, atol=1e-6)


@pytest.mark.parametrize("tied", [False, True])
def test_em_mends_a_poor_start(points, tied):
    noise, groups = 1e-3 * torch.eye(3).double(), (torch.arange(400) >= 200).long()
    start = of_groups(points, noise, groups, 2, tied)
    end = start.refined(points, noise, points.new_ones(400), points.new_zeros(400, 2))
    assert end.log_density(points).mean() > start.log_density(points).mean() + 0.2
    assert end.log_joint(points).argmax(1).tolist() == [0] * 100 + [1] * 300
    assert len(end.whiteners) == (1 if tied else 2)


def test_with_rounding_noise_a_split_by_a_flag_gains_nothing():
    groups = torch.arange(1000) % 2
    flag = groups[:, None] - 0.5

    def gain(noise):
        split, whole = (
            of_groups(flag, torch.tensor([[noise]]), groups * (count - 1), count)
            for count in (2, 1)
        )
        return (split.log_density(flag) - whole.log_density(flag)).mean()

    assert gain(1e-6) > 5
    assert gain(1 / 6) <= 0


@pytest.mark.parametrize("tied", [False, True])
def test_a_weight_of_two_is_a_row_twice(points, tied):
    noise, groups = 1e-3 * torch.eye(3).double(), (torch.arange(400) >= 200).long()
    start, twice = of_groups(points, noise, groups, 2, tied), torch.arange(450) % 400
    weighted = start.refined(points, noise, twice.bincount().double(), torch.zeros(400, 2))
    repeated = start.refined(points[twice], noise, points.new_ones(450), torch.zeros(450, 2))
    torch.testing.assert_close(tuple(weighted), tuple(repeated))
