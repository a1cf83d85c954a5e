import pytest
import torch

from lightning_rbm.core.coins import flip


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("n_rows", [1000, 100_000])
def test_each_coin_has_its_chance(generator, dtype, n_rows):
    chances = torch.tensor([0, 1e-3, 0.1, 0.5, 0.9, 0.996, 1]).to(dtype)
    total = 2_000_000
    sides = torch.cat([flip(chances.expand(n_rows, -1), generator) for _ in range(total // n_rows)])
    exact = chances.double()
    assert sides.dtype == dtype
    assert (
        (sides.double().mean(0) - exact).abs() <= 5 * (exact * (1 - exact) / total).sqrt()
    ).all()


def test_no_coin_follows_another_or_an_earlier_flip_of_its_own(generator):
    flips = torch.stack([flip(torch.full((5, 8), 0.3), generator).flatten() for _ in range(20_001)])
    together = torch.cat([flips[1:], flips[:-1]], 1).T.corrcoef()
    assert (together - torch.eye(80)).abs().max() < 5 / 20_000**0.5
