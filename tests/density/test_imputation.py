import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline

from lightning_rbm import DataWarning, MCAEClusterer, PCRBMClassifier, RBMImputer
from lightning_rbm.io.table import as_table

ONE_STEP = {"epochs": 1, "steps_per_epoch": 1, "seed": 0}


def test_a_long_tail_is_filled_and_training_learns_a_curve(encoder, untrained, new_loans):
    def score(model, column):
        return r2_score(new_loans[column], model.impute(new_loans.assign(**{column: None}))[column])

    assert score(encoder, "amount") > 0.85
    assert score(untrained, "rate") < 0.7 < 0.85 < score(encoder, "rate")


def test_a_category_is_the_likeliest_one(encoder, new_loans):
    assert (encoder.impute(new_loans.assign(job=None))["job"] == new_loans["job"]).mean() > 0.9


def test_draws_keep_known_cells_and_cover_the_truth(encoder, new_loans):
    new_loans = new_loans[:200]
    given = new_loans.assign(amount=None)
    draws = encoder.impute_draws(given, 40, seed=0)
    pd.testing.assert_frame_equal(
        draws[0].drop(columns="amount"), given.drop(columns="amount"), check_dtype=False
    )
    low, high = np.quantile([draw["amount"] for draw in draws], [0.05, 0.95], axis=0)
    assert 0.78 < new_loans["amount"].between(low, high).mean() < 0.97
    assert np.median(high / low) < 2  # The column's own quantiles differ tenfold.
    assert draws[0].equals(encoder.impute_draws(given, 1, seed=0)[0])


def test_gaps_are_not_trained_on_as_if_they_held_the_mean(loans, new_loans):
    loans = pd.concat([loans, new_loans], ignore_index=True)
    gappy = loans[["age", "income", "rate"]].assign(rate=loans["rate"].where(loans.index % 5 == 0))
    samples = RBMImputer(random_state=0).fit(gappy).encoder_.sample(2000, seed=0, complete=True)
    assert np.corrcoef((samples["age"] - 45) ** 2, samples["rate"])[0, 1] > 0.75


def test_a_whole_view_of_a_wide_table_is_filled_from_the_other():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(700, 20)) @ rng.normal(size=(20, 240)) + rng.normal(size=(700, 240))
    imputer = RBMImputer({"a": "1..120", "b": "121..240"}, max_epochs=1, random_state=0)
    filled = imputer.fit(rows[:500]).transform(np.where(np.arange(240) < 120, rows[500:], np.nan))
    assert r2_score(rows[500:, 120:], filled[:, 120:]) > 0.75


def test_a_row_without_any_value_gets_typical_ones(encoder, loans):
    filled = encoder.impute(pd.DataFrame([dict.fromkeys(loans)])).iloc[0]
    assert filled["age"] == pytest.approx(loans["age"].mean(), abs=2)
    assert filled["job"] == "clerk"


@pytest.mark.filterwarnings("ignore::lightning_rbm.errors.NoStructureWarning")
@pytest.mark.parametrize(
    "model",
    [MCAEClusterer(2, max_epochs=3), PCRBMClassifier(max_epochs=3)],
    ids=["cluster", "classify"],
)
def test_the_other_default_models_fill_as_well(model, loans, new_loans):
    model.set_params(random_state=0)
    encoder = model.fit(loans[["income", "amount"]], (loans["age"] > 40).rename("older")).encoder_
    filled = encoder.impute(new_loans.assign(amount=None))
    assert r2_score(new_loans["amount"], filled["amount"]) > 0.8


def test_the_imputer_returns_the_kind_of_table_that_it_was_given(loans):
    numbers = loans[["age", "income", "amount"]].assign(one=1.0)[:200].set_axis(range(5, 205))
    gappy = numbers.mask(np.arange(800).reshape(200, 4) % 7 == 0)
    imputer = RBMImputer(max_epochs=1, random_state=0)
    frame, array = imputer.fit_transform(gappy), imputer.fit_transform(gappy.to_numpy())
    pd.testing.assert_frame_equal(frame.where(gappy.notna()), gappy)
    np.testing.assert_allclose(array, frame, equal_nan=False)
    assert (frame["one"] == 1).all()
    assert [draw.shape for draw in imputer.draw(gappy.to_numpy(), 2)] == [(200, 4)] * 2
    pipeline = make_pipeline(imputer, LinearRegression()).fit(gappy, numbers["amount"])
    assert pipeline.score(gappy, numbers["amount"]) > 0.8


def test_the_imputer_names_the_columns_that_keep_their_gaps(loans):
    with pytest.warns(DataWarning, match="Missing values remain in 'insured'"):
        RBMImputer(model_options=ONE_STEP).fit_transform(loans[:100])


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_the_imputers_columns_are_those_of_its_fit(loans, output):
    rows = loans[["age", "income", "job"]][:100]
    imputer = RBMImputer(model_options=ONE_STEP).set_output(transform=output).fit(rows)
    filled = imputer.transform(rows.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1))
    pd.testing.assert_frame_equal(filled, rows, check_dtype=False)


def test_booleans_stay_booleans(loans):
    rows = loans[["age", "income"]].assign(old=(loans["age"] > 45).astype("boolean"))[:300]
    filled = RBMImputer(max_epochs=2, random_state=0).fit_transform(
        rows.assign(old=rows["old"].mask(rows.index % 5 == 0))
    )
    assert filled["old"].dtype == "boolean"
    assert (filled["old"] == rows["old"]).mean() > 0.97


def test_free_text_does_not_drown_the_other_columns(loans):
    words = np.random.default_rng(0).choice(
        ["good", "bad", "late", "quick", "very", "broken", "thanks"], (300, 6)
    )
    rows = loans[["age", "rate", "term"]][:300].assign(note=list(map(" ".join, words)))
    encoder = (
        RBMImputer(
            data_options={"text": "note"},
            max_epochs=4,
            random_state=0,
        )
        .fit(rows)
        .encoder_
    )
    assert r2_score(rows["rate"], encoder.impute(rows.assign(rate=None))["rate"]) > 0.85


def textbook(seed, n_rows=300):
    """y is 0.7 x and noise, and is mostly missing where x is large."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, n_rows))
    y = np.where(rng.logistic(size=n_rows) < 2 * x, np.nan, 0.7 * x + 0.3 * z + 0.7 * noise)
    return pd.DataFrame({"x": x, "z": z, "y": y})


def slope(rows):
    return LinearRegression().fit(rows[["x", "z"]], rows["y"]).coef_[0]


def test_draws_are_not_shrunk_and_carry_the_models_uncertainty():
    biases, spreads = [], []
    for seed in range(6):
        rows = textbook(seed)
        slopes = [*map(slope, RBMImputer(random_state=seed).fit(rows).draw(rows, 30, seed))]
        biases.append(np.mean(slopes) - slope(rows.dropna()))  # The complete rows are unbiased.
        spreads.append(np.std(slopes))
    assert abs(np.mean(biases)) < 0.03
    # The complete rows' standard error is 0.072, of which the draws' noise alone would give 0.03.
    assert 0.05 < np.mean(spreads) < 0.09


def test_draws_keep_to_what_a_bounded_column_can_hold():
    rows = textbook(0)
    bounded = {"share": 100 / (1 + np.exp(-2 * rows["y"] - 1)), "stars": (rows["y"] + 3).round()}
    rows = rows.assign(**bounded, cost=(2.2 - rows["y"]).abs()).drop(columns="y")
    draws = pd.concat(RBMImputer(max_epochs=2, random_state=0).fit(rows).draw(rows, 10, 0))
    assert draws["share"].between(0, 100).all()
    assert set(draws["stars"]) <= set(rows["stars"])
    assert (draws["cost"] >= 0).all()


def test_the_chunks_of_a_file_share_each_draws_model_but_not_its_noise():
    encoder = RBMImputer(max_epochs=1, random_state=0).fit(textbook(0, 100)).encoder_
    table = as_table(pd.DataFrame({"x": np.ones(2000), "z": 0.0, "y": np.nan}))
    first, second = (
        np.array([draw["y"] for draw in encoder.impute_draws(chunk, 12, seed=0)])
        for chunk in (table[:1000], table[1000:])
    )
    assert np.corrcoef(first.mean(1), second.mean(1))[0, 1] > 0.9
    assert abs(np.corrcoef(first[0], second[0])[0, 1]) < 0.1


def test_a_float32_column_is_filled_with_its_own_decimals():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(5, 20, (300, 2)).round(1), columns=["a", "b"], dtype="float32")
    rows = rows.assign(b=rows["b"].mask(rows.index % 4 == 0))
    filled = RBMImputer(max_epochs=1, random_state=0).fit(rows).encoder_.impute(rows)["b"]
    np.testing.assert_array_equal(filled, filled.astype(float).round(1).astype("float32"))


def test_durations_are_numbers_and_are_filled_as_durations():
    distance = np.random.default_rng(0).uniform(1, 50, 300)
    rows = pd.DataFrame({"km": distance, "took": pd.to_timedelta((90 * distance).round(), "s")})
    given = rows.assign(took=rows["took"].mask(rows.index % 5 == 0))
    filled = RBMImputer(max_epochs=2, random_state=0).fit(given).encoder_.impute(given)["took"]
    assert filled.dtype.kind == "m"
    assert (filled - rows["took"]).abs().max() < pd.Timedelta(minutes=5)
