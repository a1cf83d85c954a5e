import numpy as np
import pytest
import torch

from lightning_rbm.data import neighbours, partitions
from lightning_rbm.data.geometry import balanced
from lightning_rbm.data.graph import Graph, neighbour_graph
from lightning_rbm.data.neighbours import Space, exact_neighbours, nearest
from lightning_rbm.data.samplers import NeighbourBlocks, Neighbourhoods, ShuffledRows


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


def test_partitions_have_no_giants_and_no_singles():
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


def whole(points):
    return Space([points], torch.ones(1, len(points), dtype=torch.bool))


@pytest.mark.parametrize("n_rows", [120, 503])
def test_exact_search_agrees_with_sorting_all_distances(generator, n_rows):
    points = torch.randn(n_rows, 5, generator=generator)
    assert torch.equal(
        nearest(whole(points), 10, 0), torch.cdist(points, points).argsort()[:, 1:11]
    )


def test_lsh_recalls_the_true_neighbours(generator, monkeypatch):
    centres = 3 * torch.randn(12, 16, generator=generator)
    space = whole(centres[torch.arange(6001) % 12] + torch.randn(6001, 16, generator=generator))
    truth = exact_neighbours(space, 10)
    monkeypatch.setattr(neighbours, "EXACT_ROWS", 1000)

    def only_of_a_few(space, k, rows):
        assert len(rows) < len(space) / 10
        return exact_neighbours(space, k, rows)

    monkeypatch.setattr(neighbours, "exact_neighbours", only_of_a_few)
    found = nearest(space, 10, 0)
    assert (found[:, :, None] == truth[:, None]).any(2).float().mean() > 0.95
    assert (found != torch.arange(6001)[:, None]).all()
    assert torch.equal(found, nearest(space, 10, 0))


def test_distance_is_over_the_views_that_both_rows_have():
    views = [torch.tensor([[0.0], [2], [99]]), torch.tensor([[0.0], [4], [1]])]
    space = Space(views, torch.tensor([[True, True, False], [True, True, True]]))
    assert space.distances(torch.tensor([0])).tolist() == [[0, 10, 1]]


def test_a_view_gains_nothing_by_its_width(generator):
    narrow, other = torch.randn(2, 30, 2, generator=generator)
    present, rows = torch.ones(2, 30, dtype=torch.bool), torch.arange(30)
    torch.testing.assert_close(
        Space(balanced([7 * narrow.repeat(1, 50), other], present), present).distances(rows),
        Space(balanced([narrow, other], present), present).distances(rows),
        atol=1e-4,
        rtol=0,
    )


def test_copies_of_a_row_do_not_fill_its_list():
    points = torch.arange(6.0).repeat(20)[:, None]
    graph = neighbour_graph([points], torch.ones(1, 120, dtype=torch.bool), 2, rounds=0, seed=0)
    assert graph.copies.tolist() == [20] * 6
    assert points[graph.example[graph.neighbours[graph.identity[0]]], 0].tolist() == [1, 2]


def test_the_learnt_distance_sees_past_noise(generator):
    kind = torch.arange(400) % 2
    points = torch.randn(400, 60, generator=generator)
    points[:, :10] += 1.2 * kind[:, None]
    graph = neighbour_graph([points], torch.ones(1, 400, dtype=torch.bool), 10, rounds=2, seed=0)
    kind = kind[graph.example]
    plain, learnt = (kind[graph.neighbours] == kind[:, None]).float().split(10, 1)
    assert learnt.mean() > plain.mean() + 0.03


def test_a_block_is_a_row_and_some_of_its_neighbours():
    rows = torch.arange(100, 140)
    sampler = NeighbourBlocks(
        rows, 32, 0, Neighbourhoods(5, size=4, steps_per_epoch=5, metric_rounds=0)
    )
    each = torch.arange(40)
    sampler.graph = Graph(each, each, torch.ones(40), (each[:, None] + torch.arange(1, 6)) % 40)
    blocks = torch.cat([draw.rows for draw in sampler]).view(-1, 4)
    assert sorted(blocks[:, 0].tolist()) == rows.tolist()
    steps = ((blocks[:, 1:] - blocks[:, :1]) % 40).sort().values
    assert set(steps.flatten().tolist()) == {1, 2, 3, 4, 5}
    assert (steps.diff() > 0).all()


def test_an_epoch_is_one_pass_in_an_order_of_its_own():
    sampler = ShuffledRows(torch.arange(25), 10, 0)

    def epoch(number):
        draws = iter(sampler)  # As Lightning does, before it sets the epoch.
        sampler.set_epoch(number)
        return torch.cat([draw.rows for draw in draws]).tolist()

    assert sorted(epoch(1)) == list(range(25))
    assert epoch(1) == epoch(1) != epoch(2)
