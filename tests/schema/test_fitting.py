import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lightning_rbm import DataWarning, InputError
from lightning_rbm.io.table import as_table
from lightning_rbm.schema.categories import MAX_CATEGORIES
from lightning_rbm.schema.scaler import Scaler, input_tensor
from lightning_rbm.schema.schema import Schema
from tests.schema.helpers import schema_of, visible


@pytest.fixture
def numbers():
    rng = np.random.default_rng(0)
    return np.column_stack([rng.normal(0, 1e-3, 80), rng.exponential(1e6, 80), np.full(80, 7.0)])


def test_range_scaling_gives_columns_one_range_and_a_mean_variance_of_one(numbers):
    values = visible(schema_of(numbers, "range"), numbers)
    np.testing.assert_allclose(values.mean(0), 0, atol=1e-6)
    assert np.ptp(values[:, 0]) == pytest.approx(np.ptp(values[:, 1]))
    assert values[:, :2].var(0).mean() == pytest.approx(1)
    assert not values[:, 2].any()


def test_an_outlier_does_not_squash_its_column():
    clean = np.random.default_rng(0).normal(size=(200, 2))
    spoilt = clean.copy()
    clean[0, 0], spoilt[0, 0] = 3, 999_999
    values = visible(schema_of(spoilt), spoilt)
    np.testing.assert_allclose(values[1:], visible(schema_of(clean), clean)[1:], atol=0.01)
    assert values[0, 0] > 10 * values[1:, 0].max()


def test_a_rare_value_in_a_mostly_constant_column_is_not_an_outlier():
    rare = np.zeros((500, 1))
    rare[:2, 0] = 5, 9
    assert len(np.unique(visible(schema_of(rare), rare))) == 3


@pytest.mark.parametrize("scaling", ["unskewed", "range", "minmax", "standard", "tfidf", "none"])
def test_scaling_can_be_undone(shop, scaling):
    rows = shop.dropna().rename(columns={"label": "kind"})
    schema = schema_of(rows, scaling)
    features, scaler = input_tensor(schema.encode(as_table(rows))["all"]), Scaler(schema.views[0])
    back = schema.decode(scaler.invert(scaler(features)[0], features).numpy())
    pd.testing.assert_frame_equal(back, rows.reset_index(drop=True), check_dtype=False, atol=1e-3)


def test_standard_scaling(numbers):
    values = visible(schema_of(numbers, "standard"), numbers)
    np.testing.assert_allclose(values.std(0), [1, 1, 0], atol=1e-6)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_size_of_the_numbers_does_not_matter(numbers, scale):
    scaled = numbers[:, :1] * scale
    expected = visible(schema_of(numbers[:, :1]), numbers[:, :1])
    np.testing.assert_allclose(visible(schema_of(scaled), scaled), expected, atol=1e-5)


def test_small_differences_between_large_numbers_survive():
    stamps = 1.7e15 + np.array([[0.0], [1], [2], [2]])
    assert len(np.unique(visible(schema_of(stamps), stamps))) == 3


def test_a_missing_value_becomes_the_training_mean_and_not_zero():
    rows = pd.DataFrame({"x": [10, 20, 60, np.nan], "y": ["a", "a", "a", "b"]})
    schema = schema_of(rows, "none")
    missing = pd.DataFrame({"x": [np.nan, 1], "y": ["b", None]})
    np.testing.assert_allclose(visible(schema, missing), [[30, 0, 1], [1, 0.75, 0.25]])


def test_two_values_make_a_binary_unit_whatever_they_are():
    rows = pd.DataFrame({"level": [0.5, 1.5, 4.0], "sex": [1, 2, 1]})
    schema = schema_of(rows)
    assert {c.name: c.unit for c in schema.views[0].numbers} == {
        "sex": "bernoulli",
        "level": "gaussian",
    }
    assert visible(schema, rows)[:, 0].tolist() == [0, 1, 0]


def test_binary_units_keep_the_training_scale_or_name_the_column():
    rows = pd.DataFrame({"pixel": [-3, 255, 126]})
    schema = schema_of(rows, units="bernoulli")
    assert visible(schema, rows[2:]).tolist() == [[0.5]]
    assert visible(schema, pd.DataFrame({"pixel": [999]})).tolist() == [[1]]
    with pytest.raises(InputError, match="'pixel' runs from -3 to 255"):
        visible(schema_of(rows, "none", "bernoulli"), rows)


def test_the_first_column_outside_its_units_range_is_named():
    rows = pd.DataFrame({"a": [0, 0.5, 1], "b": [1, 0.2, 0], "c": [0.3, 1, 0]})
    schema = schema_of(rows, "none", "bernoulli")
    assert visible(schema, rows.assign(a=np.nan)).shape == (3, 3)
    with pytest.raises(InputError, match="'b' runs from 0 to 2, which the scaling 'none'"):
        visible(schema, rows.assign(b=2 * rows.b, c=-1))


def test_rows_with_the_training_header_and_with_another_may_alternate():
    rows = pd.DataFrame({"a": [0, 0.5, 3], "b": [7, 0.2, 0], "c": ["x", "y", "x"]})
    schema = schema_of(rows)
    expected = visible(schema, rows)
    for other in (rows[["c", "b", "a"]], rows.rename(columns=str.upper), rows.to_numpy(), rows):
        np.testing.assert_array_equal(visible(schema, other), expected)
    with pytest.raises(InputError, match="lack the column 'b'"):
        visible(schema, rows.rename(columns={"b": "d"}))


def test_categories_match_in_any_case_and_any_spelling_of_a_number(warned):
    schema = schema_of(pd.DataFrame({"c": ["Red", "red", "007", "blue"]}), categorical=["c"])
    assert schema.views[0].categories[0].categories == ("007", "blue", "Red")
    values = visible(schema, pd.DataFrame({"c": [" RED", 7.0, "green"]}))
    np.testing.assert_allclose(values, [[0, 0, 1], [1, 0, 0], [0.25, 0.25, 0.5]])
    assert "'green'" in warned()


def test_what_a_model_learnt_with_a_csv_files_apostrophes_still_matches():
    rows = pd.DataFrame({"'-sign": ["'+", "'-", "'=x", "=x"]})
    schema = schema_of(rows)
    later = pd.DataFrame({"-sign": ["+", "-", "'=x", "=x"]})
    assert visible(schema, later).tolist() == visible(schema, rows).tolist() == np.eye(4).tolist()


def test_none_is_an_answer_among_words_and_na_gets_a_warning(warned):
    rows = pd.DataFrame({"pain": ["None", "Mild", "Severe", "NA"]})
    schema = schema_of(rows)
    assert schema.views[0].categories[0].categories == ("Mild", "None", "Severe")
    np.testing.assert_allclose(visible(schema, rows)[[0, 3]], [[0, 1, 0], [1 / 3] * 3])
    assert "In column 'pain', NA counts as missing" in warned()


def test_one_word_among_empty_cells_is_a_tick_box():
    rows = pd.DataFrame({"vip": ["x", None, "x", None]})
    assert visible(schema_of(rows), rows)[:, 0].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(("name", "tick"), [("consent", "yes"), ("vip", 1), ("Seen: Up", "Up")])
def test_a_box_that_nearly_everyone_ticks_is_no_constant(name, tick):
    assert schema_of(pd.DataFrame({name: [tick] * 97 + [None] * 3})).types[name].is_tick_box


def test_only_the_most_frequent_categories_get_units():
    words = [f"w{n}" for n in range(MAX_CATEGORIES)] * 4 + ["rare"] * 3
    with pytest.warns(DataWarning, match="10,001 categories; all but the 10,000 most frequent"):
        categories = schema_of(pd.DataFrame({"c": words})).views[0].categories[0].categories
    assert len(categories) == MAX_CATEGORIES
    assert "rare" not in categories


def test_term_counts_get_tfidf_whether_sparse_or_dense():
    counts = np.random.default_rng(0).poisson(0.08, (60, 200)).astype(float)
    schema = schema_of(counts)
    assert schema.views[0].scaling == "tfidf"
    assert schema_of(sparse.csr_array(counts)) == schema
    np.testing.assert_allclose(visible(schema, counts * 5), visible(schema, counts), atol=1e-5)


def test_a_schema_survives_json(shop):
    schema = schema_of(shop.rename(columns={"label": "kind"}))
    assert Schema.from_dict(json.loads(json.dumps(schema.to_dict()))) == schema


def test_a_full_stop_makes_no_new_category():
    schema = schema_of(
        pd.DataFrame({"side": ["North", "north.", "North", "South", "...", ".."] * 2})
    )
    assert schema.views[0].categories[0].categories == ("..", "...", "North", "South")


def test_a_long_tail_of_rare_words_does_not_hide_term_counts():
    rates = np.where(np.arange(3000) < 200, 0.15, 0.002)
    counts = np.random.default_rng(0).poisson(rates, (300, 3000)).astype(float)
    assert (counts.max(0) <= 1).mean() > 0.9
    assert schema_of(counts).views[0].scaling == "tfidf"
    assert schema_of(counts.clip(max=1)).views[0].scaling == "unskewed"
