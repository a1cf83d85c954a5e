"""The candidates, and the rule that chooses among them, on plain tensors."""

import numpy as np
import pytest
import torch
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from lightning_rbm.clustering import candidates as kinds
from lightning_rbm.clustering.candidates import Candidate
from lightning_rbm.clustering.choice import best_by_count, best_count, weigh_candidates
from lightning_rbm.clustering.graph_cut import agglomerate, refine
from lightning_rbm.clustering.sample import Sample

GROUPS = np.repeat([0, 1, 2], [30, 50, 40])
BLOBS = np.eye(3)[GROUPS] + np.random.default_rng(0).normal(0, 0.05, (120, 3))


def sample_of(points):
    points = torch.tensor(points - points.mean(0)).float()
    noise, weights = 1e-4 * torch.eye(points.shape[1]), torch.ones(len(points))
    return Sample(points, noise, points, weights, -weights.long(), 500, 0)


def winner(sample, *labellings):
    found = [Candidate(str(i), torch.tensor(own).long(), None) for i, own in enumerate(labellings)]
    return int(max(weigh_candidates(sample, found, 2), key=lambda one: one.rank).candidate.kind)


@pytest.mark.parametrize("method", kinds.KINDS)
def test_every_method_finds_the_groups_and_their_number(method):
    best = best_count(best_by_count(sample_of(BLOBS), method, range(2, 7)))
    assert best.count == 3
    assert adjusted_rand_score(GROUPS, best.candidate.clusters) == 1


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("method", kinds.KINDS)
def test_very_few_rows(method, count):
    sample = sample_of(np.array([[0.0], [0.1], [0.9], [1.0]]))
    (found,) = best_by_count(sample, method, range(count, count + 1))
    assert len(found.candidate.clusters.unique()) == count


def test_gaps_beat_a_higher_gain():
    points, moons = make_moons(600, noise=0.04, random_state=0)
    sample, sides = sample_of(points), points[:, 1] - points[:, 0] / 4 > 0.125
    assert sample.gain(torch.tensor(sides).long(), 2) > sample.gain(torch.tensor(moons), 2)
    assert winner(sample, sides, sides, moons) == 2


def test_a_gap_around_a_few_near_copies_does_not():
    rng, side = np.random.default_rng(0), np.arange(2000) % 2
    points, copies = rng.normal(size=(2000, 6)) + 1.9 * side[:, None], np.arange(2000) < 15
    points[copies] = rng.normal([5, -3, 1, 1, 1, 1], 0.3, (15, 6))
    sample = sample_of(points)
    assert sample.leak(torch.tensor(copies).long()) < 0.01
    assert sample.leak(torch.tensor(side)) > 0.01
    assert winner(sample, copies, side) == 1


def test_agreement_decides_between_equal_gains():
    points = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    points = np.vstack([points, points[:, ::-1]])
    first, second = (points > 0).T
    assert winner(sample_of(points), first, second, second) == 1
    assert winner(sample_of(points), second, first, first) == 1


def test_the_leak_is_that_of_the_worst_cluster():
    sample, clusters = sample_of(BLOBS), torch.tensor(GROUPS)
    assert sample.leak(clusters) == 0
    clusters[0] = 3
    assert sample.leak(clusters) == 1


def test_agglomerating_and_refining_find_the_best_cut():
    groups = np.repeat([0, 1, 2], [5, 3, 2])
    affinity = np.where(groups[:, None] == groups, 1.0, 0.01)
    assert adjusted_rand_score(groups, agglomerate(affinity)[3]) == 1
    assert refine(affinity, np.array([0, 0, 1, 2, 0, 1, 1, 0, 2, 2])).tolist() == groups.tolist()
