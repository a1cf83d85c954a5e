from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_wine, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from lightning_rbm import MCAE, InputError, MCAEClusterer, RBMDataModule
from lightning_rbm.reporting.profiles import as_markdown


def clusterer(n_clusters="auto", max_epochs=2, **options):
    short = {"steps_per_epoch": 20}
    return MCAEClusterer(
        n_clusters, max_epochs=max_epochs, model_options=short, random_state=0, **options
    )


@pytest.fixture
def agreement(separation):
    """Fit a clusterer, check that its codes separate the true groups, and score its labels."""

    def agreement(model, rows, truth):
        labels = model.fit_predict(rows)
        assert separation(model.transform(rows), truth) > 1
        return adjusted_rand_score(truth, labels)

    return agreement


@pytest.mark.parametrize("readout", ["mixture", "graph", "kmeans", "spectral"])
def test_every_readout_assigns_new_rows_and_repeats_its_labels(readout, separation):
    rows, truth = make_blobs(400, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    model = MCAEClusterer(3, readout=readout, random_state=0).fit(rows[:300])
    assert (model.predict(rows[:300]) == model.labels_).all()
    assert (model.encoder_.predict_proba(rows[:300]).argmax(1) == model.labels_).all()
    assert adjusted_rand_score(truth[300:], model.predict(rows[300:])) > 0.95
    assert separation(model.transform(rows), truth) > 1
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()


def test_two_clouds(separation):
    rows, truth = make_blobs(
        400, centers=[[0.3, 0.5], [0.75, 0.5]], cluster_std=0.03, random_state=0
    )
    model = MCAEClusterer(2, max_epochs=4, random_state=0).fit(rows)
    assert adjusted_rand_score(truth, model.labels_) > 0.95
    assert separation(model.transform(rows), truth) > 1
    back = model.encoder_.reconstruct(rows).to_numpy()
    own = np.array([rows[truth == cloud].mean(0) for cloud in (0, 1)])[truth]

    def nearer_its_own(points):
        return np.linalg.norm(points - own, axis=1) < np.linalg.norm(points - rows.mean(0), axis=1)

    assert nearer_its_own(back)[nearer_its_own(rows)].all()


@pytest.mark.parametrize(
    "shapes", [partial(make_circles, factor=0.4), make_moons], ids=["rings", "moons"]
)
def test_shapes_that_k_means_cannot_separate(shapes):
    rows, truth = shapes(600, noise=0.04, random_state=0)
    model = clusterer(2).fit(rows)
    assert adjusted_rand_score(truth, model.labels_) > 0.95
    # Rings share a mean, so check the spread of the codes, which is near 0.03 before training.
    assert model.transform(rows).std(0).mean() > 0.15


def test_auto_finds_the_number_of_clear_groups(separation):
    rows, truth = make_blobs(400, n_features=8, centers=5, random_state=0)
    model = clusterer().fit(rows)
    assert model.n_clusters_ == 5
    assert separation(model.transform(rows), truth) > 1
    assert adjusted_rand_score(truth, model.labels_) > 0.95


def test_uncorrelated_columns_do_not_decide_the_clusters(agreement):
    rng, group = np.random.default_rng(0), np.arange(150) % 2
    rows = pd.DataFrame(rng.normal(size=(150, 3)) + np.outer(group, [4, 3, 0]), columns=list("abc"))
    rows = rows.assign(member=rng.random(150) < 0.5, region=rng.choice(list("NESW"), 150))
    assert agreement(clusterer(2), rows, group) > 0.9


def test_an_extreme_outlier_changes_little(agreement):
    rows, truth = load_wine(return_X_y=True)
    rows[0, 6] = 1e9
    assert agreement(clusterer(3), rows, truth) > 0.75


def test_a_wide_view_of_noise_does_not_outweigh_a_narrow_one(agreement):
    narrow, truth = make_blobs(300, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    rows = np.hstack([narrow, np.random.default_rng(0).normal(size=(300, 150))])
    model = clusterer(3, views={"narrow": "1..2", "wide": "3..152"})
    assert agreement(model, rows, truth) > 0.9


def test_sparse_term_counts(agreement):
    rng, topic = np.random.default_rng(0), np.arange(150) % 3
    rates = np.where(np.arange(600) % 3 == topic[:, None], 0.1, 0.01) * rng.uniform(
        0.5, 3, (150, 1)
    )
    assert agreement(clusterer(3), sparse.csr_array(rng.poisson(rates)), topic) > 0.9


@pytest.mark.parametrize(("n_terms", "has_mixtures"), [(300, True), (3000, False)])
def test_mixtures_compete_unless_most_of_a_vocabulary_is_lost_on_them(n_terms, has_mixtures):
    counts = sparse.random_array((1500, n_terms), density=0.02, rng=0, format="csr").ceil()
    model = MCAE(3, seed=0)
    model.prepare_to_fit(RBMDataModule(counts))
    assert model.cluster_sample()[0].fits_mixture(3) == has_mixtures


def test_profiles_are_in_the_original_units(shop):
    model = clusterer(3, max_epochs=1).fit(
        shop.drop(columns="label").rename(columns={"spend": "<i>spend"})
    )
    young = model.profiles_[model.profiles_["cluster"] == model.labels_[2]].set_index("column")
    assert (young["rows"] == 50).all()
    assert young.loc["<i>spend", "mean"] == pytest.approx(shop["spend"][2::3].mean())
    assert young.loc["<i>spend", "overall_mean"] == pytest.approx(shop["spend"].mean())
    assert young.loc["region = Île", "mean"] == 1
    assert "<i>" not in as_markdown(model.profiles_)


@pytest.mark.parametrize(("counts", "allowed"), [((2, 6), [3]), ([5, 7], [5, 6, 7]), ((2, 2), [2])])
def test_a_range_bounds_the_number_of_clusters(counts, allowed):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(150, 3)) + 12 * np.eye(3)[np.arange(150) % 3]
    model = clusterer(counts, max_epochs=1).fit(rows)
    assert list(model.count_scores_) == list(range(counts[0], counts[1] + 1))
    assert model.n_clusters_ == len(set(model.labels_))
    assert model.n_clusters_ in allowed


@pytest.mark.parametrize(
    "counts", [(8, 3), (1, 4), (3,), (), (2, 3, 4), (2, 500), (2.5, 4), "3-8", (40, 50)]
)
def test_a_bad_range_is_refused(counts):
    with pytest.raises(InputError, match="`n_clusters`"):
        clusterer(counts).fit(np.random.default_rng(0).normal(size=(30, 2)))
