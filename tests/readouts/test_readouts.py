"""Each read-out's `fit`, on plain tensors."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

from lightning_rbm.models.papers.pcrbm import second_stage
from lightning_rbm.nn.activations import Activations
from lightning_rbm.readouts import Clusters
from lightning_rbm.readouts.graph_cut import agglomerate, normalised_cut, refine

CLASSES = ["a", "b", "c"]
# Sorted, so that a fit that lost track of its shuffle would fail.
LABELS = torch.arange(150) // 50


def blobs(noise=(0.1, 0.1), seed=0):
    """Three classes, with a view for each level of noise."""
    generator = torch.Generator().manual_seed(seed)
    visible = [torch.eye(3)[LABELS] + s * torch.randn(150, 3, generator=generator) for s in noise]
    present = torch.ones(len(noise), 150, dtype=torch.bool)
    return Activations([[v, (4 * v - 2).sigmoid()] for v in visible], present)


def accuracy(probabilities, labels=LABELS):
    return float((probabilities.argmax(1) == labels).float().mean())


def fit_clusters(codes, *args, **options):
    activations = Activations.from_codes(torch.from_numpy(codes))
    return Clusters.fit(activations, *args, **options).assign(activations.codes)


@pytest.mark.system
def test_only_fitting_needs_scikit_learn():
    code = "import sys, lightning_rbm.encoder.encoder; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "lightning_rbm.readouts.heads" in imported
    assert not {"sklearn", "lightning"} & set(imported)


@pytest.mark.parametrize("method", ["graph", "kmeans", "spectral"])
def test_clusters_are_counted_and_numbered_from_the_largest(method):
    rows = torch.cat([torch.arange(30), torch.arange(50, 100), torch.arange(110, 150)])
    clusters = Clusters.fit(blobs().take(rows), method=method)
    assert max(clusters.count_scores, key=clusters.count_scores.get) == 3
    assert accuracy(clusters(blobs(seed=1)), torch.tensor([2, 0, 1])[LABELS]) == 1


def test_the_input_decides_between_equally_good_cuts():
    group = np.arange(400) % 4
    codes = np.eye(4)[group] + np.random.default_rng(0).normal(0, 0.01, (400, 4))
    for side in (group // 2, group % 2, (group == 1) | (group == 2)):
        found = fit_clusters(codes, 2, inputs=5.0 * side[:, None] + codes)
        assert adjusted_rand_score(side, found) == 1


def test_connected_components_are_the_clusters_unless_one_is_tiny():
    side = np.arange(400) % 2
    codes = np.eye(2)[side] + np.random.default_rng(0).normal(0, 0.05, (400, 2))
    half, few = np.arange(400) < 200, np.arange(400) < 12
    assert adjusted_rand_score(half, fit_clusters(codes, 2, components=half)) == 1
    assert adjusted_rand_score(side, fit_clusters(codes, 2, components=few)) == 1


@pytest.mark.parametrize("n_clusters", [1, 2, 4, "auto"])
@pytest.mark.parametrize("method", ["graph", "kmeans", "spectral"])
def test_clusters_of_very_few_rows(n_clusters, method):
    found = fit_clusters(np.array([[0.0], [0.1], [0.9], [1.0]]), n_clusters, method=method)
    assert len(found.unique()) == (2 if n_clusters == "auto" else n_clusters)


def test_agglomerating_and_refining_find_the_best_cut():
    groups = np.repeat([0, 1, 2], [5, 3, 2])
    affinity = np.where(groups[:, None] == groups, 1.0, 0.01)
    assert agglomerate(affinity, [3, 2])[3].tolist() == groups.tolist()
    found = refine(affinity, np.array([0, 0, 1, 2, 0, 1, 1, 0, 2, 2]))
    assert found.tolist() == groups.tolist()
    cuts = (
        affinity[groups == g][:, groups != g].sum() / affinity[groups == g].sum() for g in range(3)
    )
    assert normalised_cut(affinity, found) == pytest.approx(sum(cuts))


def test_heads_report_held_out_predictions():
    heads = second_stage(blobs(), LABELS, CLASSES)
    assert accuracy(heads(blobs(seed=1))) == 1
    assert len(heads.held_out[1]) == 150
    assert accuracy(*heads.held_out) == 1


def test_view_shares_are_fitted_on_validation_rows_or_given():
    validation = blobs((0.1, 5.0), seed=1), LABELS
    heads = second_stage(blobs(), LABELS, CLASSES, validation=validation)
    assert heads.shares[0] > 0.8
    assert heads.held_out is None
    assert second_stage(blobs(), LABELS, CLASSES, shares=[1, 3]).shares.tolist() == [0.25, 0.75]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_class_with_one_row_is_cross_validated(n_classes):
    labels = LABELS % (n_classes - 1)
    labels[0] = n_classes - 1
    heads = second_stage(blobs(), labels, range(n_classes))
    assert accuracy(*heads.held_out) == pytest.approx(149 / 150)
