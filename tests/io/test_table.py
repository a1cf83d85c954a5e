import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from lightning_rbm import InputError, RBMTransformer
from lightning_rbm.io.nested import is_nested
from lightning_rbm.io.table import as_table


def test_a_frame_of_another_library_keeps_its_names_and_types(shop_with_ids):
    shop = shop_with_ids
    shop["customer_id"] += 2**60
    table, expected = as_table(pa.Table.from_pandas(shop)), as_table(shop)
    assert (table.names, table.has_header) == (expected.names, True)
    np.testing.assert_array_equal(table.numbers, expected.numbers)
    assert table.column("label").tolist() == shop["label"].tolist()
    assert table.as_given("customer_id").tolist() == shop["customer_id"].tolist()


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        torch.tensor,
        pd.DataFrame,
        lambda rows: pa.table(list(zip(*rows, strict=True)), names=["column_0", "column_1"]),
    ],
    ids=["list", "array", "tensor", "frame", "names that Polars makes up"],
)
def test_unnamed_columns_are_known_by_position(convert):
    table = as_table(convert([[1, 2], [3, 4]]))
    assert (table.names, table.has_header) == (("1", "2"), False)
    assert table.numbers.tolist() == [[1, 2], [3, 4]]


def test_a_model_of_unnamed_columns_still_takes_an_arrow_frame_by_position():
    rows = np.random.default_rng(0).random((20, 2))
    encoder = RBMTransformer(3, max_epochs=1).fit(rows).encoder_
    named = {"x": rows[:, 0], "y": rows[:, 1]}
    np.testing.assert_array_equal(encoder.transform(pa.table(named)), encoder.transform(rows))
    with pytest.raises(InputError, match="lack the columns '1', '2'"):
        encoder.transform(pd.DataFrame(named))


def test_a_wide_frame_keeps_each_columns_place_and_type():
    columns = {f"n{i}": [i + 0.5, np.nan] if i % 2 else [2**60 + i, 0] for i in range(100)}
    frame = pd.DataFrame(columns)
    frame.insert(3, "word", pd.Categorical(["b", "a"]))
    frame.insert(50, "count", pd.array([None, 2], "Int64"))
    frame.insert(70, "day", pd.to_datetime(["2024-01-02", None]))
    table = as_table(frame)
    pd.testing.assert_frame_equal(pd.DataFrame({n: table.as_given(n) for n in table.names}), frame)
    np.testing.assert_array_equal(table.matrix(list(columns)), frame[list(columns)])


def test_arrows_nested_and_binary_columns_in_a_frame():
    nested = pa.table({"list": [[1], None], "struct": [None, {"a": 1}]})
    table = as_table(nested.to_pandas(types_mapper=pd.ArrowDtype))
    assert [words.codes.tolist() for words in table.words.values()] == [[0, -1], [-1, 0]]
    assert all(is_nested(table.as_given(name)) for name in table.names)
    with pytest.raises(InputError, match="'photo' holds binary values"):
        as_table(pa.table({"photo": [b"\xff"]}))


def test_taking_every_row_copies_no_cells():
    table = as_table({"n": [1, 2], "word": ["a", "b"]})
    taken = table.take(np.arange(2))
    assert all(getattr(taken, cells) is getattr(table, cells) for cells in ("numbers", "words"))
    assert (taken.given is table.given, taken.row_numbers.tolist()) == (True, [0, 1])


def test_one_column_is_not_a_table():
    with pytest.raises(InputError, match=r"got ChunkedArray with the shape \(2,\)"):
        as_table(pa.chunked_array([[1, 2]]))


def test_a_name_is_found_despite_case_and_spacing_unless_that_is_ambiguous():
    table = as_table({"Net  sales": [1], "age": [2], "AGE": [3]})
    assert list(map(table.find, ["net sales", "AGE", "Age"])) == ["Net  sales", "AGE", None]


def test_none_is_missing_among_numbers_and_a_category_in_text():
    table = as_table({"dose": ["1", "None", "n/a"], "pain": ["Mild", "None", "n/a"]})
    np.testing.assert_array_equal(table.numbers[:, 0], [1, np.nan, np.nan])
    assert {name: list(text.categories) for name, text in table.text.items()} == {
        "pain": ["Mild", "None"]
    }


@pytest.mark.system
def test_converting_a_pandas_frame_imports_no_heavy_library():
    code = (
        "import sys, pandas; from lightning_rbm.io.table import as_table;"
        "as_table(pandas.DataFrame({'a': ['x']}));"
        "print({'lightning', 'narwhals', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
