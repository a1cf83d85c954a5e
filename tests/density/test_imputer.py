import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from lightning_rbm import DataWarning, RBMImputer

pytestmark = pytest.mark.filterwarnings("ignore:Left out as (empty|constant)")

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])


@pytest.fixture
def imputer():
    return RBMImputer(max_epochs=1, model_options={"steps_per_epoch": 2}, random_state=0)


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, lambda rows: {"all": rows}])
def test_empty_and_constant_columns_are_filled(imputer, form):
    rows = form(ROWS.assign(empty=np.nan, constant=[7, np.nan] * 20))
    with pytest.warns(DataWarning, match="no value to learn from"):
        filled = np.asarray(imputer.fit_transform(rows), float)
    np.testing.assert_array_equal(filled[:, 2:], [[0, 7]] * 40)


def test_a_pipeline_goes_on_after_an_empty_column(imputer):
    rows = ROWS.assign(empty=None)
    with pytest.warns(DataWarning, match="'empty' had no value to learn from"):
        pipeline = make_pipeline(imputer, LinearRegression()).fit(rows, rows["a"])
    assert pipeline.score(rows, rows["a"]) == pytest.approx(1)


def test_a_refit_on_views_forgets_the_names_of_the_fit_before(imputer):
    assert list(imputer.fit(ROWS).feature_names_in_) == ["a", "b"]
    imputer.fit({"one": ROWS[["a"]], "two": ROWS[["b"]]})
    assert not hasattr(imputer, "feature_names_in_")
    assert not hasattr(imputer, "n_features_in_")
