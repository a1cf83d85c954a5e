"""No value is clipped, rounded away or taken for another on its way to the model."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import average_precision_score

from lightning_rbm import (
    DataWarning,
    ExpPCRBM,
    MCAEClusterer,
    PCRBMClassifier,
    PCRBMRegressor,
    RBMImputer,
    RegressionRBM,
)
from lightning_rbm.data.prepared import PreparedData


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def noise(rng, n_rows, columns="abc"):
    return pd.DataFrame(rng.normal(size=(n_rows, len(columns))), columns=list(columns))


def fitted(kind, rows, labels=None, epochs=4):
    """Fitted on the first half of the rows."""
    half = slice(len(rows) // 2)
    return kind(max_epochs=epochs, random_state=0).fit(
        rows[half], None if labels is None else labels[half]
    )


def score(kind, rows, labels, epochs=4):
    half = slice(len(rows) // 2, None)
    return fitted(kind, rows, labels, epochs).score(rows[half], labels[half])


def test_large_amounts_stay_apart(rng):
    rows = noise(rng, 6000).assign(amount=rng.lognormal(4, 1, 6000).round(2))
    labels = rows["amount"] > rows["amount"].quantile(0.99)
    chances = fitted(PCRBMClassifier, rows, labels).predict_proba(rows[3000:])[:, 1]
    assert average_precision_score(labels[3000:], chances) > 0.9


def test_a_column_with_a_large_offset_hides_nothing(rng):
    rows = noise(rng, 900).assign(reading=4e9 + rng.integers(0, 100, 900))
    model = fitted(PCRBMRegressor, rows, labels := 10 * rows["a"])
    assert model.score(rows[450:], labels[450:]) > 0.95
    odd = rows[:2].assign(a=[9, 0], reading=[4e9 + 50, 4e9 + 900])
    assert model.encoder_.outliers(odd)["outlier_columns"].tolist() == ["a", "reading"]


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(0)
    channel = rng.choice(["shop", "web", "phone"], 1000)
    rows = noise(rng, 1000).assign(fee=5, paid=rng.integers(0, 2, 1000), channel=channel)
    rows["chargebacks"] = [12, 25, 40, 60] + [0] * 996
    return rows, RBMImputer(max_epochs=1, random_state=0).fit(rows).encoder_


def test_rare_counts_are_no_flag(orders):
    rows, encoder = orders
    found = encoder.outliers(rows[:4])
    assert (found["outlier_percentile"] > 99).all()
    assert (found["outlier_columns"] == "chargebacks").all()
    assert found["outlier_score"].is_monotonic_increasing


@pytest.mark.filterwarnings("ignore:Column 'channel' has categories that the model has not learnt")
@pytest.mark.parametrize(
    ("name", "value"), [("fee", 5e6), ("paid", 2), ("paid", 0.5), ("channel", "telex")]
)
def test_a_value_that_a_column_never_had_is_an_outlier_that_names_it(orders, name, value):
    rows, encoder = orders
    found = encoder.outliers(rows[10:30].assign(**{name: value}))
    assert (found["outlier_percentile"] > 99).all()
    assert found["outlier_columns"].str.startswith(name).all()


def test_none_is_a_word_and_a_blank_is_not(rng):
    kind = rng.integers(0, 3, 600)
    plans, is_blank = np.array(["None", "Basic", "Pro"])[kind], rng.random(600) < 0.2
    rows = (noise(rng, 600, "ab") + 5 * kind[:, None]).assign(plan=np.where(is_blank, None, plans))
    filled = fitted(RBMImputer, rows).transform(rows)
    assert (filled["plan"] == plans)[is_blank].mean() > 0.9


def test_a_thousand_categories_keep_their_signal(rng):
    stores = np.concatenate([rng.permutation(1000) for _ in range(16)])
    rows = noise(rng, 16_000, "a").assign(store=[f"store {n}" for n in stores])
    assert score(PCRBMClassifier, rows, rng.integers(0, 2, 1000)[stores]) > 0.9


@pytest.mark.parametrize("column", ["a", "word"])
def test_a_blank_can_tell_the_label(rng, column):
    rows, labels = noise(rng, 600).assign(word=rng.choice([*"xy"], 600)), rng.random(600) < 0.4
    rows[column] = rows[column].mask(labels)
    assert score(PCRBMClassifier, rows, labels) > 0.95


def test_a_flag_that_is_too_rare_for_the_sampled_rows_is_still_read(rng, monkeypatch):
    monkeypatch.setattr(PreparedData, "MAX_SAMPLE_ROWS", 20)
    rows = noise(rng, 2000).assign(alarm=1.0 * (np.arange(2000) == 505))
    model = fitted(RBMImputer, rows, epochs=1).encoder_
    assert model.model.stacks[0].cells.counts.count_nonzero(1).min() == 1  # None had the flag.
    assert not np.allclose(*(model.transform(rows.assign(alarm=value)) for value in (0, 1)))


def test_rows_from_two_sensors_may_alternate(rng):
    sensor = np.arange(24_000) % 2
    rows = noise(rng, 24_000)
    labels = rows["a"] > 0
    rows["a"] += 20 * sensor
    assert score(PCRBMClassifier, rows, labels) > 0.95


@pytest.fixture(scope="module")
def houses():
    rng = np.random.default_rng(0)
    rows = noise(rng, 800).assign(area=rng.uniform(40, 200, 800))
    return rows, (2 * rows["area"] + rng.normal(0, 5, 800)).rename("price")


@pytest.fixture(scope="module")
def regressor(houses):
    return fitted(PCRBMRegressor, *houses)


@pytest.mark.parametrize("cell", [{"area": 550}, {"area": 1e9}, {"a": -1000}], ids=str)
def test_a_far_out_input_gets_a_sane_prediction_and_a_wider_interval(regressor, houses, cell):
    rows, prices = houses
    far = rows[:20].assign(**cell)
    assert pd.Series(regressor.predict(far)).between(prices.min(), prices.max()).all()
    assert (
        np.diff(regressor.predict_interval(far)).min()
        > 5 * np.diff(regressor.predict_interval(rows)).mean()
    )


@pytest.mark.parametrize("typed", [250_000, -250, 2.5])
def test_a_mistyped_label_is_named_and_spoils_nothing(houses, typed):
    rows, prices = houses
    with pytest.warns(DataWarning, match=f"far from its prediction: {typed:,} in row 8\\."):
        model = fitted(PCRBMRegressor, rows, prices.mask(prices.index == 7, typed))
    assert model.score(rows[400:], prices[400:]) > 0.95


@pytest.mark.parametrize(
    "tail", [("lognormal", 10, 1.5), ("standard_t", 3), ("pareto", 2)], ids=str
)
def test_a_heavy_tail_is_no_typing_error(rng, warned, tail):
    labels = getattr(rng, tail[0])(*tail[1:], size=500)
    PCRBMRegressor(max_epochs=1, model_options={"steps_per_epoch": 1}).fit(noise(rng, 500), labels)
    assert warned() == ""


def test_a_label_that_is_certain_is_covered_and_no_typing_error(rng, warned):
    rows = noise(rng, 900)
    labels = 10.0 + 10 * (rows["a"] > 0)
    rows["a"] += labels
    model = PCRBMRegressor(random_state=0).fit(rows[:600], labels[:600])
    assert labels[600:].between(*model.predict_interval(rows[600:]).T).mean() >= 0.9
    assert warned() == ""


def test_a_regression_fills_and_samples_its_label_and_takes_it_as_given(regressor, houses):
    (rows, prices), encoder = houses, regressor.encoder_
    label = encoder.model.label.name
    assert (encoder.impute(rows.assign(**{label: None}))[label] - prices).std() < 15
    assert (
        encoder.impute(rows.assign(area=None, **{label: prices}))["area"] - rows["area"]
    ).std() < 20
    assert encoder.sample(500, seed=0).corr().loc["area", label] > 0.9
    samples = encoder.sample(200, seed=0, given={label: 350})
    assert set(samples[label]) == {350}
    assert samples["area"].median() == pytest.approx(175, abs=15)


def test_a_classifier_fills_and_samples_its_label_and_takes_it_as_given(fit, shop):
    encoder = fit(ExpPCRBM(epochs=4, seed=0), shop, label="label").encoder
    assert (encoder.impute(shop.assign(label=None))["label"] == shop["label"]).mean() > 0.95
    samples = encoder.sample(300, seed=0)
    assert set(samples["label"]) == set(shop["label"])
    assert (samples["label"] == encoder.predict(samples)).mean() > 0.9
    young = encoder.sample(100, seed=0, given={"label": "young"})
    assert set(young["label"]) == {"young"}
    assert young["age"].median() == pytest.approx(20, abs=5)


def test_a_clustering_fills_a_long_tail_near_its_mean(rng):
    rows = (noise(rng, 2000) + 4 * rng.integers(0, 2, (2000, 1))).assign(
        income=rng.lognormal(10, 1.1, 2000)
    )
    filled = fitted(partial(MCAEClusterer, 2), rows, epochs=None).encoder_.impute(
        rows.assign(income=None)
    )
    assert filled["income"].mean() == pytest.approx(rows["income"][:1000].mean(), rel=0.15)


@pytest.mark.parametrize(
    "kind", [PCRBMClassifier, PCRBMRegressor, RBMImputer, partial(MCAEClusterer, 2)]
)
def test_a_stored_model_holds_no_training_row(rng, kind, tmp_path):
    rows = noise(rng, 600, "abcde") + 4 * rng.integers(0, 2, (600, 1))
    encoder = fitted(kind, rows, (rows["a"] > 2) * 1, epochs=1).encoder_
    encoder.save(tmp_path)
    cells = encoder.cells(rows[:300])
    forms = cells.numpy(), encoder.model.visible(cells).values[0].numpy()
    for name, tensor in load_file(tmp_path / "weights.safetensors").items():
        for axis in np.flatnonzero(np.equal(tensor.shape, 5)):
            stored = np.moveaxis(tensor, axis, -1).reshape(-1, 1, 5)
            assert all((abs(stored - form).max(2) > 1e-3).all() for form in forms), name


def test_a_mistyped_rating_is_named(rng):
    labels = np.append(55, rng.integers(1, 6, 199))
    with pytest.warns(DataWarning, match="55 in row 1"):
        fitted(PCRBMRegressor, noise(rng, 200), labels, epochs=1)


def test_a_small_change_in_a_large_constant_is_an_outlier(rng):
    rows = noise(rng, 200).assign(fee=2_000_000_001.0)
    encoder = fitted(RBMImputer, rows, epochs=1).encoder_
    fees = [2_000_001_000, 2_000_000_001, np.float32(2_000_000_001), np.nan]
    named = encoder.outliers(rows.head(4).assign(a=0, b=0, c=0, fee=fees))["outlier_columns"]
    assert named.tolist() == ["fee", "", "", ""]


def test_an_enormous_term_count_is_an_outlier(rng):
    counts = rng.integers(1, 6, (400, 250)) * (rng.random((400, 250)) < 0.03)
    rows = pd.DataFrame(counts).add_prefix("term")
    encoder = fitted(RBMImputer, rows, epochs=1).encoder_
    assert encoder.schema.views[0].scaling == "tfidf"
    found = encoder.outliers(rows.head(1).assign(term7=5000)).iloc[0]
    assert (found["outlier_percentile"], found["outlier_columns"]) == (100, "term7")


def test_the_imputer_ticks_no_box(rng):
    is_ticked = rng.random(200) < 0.3
    rows = noise(rng, 200).assign(box=np.where(is_ticked, 1, np.nan))
    assert (fitted(RBMImputer, rows, epochs=1).transform(rows)["box"] == is_ticked).all()


@pytest.mark.parametrize("kind", [PCRBMClassifier, PCRBMRegressor])
def test_an_estimator_fills_and_samples_its_label_under_its_name(rng, kind):
    rows = noise(rng, 200)
    encoder = fitted(kind, rows, (rows["a"] > 0).astype(int).rename("late"), epochs=1).encoder_
    assert encoder.impute(rows.assign(late=np.nan))["late"].isin([0, 1]).all()
    assert (encoder.sample(3, given={"late": 1})["late"] == 1).all()


def test_a_label_of_amounts_is_filled_with_amounts(rng, fit):
    rows = noise(rng, 200).assign(price=[f"${n:,}" for n in rng.integers(1000, 9000, 200)])
    encoder = fit(RegressionRBM(epochs=1), rows, label="price").encoder
    filled = encoder.impute(rows.assign(price=rows["price"].mask(rows.index < 5)))
    assert filled["price"].str.fullmatch(r"\$\d,\d{3}").all()


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%Y-%m", "%Y%m%d"])
def test_a_date_is_filled_as_the_others_are_written(rng, form):
    days = pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(900, size=200), "D"))
    rows = noise(rng, 200).assign(day=days.dt.strftime(form).mask(days.index % 9 == 0))
    imputer = RBMImputer(max_epochs=1, data_options={"dates": "day"}, random_state=0)
    filled = pd.to_datetime(imputer.fit_transform(rows)["day"], format=form)
    assert filled.between("2021-01-01", days.max()).all()


@pytest.mark.filterwarnings("ignore:Column 'c' has categories that the model has not learnt")
@pytest.mark.parametrize(("usual", "new"), [("UK", "NO"), (5, 0)])
def test_a_constant_with_a_few_blanks_is_filled_and_guarded(rng, usual, new):
    rows = noise(rng, 400, "ab")
    rows["c"] = pd.Series(usual, rows.index).mask(rows.index % 33 == 0)
    encoder = fitted(RBMImputer, rows, epochs=1).encoder_
    for full in (encoder.impute(rows), encoder.sample(2000, seed=0, complete=True)):
        assert (full["c"] == usual).all()
    assert encoder.outliers(rows[:9].assign(c=new))["outlier_columns"].str.startswith("c").all()


@pytest.mark.filterwarnings("ignore:Column .* has (options that|answers off)")
@pytest.mark.parametrize(
    ("name", "cell", "is_outlier"),
    [
        ("by", "Bus;Drone", True),
        ("by", "Drone", True),
        ("often", "Banana", True),
        ("often", "Don't know", False),
        ("why", "Bus;my own reason", False),
    ],
)
def test_a_new_option_is_an_outlier_unless_people_often_write_their_own(
    rng, name, cell, is_outlier
):
    ticks = ["Bus", "Car", "Train", "Bus;Car", "Car;Train", "Bus;Train"]
    rows = noise(rng, 400).assign(by=rng.choice(ticks, 400), why=rng.choice(ticks, 400))
    rows["often"] = rng.choice(["Never", "Sometimes", "Often"], 400)
    rows.loc[::20, "why"] = [f"Car;reason {n}" for n in range(20)]
    encoder = fitted(RBMImputer, rows, epochs=1).encoder_
    new = rows[1:9].assign(a=0, b=0, c=0, **{name: cell})
    found, plain = encoder.encode(new, outliers=True), encoder.encode(new)
    assert ((found["outlier_percentile"] == 100) == is_outlier).all()
    assert (found["outlier_columns"] == name * is_outlier).all()
    pd.testing.assert_frame_equal(found[list(plain)], plain)
