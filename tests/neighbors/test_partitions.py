import numpy as np
import pytest

from lightning_rbm.neighbors import partitions


def two_kinds(binary):
    """Two kinds of row, each with its own half of the columns."""
    rng = np.random.default_rng(0)
    own = (np.arange(200)[:, None] % 2) == (np.arange(40) % 2)
    return own * ((rng.random(own.shape) < 0.8) if binary else rng.uniform(0.5, 1, own.shape)) * 1.0


@pytest.mark.parametrize("binary", [True, False])
def test_partitions_follow_the_rows_and_the_columns(binary):
    values = two_kinds(binary)
    for groups in (partitions.row_groups(values, 2, 0), partitions.column_groups(values, 2, 0)):
        agreement = (groups == np.arange(len(groups)) % 2).mean()
        assert max(agreement, 1 - agreement) > 0.85


def test_partitions_have_even_sizes():
    values = np.random.default_rng(0).normal(size=(400, 12))
    sizes = np.bincount(partitions.row_groups(values, 16, 0))
    assert (len(sizes), sizes.sum()) == (16, 400)
    assert sizes.min() >= 2
    assert sizes.max() <= 3 * 400 / 16


def test_equal_zero_and_negative_rows_all_get_a_group():
    values = np.random.default_rng(0).random((50, 6))
    values[1], values[2], values[3] = values[0], 0, -values[3]
    groups = partitions.row_groups(values, 8, 0)
    assert groups[0] == groups[1]
    assert set(groups) == set(range(8))
    assert not partitions.row_groups(np.ones((9, 3)), 4, 0).any()


def test_rows_hash_alike_together_and_singly():
    points = np.random.default_rng(0).random((50, 6))
    points[1], points[2] = points[0], 0
    singly = np.vstack([partitions.signatures(row[None], 0) for row in points])
    np.testing.assert_array_equal(partitions.signatures(points, 0), singly)
