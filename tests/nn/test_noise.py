import pytest
import torch

from lightning_rbm.nn.noise import bernoulli


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("n_rows", [1000, 100_000])
def test_each_unit_is_on_with_its_probability(generator, dtype, n_rows):
    probabilities = torch.tensor([0, 1e-3, 0.1, 0.5, 0.9, 0.996, 1]).to(dtype)
    total = 2_000_000
    drawn = torch.cat(
        [bernoulli(probabilities.expand(n_rows, -1), generator) for _ in range(total // n_rows)]
    )
    exact = probabilities.double()
    assert drawn.dtype == dtype
    assert (
        (drawn.double().mean(0) - exact).abs() <= 5 * (exact * (1 - exact) / total).sqrt()
    ).all()


def test_no_unit_correlates_with_another_or_with_an_earlier_draw(generator):
    draws = torch.stack(
        [bernoulli(torch.full((5, 8), 0.3), generator).flatten() for _ in range(20_001)]
    )
    together = torch.cat([draws[1:], draws[:-1]], 1).T.corrcoef()
    assert (together - torch.eye(80)).abs().max() < 5 / 20_000**0.5
