"""Surveys as they come: codes for no answer, ticks, ratings in words, and recoded columns."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from lightning_rbm import MCAE, DataWarning, MCAEClusterer, RBMDataModule

GROUPS = np.arange(600) % 3
AGREEMENT = np.array(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])


def ratings(rng):
    centres = np.array([[1.7, 4.3, 3.0], [4.3, 3.0, 1.7], [3.0, 1.7, 4.3]])[GROUPS].repeat(3, 1)
    return pd.DataFrame(rng.normal(centres, 0.8).round().clip(1, 5).astype(int)).add_prefix("q")


def test_codes_for_no_answer(clusterer):
    rng = np.random.default_rng(0)
    rows = ratings(rng).mask(rng.random((600, 9)) < 0.1, 999)
    with pytest.warns(DataWarning, match=r"999 may stand for no answer.*missing_values=\[999\]"):
        MCAE(3).prepare_to_fit(RBMDataModule(rows))
    model = clusterer(3, data_options={"missing_values": [999]}).fit(rows)
    assert adjusted_rand_score(GROUPS, model.labels_) > 0.9
    np.testing.assert_array_equal(model.predict(rows), model.predict(rows.mask(rows == 999)))
    assert model.encoder_.impute(rows).isin(range(1, 6)).all(axis=None)


def test_ticked_words_are_clustered_by_their_options(clusterer):
    rng, options = np.random.default_rng(0), np.array([*"ABCDEFGHI"])
    is_ticked = rng.random((600, 9)) < np.where(np.arange(9) % 3 == GROUPS[:, None], 0.95, 0.05)
    size = rng.normal(size=600)
    rows = pd.DataFrame({"uses": [";".join(rng.permutation(options[own])) for own in is_ticked]})
    rows = rows.assign(height=size + rng.normal(size=600), width=size + rng.normal(size=600))
    model = clusterer(3).fit(rows)
    assert adjusted_rand_score(GROUPS, model.labels_) > 0.85
    assert model.profiles_["rule"].str.contains("is ticked").all()


@pytest.mark.parametrize(
    ("words", "ordered"), [(AGREEMENT, None), (np.array([*"vwbay"]), {"q*": [*"vwbay"]})]
)
def test_ratings_in_words_give_the_clusters_of_the_numbers(clusterer, words, ordered):
    numbers = ratings(np.random.default_rng(0))
    rows = numbers.map(lambda rating: words[rating - 1])
    model = clusterer(3, data_options={"ordered": ordered}).fit(rows)
    np.testing.assert_array_equal(model.labels_, clusterer(3).fit_predict(numbers))
    assert model.profiles_["typical"].str.split(r" \(").str[0].isin(words).all()
    assert model.encoder_.sample(20).isin(words).all(axis=None)


def test_columns_that_are_stored_several_times_count_once(clusterer):
    rng = np.random.default_rng(0)
    school, kids, age = rng.integers(5, size=600), rng.integers(2, size=600), rng.uniform(size=600)
    recodes = {
        "school": np.array([*"abcde"])[school],
        "school_code": school,
        "school_band": np.array([*"AABCC"])[school],
        "degree": school > 2,
        "kids": np.array(["no", "yes"])[kids],
        "household": np.array(["adults", "family"])[kids],
        "kids_code": kids,
        "age": 18 + 60 * age,
        "age_band": np.array(["young", "middle", "old"])[(3 * age).astype(int)],
        "months": 12 * (18 + 60 * age),
    }
    clusters = clusterer(3).fit_predict(ratings(rng).assign(**recodes))
    assert adjusted_rand_score(GROUPS, clusters) > 0.9


@pytest.mark.parametrize("seed", [0, 7])
def test_blank_answers_merge_no_segments(seed):
    rng = np.random.default_rng(seed)
    segments = rng.integers(3, size=600)
    means = np.array([np.roll([1.8, 3, 4.2], question) for question in range(8)]).T
    ratings = rng.normal(means[segments]).round().clip(1, 5)
    rows = pd.DataFrame(ratings).add_prefix("q").mask(rng.random(ratings.shape) < 0.15)
    model = MCAEClusterer(random_state=0).fit(rows)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(segments, model.labels_) > 0.8
    one_by_one = [model.predict(rows[row : row + 1])[0] for row in range(20)]
    assert one_by_one == model.labels_[:20].tolist()
