import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from lightning_rbm.nn.gaussians import Gaussians


@pytest.fixture
def points(generator):
    points = torch.randn(400, 3, generator=generator, dtype=torch.float64)
    points[:100] = 0.5 * points[:100] + 5
    return points - points.mean(0)


@pytest.mark.parametrize("tied", [False, True])
def test_the_joint_is_that_of_gaussians_shrunk_to_the_pooled_covariance(points, tied):
    groups = (torch.arange(400) >= 100).long()
    joint = Gaussians.of_groups(points, points.new_zeros(3, 3), groups, 2, tied).log_joint(points)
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
    start = Gaussians.of_groups(points, noise, groups, 2, tied)
    end = start.refined(points, noise)
    assert end.log_likelihood(points) > start.log_likelihood(points) + 0.2
    assert end.log_joint(points).argmax(1).tolist() == [0] * 100 + [1] * 300
    assert len(end.whiteners) == (1 if tied else 2)


def test_with_rounding_noise_a_split_by_a_flag_gains_nothing():
    groups = torch.arange(1000) % 2
    flag = groups[:, None] - 0.5

    def gain(noise):
        split, whole = (
            Gaussians.of_groups(flag, torch.tensor([[noise]]), groups * (count - 1), count)
            for count in (2, 1)
        )
        return split.log_likelihood(flag) - whole.log_likelihood(flag)

    assert gain(1e-6) > 5
    assert gain(1 / 6) <= 0


def test_a_pass_over_chunks_is_a_step_of_em(generator):
    points, noise = torch.randn(300, 3, generator=generator), 0.1 * torch.eye(3)
    start = Gaussians.of_groups(points, noise, (points[:, 0] > 0.5).long(), 2)
    expected = Gaussians.estimate(points, noise, start.log_joint(points).softmax(1))
    found = start.after_pass(points.split(70), noise)
    torch.testing.assert_close(tuple(found), tuple(expected), atol=1e-4, rtol=1e-4)
