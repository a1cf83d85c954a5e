import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from lightning_rbm import RBMDataModule
from lightning_rbm.neighbors import distance
from lightning_rbm.neighbors.distance import balanced
from lightning_rbm.neighbors.relevance import rounding_noise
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


def weights_of(frame, clustering, sources=None, **options):
    data = RBMDataModule(frame, **{"scaling": "range"} | options)
    schema = fit_schema(data.source, data.columns, np.arange(len(frame)), "auto")
    one_hot = pd.get_dummies(frame, prefix_sep=" = ").astype("float32")
    samples = [torch.tensor(one_hot[view.unit_names].to_numpy()) for view in schema.views]
    sources = (sources or {}) if clustering else None
    (weights,) = distance.distance_weights(schema.views, samples, sources)
    return dict(zip(schema.views[0].unit_names, weights.units.tolist(), strict=True))


def test_a_column_that_depends_on_nothing_gets_a_low_weight():
    x, y, z, noise = np.random.default_rng(0).uniform(size=(4, 1000))
    frame = pd.DataFrame({"x": x, "y": y, "related": x > 0.5, "unrelated": noise > 0.5})
    frame = frame.assign(sum=(x + z) / 2).astype(float)
    step = np.sqrt(2 * frame[["x", "y", "sum"]].var().mean())
    assert weights_of(frame, clustering=False) == pytest.approx(
        {"x": 1, "y": 1, "sum": 1, "related": step, "unrelated": step}, rel=0.01
    )
    assert weights_of(frame, clustering=True) == pytest.approx(
        {"x": 1, "y": 0.15, "sum": 1, "related": step, "unrelated": step * 0.15}, rel=0.01
    )
    given = weights_of(frame, clustering=True, column_weights={"y": 2, "*related": 0.5})
    assert given == pytest.approx(
        {"x": 1, "y": 2, "sum": 1, "related": step / 2, "unrelated": step / 2}, rel=0.01
    )


def test_recoded_columns_share_one_weight_and_do_not_vouch_for_each_other():
    x, y, z = np.random.default_rng(0).uniform(size=(3, 1000))
    frame = pd.DataFrame({"x": x, "sum": (x + y) / 2, "z": z, "copy": z})
    assert weights_of(frame, clustering=True)["z"] == 1
    share = 0.15 / 2**0.5
    assert weights_of(frame, clustering=True, sources={"copy": "z"}) == pytest.approx(
        {"x": 1, "sum": 1, "z": share, "copy": share}
    )


def test_independent_columns_all_keep_their_weight():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 6))).add_prefix("x")
    assert set(weights_of(frame, clustering=True).values()) == {1}


def test_the_values_of_one_category_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(size=(2, 1000))
    frame = pd.DataFrame({"x": x, "y": (x + y) / 2, "word": rng.choice([*"abc"], 1000)})
    weights, plain = (weights_of(frame, clustering) for clustering in (True, False))
    assert weights["word = a"] / plain["word = a"] == pytest.approx(0.15)


def test_a_random_projection_preserves_relative_distances(generator, monkeypatch):
    monkeypatch.setattr(distance, "_MAX_VALUES", 1000)
    rows = torch.randn(20, 600, generator=generator) * torch.arange(1, 21)[:, None]
    points = distance.dense_points(rows.split(7), 20, 600, generator)
    assert points.shape == (20, distance.SEARCH_WIDTH)
    ratios = torch.pdist(points) / torch.pdist(rows)
    assert ratios.max() / ratios.min() < 1.4


def test_reduced_sparse_rows_keep_their_norms():
    rows = sparse.random_array((400, 900), density=0.02, dtype=np.float32, rng=0)
    points = distance.sparse_points(rows, distance.sparse_directions(rows, seed=0))
    assert points.shape == (400, distance.SEARCH_WIDTH)
    np.testing.assert_allclose(points.norm(dim=1), np.linalg.norm(rows.toarray(), axis=1), 1e-4)


def test_sparse_rows_of_few_used_columns_keep_their_distances():
    narrow = sparse.random_array((400, 100), density=0.1, dtype=np.float32, rng=0)
    rows = sparse.hstack([sparse.csr_array((400, 900), dtype=np.float32), narrow])
    directions = distance.sparse_directions(rows, seed=0)
    assert not directions[:900].any()
    points = distance.sparse_points(rows, directions)
    torch.testing.assert_close(
        torch.pdist(points), torch.pdist(torch.from_numpy(narrow.toarray())), atol=1e-4, rtol=0
    )


def test_sparse_directions_hold_nearly_as_much_as_the_singular_vectors():
    rows = sparse.random_array((600, 900), density=0.02, dtype=np.float32, rng=0)
    rows = rows * np.geomspace(1, 0.01, 900, dtype=np.float32)
    held = np.square(rows @ distance.sparse_directions(rows, seed=0).numpy()).sum()
    most = np.square(np.linalg.svdvals(rows.toarray())[: distance.SEARCH_WIDTH]).sum()
    assert held == pytest.approx(most, rel=0.02)


def test_the_step_of_a_column_is_that_of_most_of_its_rows_or_of_its_spike():
    rng = np.random.default_rng(0)
    columns = {
        "rating": rng.integers(1, 6, 1000) / 2,
        "spike": np.where(rng.random(1000) < 0.6, 0, np.linspace(3, 4, 1000)),
        "small_spike": np.r_[np.zeros(301), np.linspace(0.001, 1, 699)],
        "two_codes": np.r_[np.arange(998) / 100, 999, 999],
        "constant": np.ones(1000),
    }
    data = RBMDataModule(frame := pd.DataFrame(columns), scaling="none")
    (view,) = fit_schema(data.source, data.columns, np.arange(1000), "gaussian").views
    sample = torch.tensor(frame[view.unit_names].to_numpy("float32"))
    steps = dict(
        zip(view.unit_names, (6 * rounding_noise(view, sample)).sqrt().tolist(), strict=True)
    )
    of_ties = {"small_spike": 0.3, "two_codes": 0.001}
    expected = {name: share * 2**0.5 * frame[name].std() for name, share in of_ties.items()}
    assert steps == pytest.approx(expected | {"rating": 0.5, "spike": 3, "constant": 0}, rel=0.01)
