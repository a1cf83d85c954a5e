import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from lightning_rbm import RBMDataModule
from lightning_rbm.neighbors import distance
from lightning_rbm.neighbors.distance import balanced
from lightning_rbm.neighbors.search import Space
from lightning_rbm.schema.fitting import fit_schema


def test_a_view_gains_nothing_by_its_width(generator):
    narrow, other = torch.randn(2, 30, 2, generator=generator)
    present, rows = torch.ones(2, 30, dtype=torch.bool), torch.arange(30)
    torch.testing.assert_close(
        Space(balanced([7 * narrow.repeat(1, 50), other], present), present).distances(rows),
        Space(balanced([narrow, other], present), present).distances(rows),
        atol=1e-4,
        rtol=0,
    )


def test_a_binary_column_that_correlates_with_nothing_gets_a_low_weight():
    x, y, noise = np.random.default_rng(0).normal(size=(3, 1000))
    frame = pd.DataFrame({"x": x, "y": y, "related": x > 0, "unrelated": noise > 0}).astype(float)
    data = RBMDataModule(frame)
    (view,) = fit_schema(data.source, data.columns, np.arange(1000), "auto", "range").views
    names = view.unit_names
    sample = torch.tensor(frame[names].to_numpy(), dtype=torch.float32)
    plain, relevant = (
        distance.distance_weights(view, sample, softened=False, clustering=clustering)
        for clustering in (False, True)
    )
    assert (relevant / plain).tolist() == pytest.approx(
        [0.2 if n == "unrelated" else 1 for n in names]
    )
    softened = distance.distance_weights(view, sample, softened=True, clustering=False)
    assert (softened / plain).tolist() == pytest.approx(
        [1 if n in ("x", "y") else 0.5 for n in names]
    )


def test_a_random_projection_preserves_relative_distances(generator, monkeypatch):
    monkeypatch.setattr(distance, "_MAX_VALUES", 1000)
    rows = torch.randn(20, 600, generator=generator) * torch.arange(1, 21)[:, None]
    points = distance.dense_points(rows.split(7), 20, 600, generator)
    assert points.shape == (20, distance.SEARCH_WIDTH)
    ratios = torch.pdist(points) / torch.pdist(rows)
    assert ratios.max() / ratios.min() < 1.4


def test_reduced_sparse_rows_keep_their_norms():
    rows = sparse.random_array((400, 900), density=0.02, dtype=np.float32, rng=0)
    points = distance.sparse_points(rows, seed=0)
    assert points.shape == (400, distance.SEARCH_WIDTH)
    np.testing.assert_allclose(points.norm(dim=1), np.linalg.norm(rows.toarray(), axis=1), 1e-4)
