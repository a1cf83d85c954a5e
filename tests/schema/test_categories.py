import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from lightning_rbm import InputError, RBMDataModule
from lightning_rbm.io.reader import TableReader
from lightning_rbm.io.table import as_table
from lightning_rbm.io.writers import write_table
from lightning_rbm.schema.scaler import Scaler, input_tensor
from tests.schema.helpers import schema_of, visible

LONG = [10**17 + n for n in (1, 2, 3)]
FLAGS = [
    ["yes", "no"],
    ["Y", "N"],
    [True, False],
    [1, 0],
    [1.0, 0.0],
    ["TRUE", "FALSE"],
    ["WAHR", "FALSCH"],
]


def frame(cells):
    return pd.DataFrame({"x": cells})


def categories(rows, **options):
    return schema_of(rows, **options).views[0].categories[0].categories


@pytest.mark.parametrize("trained", FLAGS, ids=str)
def test_a_flag_matches_in_any_spelling(trained, warned):
    schema = schema_of(frame(trained * 3))
    for given in FLAGS:
        np.testing.assert_array_equal(
            visible(schema, frame(given)), visible(schema, frame(trained))
        )
    assert not warned()


@pytest.mark.parametrize("tick", [1, "1", "TRUE", True, "x", "yes", "Smoker"])
def test_a_tick_box_matches_in_any_spelling(tick, warned):
    schema = schema_of(frame([tick, None] * 3))
    for given in (*FLAGS, [tick, None], ["x", ""]):
        assert visible(schema, frame(given)).tolist() == [[1], [0]]
    visible(schema, frame([None] * 20))
    assert not warned()


@pytest.mark.parametrize(("trained", "given"), [("FM", False), ("NSEW", "no"), ("XY", True)])
def test_letters_that_are_no_flags_warn(trained, given, warned):
    assert np.isnan(
        schema_of(frame(list(trained) * 3)).encode(as_table(frame([given])))["all"]
    ).all()
    assert "Column 'x' has categories that the model has not learnt" in warned()


def test_codes_that_are_equal_as_numbers_stay_apart(tmp_path, warned):
    (path := tmp_path / "rows.csv").write_text(
        "x,y\n" + "1.1,1.1\n1.10,1.10\n2,2.0\n2.0,2\n2,2\n" * 2
    )
    assert RBMDataModule(path, label="y").source.target.classes == ("1.1", "1.10", "2")
    assert "'2.0' as '2'" in warned()
    schema = schema_of(path, categorical="x", ignore="y")
    assert visible(schema, frame(["1.10", "1.1", "2.00"])).argmax(1).tolist() == [1, 0, 2]
    assert not warned()
    visible(schema, frame([1.1]))
    assert "do not tell '1.1', '1.10' apart" in warned()


@pytest.mark.parametrize("blank", ["", "NA"])
def test_codes_that_look_like_decimals_are_not_merged_in_silence(tmp_path, warned, blank):
    codes = ["1.1", "1.10", "1.2"]
    (path := tmp_path / "rows.csv").write_text(
        "section,y\n" + "".join(f"{code},{n}\n" for n, code in enumerate([*codes, blank])) * 9
    )
    schema_of(path)
    assert "'section' has both 1.1 and 1.10" in warned()
    for selector in ("sec*", "section..section"):
        assert list(schema_of(path, categorical=selector).types["section"].categories) == codes
    assert not schema_of(path, numeric="section").types
    assert "1.10" not in warned()


@pytest.mark.parametrize("cells", ["1.1 1.10 1.05 2.37", "1.5 1.50 2 2.0 2.1", "1.1 2.10 3.25"])
def test_decimals_with_mixed_zeros_stay_numbers(tmp_path, cells):
    (path := tmp_path / "rows.csv").write_text("\n".join(["x", *cells.split() * 9]))
    assert not schema_of(path).types


@pytest.mark.parametrize(
    "convert",
    [
        lambda cells: frame(pd.array(cells, "Int64")),
        lambda cells: pl.DataFrame({"x": cells}),
        lambda cells: pa.table({"x": cells}),
        lambda cells: [{"x": cell} for cell in cells],
        lambda cells: {"x": cells},
        lambda cells: frame([cell and str(cell) for cell in cells]),
    ],
    ids=["pandas", "Polars", "Arrow", "records", "columns", "text"],
)
def test_long_codes_stay_exact_beside_a_gap(convert):
    schema = schema_of(convert([*LONG, None] * 4))
    assert schema.views[0].categories[0].categories == tuple(map(str, LONG))
    assert visible(schema, convert([*LONG, None]))[:3].tolist() == np.eye(3).tolist()
    with pytest.raises(InputError, match="lost their last digits"):
        visible(schema, frame(np.array(LONG, float)))


def test_long_codes_and_labels_stay_exact_in_a_file(tmp_path):
    rows = pd.DataFrame({"x": pd.array([*LONG, None] * 4, "Int64"), "z": np.arange(16) / 3})
    rows.assign(y=rows.x).to_csv(path := tmp_path / "rows.csv", index=False)
    assert categories(path, label="y") == tuple(map(str, LONG))
    assert RBMDataModule(path, label="y").source.target.classes == tuple(LONG)


@pytest.mark.parametrize(
    ("others", "numbers", "option", "is_kept"),
    [
        (["EMEA", "APAC"], "1", None, True),
        (["cat", "dog"], "1", None, False),
        (["YES", "NO"], "1", None, False),
        (["EMEA", "APAC"], "NA", None, False),
        (["EMEA", "APAC"], "1", True, False),
        (["Asia", "Europe"], "1", False, True),
    ],
)
def test_na_is_a_value_among_codes(tmp_path, warned, others, numbers, option, is_kept):
    words = [*others, "NA"] * 3
    rows = pd.DataFrame({"x": words, "y": words, "n": [numbers, "2", "3.5"] * 3})
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    source = RBMDataModule(path, label="y", na_is_missing=option).source
    assert ("NA" in source.target.classes, (source.labels >= 0).all()) == (is_kept, is_kept)
    assert ("`na_is_missing" in warned()) == (option is None)
    schema = schema_of(path, label="y", na_is_missing=option)
    assert ("NA" in schema.views[0].categories[0].categories) == is_kept
    word, blank = schema.encode(as_table(rows[:2].assign(x=["NA", None])))["all"][:, -1]
    assert (np.isnan(word), np.isnan(blank)) == (not is_kept, True)


@pytest.mark.filterwarnings("ignore:In column 'x', NA counts as a value")
@pytest.mark.parametrize("word", ["None", "none", "NA"])
@pytest.mark.parametrize("suffix", [None, "csv", "parquet", "jsonl", "xlsx"])
def test_a_word_stays_a_category_and_a_blank_beside_it_stays_missing(word, suffix, tmp_path):
    source = rows = frame([word, "Basic", None, "Pro"] * 3).assign(n=np.arange(12) / 2)
    if suffix:
        write_table([rows], source := tmp_path / f"rows.{suffix}")
    schema = schema_of(source)
    table = next(schema.reading(TableReader(source)).chunks()).table if suffix else as_table(rows)
    features = schema.encode(table)["all"]
    pd.testing.assert_series_equal(schema.decode(features)["x"], rows["x"], check_dtype=False)


def test_sodium_is_no_missing_value(warned):
    rows = frame(["Na", "K", "Ca"] * 3)
    assert categories(rows) == ("Ca", "K", "Na")
    assert "Na counts as a value" in warned()
    assert visible(schema_of(rows), frame(["Na", None]))[:, 2].tolist() == pytest.approx([1, 1 / 3])
    assert RBMDataModule(rows.assign(y=1.5), label="x").source.target.classes == ("Ca", "K", "Na")


def test_flags_in_several_spellings_are_two_categories():
    assert categories(frame(["yes", "yes", "no", "no", "Y", "N", "TRUE", "0"])) == ("no", "yes")
    assert categories(frame(["Y", "N", "T"] * 2)) == ("N", "T", "Y")


@pytest.mark.parametrize(("trained", "given"), [([0, 1], [-1, 0]), ([1, 2], [True, False])])
def test_a_flag_in_another_coding_has_new_values(trained, given):
    schema = schema_of(frame(trained * 3))
    features = input_tensor(schema.encode(as_table(frame(given)))["all"])
    is_new = Scaler(schema.views[0]).is_new(features)[:, 0]
    assert is_new.tolist() == [value not in trained for value in given]
