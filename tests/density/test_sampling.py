import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score

from lightning_rbm import DataWarning, DensityRBM, InputError


@pytest.fixture(scope="module")
def samples(encoder):
    return encoder.sample(5000, seed=0)


def test_samples_are_legal_values(samples, loans):
    for name, column in loans.select_dtypes("number").items():
        assert samples[name].between(column.min(), column.max()).all()
    assert set(samples["term"]) == {36, 60}
    for name, decimals in {"age": 0, "amount": 0, "rate": 1, "income": 2}.items():
        assert samples[name].round(decimals).equals(samples[name])


@pytest.mark.parametrize(("name", "value"), [("arrears", 0), ("job", "pilot"), ("insured", "x")])
def test_a_value_is_as_frequent_as_in_training(samples, loans, name, value):
    assert (samples[name] == value).mean() == pytest.approx((loans[name] == value).mean(), abs=0.02)


def test_boosting_hardly_tells_samples_from_new_rows(encoder, untrained, new_loans):
    def auc(model):
        both = pd.get_dummies(pd.concat([new_loans, model.sample(600, seed=0)]))
        judge = HistGradientBoostingClassifier(max_iter=50)
        return cross_val_score(judge, both, np.arange(1200) < 600, cv=3, scoring="roc_auc").mean()

    assert auc(encoder) < 0.7
    assert auc(untrained) > 0.85


def test_given_cells_are_kept_and_the_others_suit_them(encoder):
    rows = encoder.sample(300, seed=0, given={"income": 60_000.5, "JOB": "Retired"})
    assert (set(rows["income"]), set(rows["job"])) == ({60_000.5}, {"retired"})
    assert rows["amount"].median() == pytest.approx(18_000, rel=0.15)
    assert rows["age"].median() > 58


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"incom": 1}, "A column in `given`"),
        ({"job": "astronaut"}, "cannot be met.*astronaut"),
        ({"age": [30, 40]}, "one value for 'age'"),
        ({"age": None}, "no value for 'age'"),
        ("age=3", "must map columns to values"),
    ],
)
def test_a_condition_that_cannot_be_met_is_refused(encoder, given, message):
    with pytest.raises(InputError, match=message):
        encoder.sample(1, given=given)


def test_a_condition_beyond_the_training_rows_is_a_warning(encoder):
    with pytest.warns(DataWarning, match="outside the usual range of 'age'"):
        encoder.sample(1, given={"age": 140})


def test_nearness_tells_copies_from_samples(encoder, samples, loans):
    found, copies = encoder.nearness(samples, loans), encoder.nearness(loans[:100], loans)
    assert (found["copied_share"], copies["copied_share"]) == (0, 1)
    assert 0.8 < found["sample_distance"] / found["row_distance"] < 1.5
    assert copies["sample_distance"] < 1e-4


def test_samples_have_each_columns_training_distribution(untrained, loans):
    samples = untrained.sample(4000, seed=0)
    for name in ("age", "income", "amount", "rate"):
        assert ks_2samp(samples[name], loans[name]).statistic < 0.035


def test_samples_follow_a_second_table_that_the_model_is_fitted_to(fit):
    first = pd.DataFrame({"a": [0, 0, 0, 1] * 100, "x": np.arange(400) / 7})
    model = fit(DensityRBM(epochs=4, seed=0), first)
    assert fit(model, first.assign(a=1 - first["a"])).encoder.sample(500, 0)["a"].mean() > 0.5
