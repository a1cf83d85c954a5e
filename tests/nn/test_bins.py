import pytest
import torch

from lightning_rbm.nn.bins import BinValues, assign_bins, bin_sums, ordered

N_ROWS = 1000


@pytest.fixture
def numbers(generator):
    """A term of 36 or 60, whole numbers with gaps, a spike with a long tail, and a large offset."""
    normal = torch.randn(4, N_ROWS, generator=generator, dtype=torch.float64)
    columns = [
        36 + 24 * (normal[0] > 0),
        (300 * normal[1]).round().where(normal[0] < 1, torch.nan),
        (2 * normal[2]).exp().round(decimals=2) * (normal[1] > 0.5),
        4e9 + normal[3],
    ]
    return torch.stack(columns, 1)


@pytest.fixture
def counts(numbers):
    return bin_sums(assign_bins(ordered(numbers)), torch.ones_like(numbers.T))


@pytest.fixture
def values(numbers, counts):
    return BinValues.fit(numbers, counts, numbers)


def test_bins_are_in_order_and_never_part_equal_values(numbers, counts):
    assert counts.sum(1).tolist() == (~numbers.isnan()).sum(0).tolist()
    assert (counts[0] > 0).sum() == 2
    assert counts[2, 0] == (numbers[:, 2] == 0).sum()
    for column, bins in zip(own := ordered(numbers), assign_bins(own), strict=True):
        steps, gaps = bins[bins >= 0].diff(), column[bins >= 0].diff()
        assert set(steps.tolist()) == {0, 1}
        assert not steps[gaps == 0].any()


def test_the_bins_shares_give_the_columns_moments(numbers, counts, values):
    mean, deviation = values.moments((counts / counts.sum(1, keepdim=True)).float()[:, :, None])
    for column, *found in zip(ordered(numbers), mean[:, 0], deviation[:, 0], strict=True):
        column = column[~column.isnan()]
        assert abs(found[0] - column.mean()) < 0.02 * column.std()
        assert abs(found[1] / column.std() - 1) < 0.1


def test_drawn_and_nearest_values_are_such_as_the_column_holds(numbers, counts, values, generator):
    drawn = values.draw(
        torch.arange(4), counts.multinomial(500, True, generator=generator), generator
    )
    between = (numbers[1:] * 0.3 + numbers[:-1] * 0.7).nan_to_num().T
    for terms, whole, cents, _ in (drawn, values.nearest_valid(between)):
        assert set(terms.tolist()) == {36, 60}
        assert torch.equal(whole, whole.round())
        assert torch.equal(cents, cents.round(decimals=2))
    assert values.is_whole == [True, True, False, False]
    assert (values.nearest_valid(between)[3] - between[3]).abs().median() < 1e-5
    assert torch.isin(drawn[3], numbers[:, 3]).float().mean() < 0.05
