import numpy as np
import pytest
from sklearn.metrics import r2_score

import lightning_rbm
from lightning_rbm import (
    DataWarning,
    ExpPCRBM,
    InputError,
    PCRBMClassifier,
    PCRBMRegressor,
    RBMDataModule,
)

VIEWS = {"person": ["age", "income", "job"], "loan": ["amount", "arrears", "term"]}
COLUMNS = [*VIEWS["person"], *VIEWS["loan"]]
# The default ensemble is slower, and no better on a straight line.
SMALL = {"members": 2, "seed": 0}


@pytest.fixture(scope="module")
def regressor(loans):
    return PCRBMRegressor(VIEWS, max_epochs=6, random_state=0).fit(loans[COLUMNS], loans["rate"])


@pytest.fixture(scope="module")
def rows(new_loans):
    return new_loans[COLUMNS]


def test_a_curve_is_learnt(regressor, rows, new_loans):
    assert regressor.score(rows, new_loans["rate"]) > 0.96


@pytest.mark.parametrize("coverage", [0.5, 0.9])
@pytest.mark.parametrize("missing", [0, 0.3])
def test_intervals_cover_their_share(regressor, rows, new_loans, coverage, missing):
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < missing).dropna(how="all")
    inside = new_loans["rate"][rows.index].between(*regressor.predict_interval(rows, coverage).T)
    assert inside.mean() == pytest.approx(coverage, abs=0.07)


@pytest.mark.filterwarnings("ignore:No row has a usable value")
def test_a_row_without_a_view_gets_a_wider_interval(regressor, rows, new_loans):
    lacking = rows.assign(**dict.fromkeys(VIEWS["loan"]))
    whole, part = (np.diff(regressor.predict_interval(x)).mean() for x in (rows, lacking))
    assert part > 1.5 * whole
    assert regressor.score(lacking, new_loans["rate"]) > 0.6


@pytest.mark.parametrize("coverage", [0, 1, 90])
def test_coverage_is_a_share(regressor, rows, coverage):
    with pytest.raises(InputError, match="between 0 and 1"):
        regressor.predict_interval(rows, coverage)


def test_unlabelled_rows_are_allowed_but_never_guessed_at(loans, new_loans):
    columns, labels = ["income", "age"], loans["amount"].where(loans.index < 100)
    with pytest.raises(InputError, match="unlabelled="):
        PCRBMRegressor().fit(loans[columns], labels)
    model = PCRBMRegressor(unlabelled=np.nan, max_epochs=4, model_options=SMALL).fit(
        loans[columns], labels
    )
    assert model.score(new_loans[columns], new_loans["amount"]) > 0.7
    assert model.predict_interval(new_loans[columns], 0.99).min() >= 0


def test_a_label_far_from_zero_keeps_its_digits_when_saved(loans, tmp_path):
    rows, labels = loans[["age", "income"]][:300], 1e12 + loans["age"][:300]
    PCRBMRegressor(max_epochs=2, model_options=SMALL).fit(rows, labels).encoder_.save(tmp_path)
    assert r2_score(labels, lightning_rbm.load(tmp_path).predict(rows)) > 0.95


def test_huge_labels_are_numbers_but_cannot_be_classes(loans):
    rows, labels = loans[["age", "income"]][:300], 1e17 * loans["age"][:300]
    model = PCRBMRegressor(max_epochs=2, model_options=SMALL).fit(rows, labels)
    assert model.score(rows, labels) > 0.95
    with pytest.raises(InputError, match="lost their last digits"):
        RBMDataModule(rows, labels).prepare_to_fit(ExpPCRBM().requirements)
    with pytest.raises(InputError, match="infinite or huge"):
        model.fit(rows, labels.mask(labels.index == 3, 1e308))


def test_sample_weights_choose_the_rows_that_count(loans):
    rows, is_kept = loans[["age", "income"]][:400], np.arange(400) % 2 == 0
    labels = rows["age"].where(is_kept, -rows["age"])
    model = PCRBMRegressor(max_epochs=4, model_options=SMALL).fit(rows, labels, is_kept * 1.0)
    assert model.score(rows, rows["age"]) > 0.9
    assert np.diff(model.predict_interval(rows)).mean() < 20


def test_an_interval_never_shrinks_to_zero(loans):
    model = PCRBMRegressor(max_epochs=2, model_options=SMALL).fit(
        loans[["age", "income"]], loans["age"]
    )
    bounds = model.predict_interval(loans[["age", "income"]][:2].assign(age=[-100, -500]))
    assert (bounds[:, 0] >= 0).all()
    assert (bounds[:, 1] > bounds[:, 0]).all()


def test_copied_rows_are_a_warning(loans):
    rows = loans.loc[list(range(40)) * 8]
    with pytest.warns(DataWarning, match="280 of the 320 rows repeat"):
        PCRBMRegressor(max_epochs=1, model_options=SMALL).fit(
            rows[["age", "income"]], rows["amount"]
        )


def test_a_label_of_amounts_gives_no_warning(loans, warned):
    PCRBMRegressor(max_epochs=1, model_options=SMALL).fit(
        loans[["income"]], loans["amount"].map("${:,.2f}".format)
    )
    assert warned() == ""


@pytest.mark.parametrize(
    ("labels", "message"),
    [([3.0] * 20, "two different labels"), (["low", "high"] * 10, "classify")],
)
def test_a_label_that_is_no_measurement_is_refused(loans, labels, message):
    with pytest.raises(InputError, match=message):
        PCRBMRegressor().fit(loans[:20], labels)


@pytest.mark.filterwarnings("ignore:.* rows repeat another row")
def test_a_classifier_of_many_numbers_names_the_recipe(loans):
    idle = {"steps_per_epoch": 1}
    with pytest.warns(DataWarning, match="regress"):
        PCRBMClassifier(max_epochs=1, model_options=idle).fit(
            loans[["rate"]][:300], loans["age"][:300]
        )


def test_only_a_regression_has_intervals_and_it_has_no_classes(encoder, regressor, loans):
    with pytest.raises(InputError, match="recipe regress"):
        encoder.predict_interval(loans)
    with pytest.raises(InputError, match="number"):
        regressor.encoder_.predict_proba(loans)
