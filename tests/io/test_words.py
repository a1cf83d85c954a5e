import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lightning_rbm.io.table import as_table
from lightning_rbm.io.words import Words

DAYS = pd.to_datetime(["2024-01-02", None, "2024-01-02"])
FRAME = pd.DataFrame(
    {
        "float32": np.array([0.5, np.nan, 2], np.float32),
        "int": [1, 2, 2**60],
        "bool": [True, False, True],
        "nullable": pd.array([1, None, 3], "Int64"),
        "arrow": pd.array([1.5, None, 3], pd.ArrowDtype(pa.float64())),
        "objects": pd.Series([1, 1.0, "a"], dtype=object),
        "string": pd.array([" b", None, "b"], "string"),
        "category": pd.Categorical(["x", "y", None]),
        "day": DAYS,
        "zoned": DAYS.tz_localize("UTC"),
    }
)


@pytest.mark.parametrize("name", FRAME)
def test_a_frames_columns_are_those_that_pandas_public_methods_give(name):
    table, column = as_table(FRAME), FRAME[name]
    pd.testing.assert_extension_array_equal(table.as_given(name).array, column.array)
    if pd.api.types.is_numeric_dtype(column):
        expected = column.to_numpy(float, na_value=np.nan)
        np.testing.assert_array_equal(table.matrix([name])[:, 0], expected)
    else:
        expected = column.astype("string").str.strip().rename(None)
        pd.testing.assert_series_equal(pd.Series(table.text[name]).astype("string"), expected)


@pytest.mark.parametrize("n_words", [0, 1, 127, 128, 129, 40_000])
def test_taking_rows_keeps_their_words_and_no_others(n_words):
    cells = pd.array([*(f"w{n}" for n in range(n_words)), "n/a"], "string")
    words = Words.of(cells)
    assert words.categorical.tolist()[:-1] == cells[:-1].tolist()
    for rows in (np.arange(n_words + 1), np.arange(n_words, -1, -3), np.arange(0)):
        expected = words.categorical[rows].remove_unused_categories()
        pd.testing.assert_extension_array_equal(words.take(rows).categorical, expected)
