import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from lightning_rbm import InputError, RBMOutlierDetector, RBMTransformer

USUAL = {"age": 45, "income": 20_000, "amount": 6000, "arrears": 0, "term": 36, "rate": 3.0}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"age": 450}, {"age"}),
        ({"arrears": 90_000, "income": None}, {"arrears"}),
        # Each value is usual, but not the pair.
        ({"income": 8000, "amount": 15_000}, {"income", "amount"}),
    ],
)
def test_an_outliers_cells_are_named(encoder, changes, named):
    usual = USUAL | {"job": "clerk", "insured": None}
    plain, odd = encoder.outliers([usual, usual | changes]).to_dict("records")
    assert (plain["outlier_columns"], set(odd["outlier_columns"].split(", "))) == ("", named)
    assert plain["outlier_percentile"] < 80 < 90 < odd["outlier_percentile"]


@pytest.mark.filterwarnings("ignore:No row has a usable value")
def test_percentiles_are_those_of_the_training_rows_with_or_without_gaps(encoder, new_loans):
    for rows in (new_loans, new_loans.assign(rate=None, term=None)):
        found = encoder.outliers(rows)
        assert 0.04 < (found["outlier_percentile"] > 90).mean() < 0.16
        np.testing.assert_allclose(found["outlier_score"], -encoder.score_samples(rows))


def test_a_missing_cell_has_no_score(encoder, new_loans):
    scores = encoder.cell_scores(new_loans[10:12].assign(age=[None, 30]))
    assert (list(scores), list(scores.index)) == (list(new_loans), [10, 11])
    assert scores["age"].isna().tolist() == [True, False]


def test_a_tight_group_of_outliers_in_the_training_rows_is_found():
    rng = np.random.default_rng(0)
    rows, is_outlier = rng.normal(size=(600, 6)), np.arange(600) < 30
    rows[is_outlier] = 3.5 + rng.normal(0, 0.2, (30, 6))
    detector = RBMOutlierDetector(0.05, max_epochs=3, random_state=0)
    flagged = detector.fit_predict(rows) == -1
    assert flagged.sum() == 30
    assert flagged[is_outlier].mean() > 0.9


def test_a_wide_layer_on_a_short_table_scores_outliers_low():
    """With large first weights, 100 hidden units give a density that rises away from the data."""
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.geometric(0.6, (220, 9)), rng.integers(3, 11, (15, 9))])
    scores = (
        RBMTransformer(data_options={"scaling": "range"}, random_state=0)
        .fit(rows)
        .score_samples(rows)
    )
    assert roc_auc_score(np.arange(235) >= 220, -scores) > 0.9


def test_a_model_of_plain_rbms_names_the_recipes_that_score_outliers(loans):
    encoder = RBMTransformer(4, max_epochs=1).fit(loans).encoder_
    for method in (encoder.outliers, encoder.cell_scores, encoder.impute_draws):
        with pytest.raises(InputError, match=r"plain RBMs.*recipe density"):
            method(loans)


@pytest.mark.parametrize("contamination", [0, 0.6, "auto"])
def test_contamination_is_a_share(contamination):
    with pytest.raises(InputError, match="contamination"):
        RBMOutlierDetector(contamination).fit(pd.DataFrame(np.eye(3)))


def test_a_column_of_mostly_zeros_does_not_take_over():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"]).assign(fee=5.0)
    rows["refund"] = np.where(rng.random(300) < 0.8, 0, rng.gamma(2, 50, 300))
    detector = RBMOutlierDetector(0.05, max_epochs=3, random_state=0).fit(rows)
    new = pd.DataFrame({"a": [7, 0, 0], "b": 0, "fee": 5.0, "refund": [0, 100, 2000]})
    assert detector.predict(new).tolist() == [-1, 1, -1]
    assert detector.predict(new.assign(fee=5000)).tolist() == [-1] * 3


@pytest.mark.filterwarnings("ignore::lightning_rbm.DataWarning")
def test_a_column_of_many_categories_does_not_dilute_the_score():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"item": [f"item {n % 150}" for n in range(900)]})
    rows[["count", "price"]] = rng.normal(size=(900, 2))
    encoder = RBMOutlierDetector(max_epochs=1, random_state=0).fit(rows).encoder_
    assert 0.5 < encoder.outliers(rows)["outlier_score"].median() < 2
    far, nearer = {"item": "item 7", "count": 20, "price": 0}, {"count": 8, "price": 0}
    scores = encoder.outliers([far, nearer])["outlier_score"]
    assert scores[0] > scores[1]
