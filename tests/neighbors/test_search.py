import pytest
import torch

from lightning_rbm.neighbors import search
from lightning_rbm.neighbors.graph import neighbour_graph
from lightning_rbm.neighbors.search import Space, exact_neighbours, nearest


def whole(points):
    return Space([points], torch.ones(1, len(points), dtype=torch.bool))


@pytest.mark.parametrize("n_rows", [120, 503])
def test_exact_search_agrees_with_sorting_all_distances(generator, n_rows):
    points = torch.randn(n_rows, 5, generator=generator)
    assert torch.equal(
        nearest(whole(points), 10, 0), torch.cdist(points, points).argsort()[:, 1:11]
    )


def test_approximate_search_recalls_the_true_neighbours(generator, monkeypatch):
    centres = 3 * torch.randn(12, 16, generator=generator)
    space = whole(centres[torch.arange(6001) % 12] + torch.randn(6001, 16, generator=generator))
    truth = exact_neighbours(space, 10)
    monkeypatch.setattr(search, "EXACT_ROWS", 1000)

    def only_of_a_few(space, k, rows):
        assert len(rows) < len(space) / 10
        return exact_neighbours(space, k, rows)

    monkeypatch.setattr(search, "exact_neighbours", only_of_a_few)
    found = nearest(space, 10, 0)
    assert (found[:, :, None] == truth[:, None]).any(2).float().mean() > 0.95
    assert (found != torch.arange(6001)[:, None]).all()
    assert torch.equal(found, nearest(space, 10, 0))


def test_distance_is_over_the_views_that_both_rows_have():
    views = [torch.tensor([[0.0], [2], [99]]), torch.tensor([[0.0], [4], [1]])]
    space = Space(views, torch.tensor([[True, True, False], [True, True, True]]))
    assert space.distances(torch.tensor([0])).tolist() == [[0, 10, 1]]


def test_approximate_search_uses_the_distance_over_shared_views(generator, monkeypatch):
    points = torch.randn(3000, 3, generator=generator)
    present = torch.stack([torch.ones(3000, dtype=torch.bool), torch.arange(3000) % 3 > 0])
    space = Space([points, points + 0.1 * torch.randn(3000, 3, generator=generator)], present)
    monkeypatch.setattr(search, "EXACT_ROWS", 1000)
    found, truth = nearest(space, 10, 0), exact_neighbours(space, 10)
    assert (found[:, :, None] == truth[:, None]).any(2).float().mean() > 0.9
    assert (space.distances(space.indices).gather(1, found).diff() > -1e-4).all()


def test_a_row_in_a_small_bucket_still_gets_k_distinct_neighbours(generator, monkeypatch):
    points = torch.randn(3000, 2, generator=generator)
    monkeypatch.setattr(search, "EXACT_ROWS", 1000)
    monkeypatch.setattr(search, "_MAX_PROBES", 1)
    found = nearest(whole(points), 27, 0)
    with_self = torch.cat([found, torch.arange(3000)[:, None]], 1)
    assert (with_self.sort().values.diff() > 0).all()


def test_duplicates_of_a_row_are_not_its_neighbours():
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


@pytest.mark.parametrize("exact_rows", [1000, 10_000])
def test_some_rows_get_the_neighbours_that_they_have_among_all(generator, monkeypatch, exact_rows):
    space, rows = whole(torch.randn(3000, 3, generator=generator)), torch.arange(2999, 0, -7)
    monkeypatch.setattr(search, "EXACT_ROWS", exact_rows)
    assert (nearest(space, 10, 0, rows) == nearest(space, 10, 0)[rows]).float().mean() > 0.999
