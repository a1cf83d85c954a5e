"""Reading surveys and exports: each kind of column, as a frame and as a file."""

import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_rbm import DataWarning, InputError, RBMDataModule
from lightning_rbm.io.table import as_table
from lightning_rbm.schema.fitting import fit_schema
from lightning_rbm.schema.ordered import in_order
from lightning_rbm.schema.recodes import find_recodes
from lightning_rbm.schema.schema import Schema

RNG = np.random.default_rng(0)
X = RNG.normal(size=300).round(2)


def fitted(rows, **options):
    data = RBMDataModule(rows, **options)
    schema = fit_schema(data.source, data.columns, np.arange(data.source.n_rows), "auto")
    return Schema.from_dict(schema.to_dict()), data.source.table


def features(schema, rows):
    (values,) = schema.encode(as_table(rows)).values()
    return pd.DataFrame(values, columns=schema.encoded_features)


@pytest.fixture(params=["frame", ",", ";", "xlsx"])
def read(request, tmp_path):
    """Fit a schema to a column `q` of these cells, and return it with the features."""

    def read(cells, name="q", **options):
        rows = pd.DataFrame({name: np.resize(np.array(cells, object), 300), "x": X})
        if request.param == "xlsx":
            rows.to_excel(rows := tmp_path / "rows.xlsx", index=False)
        elif request.param != "frame":
            marks = {"sep": request.param, "decimal": ".,"[request.param == ";"]}
            rows.to_csv(rows := tmp_path / "rows.csv", index=False, **marks)
        schema, table = fitted(rows, **options)
        found = features(schema, table)
        np.testing.assert_array_equal(found.pop("x"), X)
        return schema, found[: len(cells)]

    return read


@pytest.mark.parametrize("separator", [";", ",", ", ", " | "])
def test_ticked_words_become_flags(read, separator):
    ticks = [["App"], ["Web", "App"], ["Post"], ["app", "Post"], ["Post", "Web"], ["App", "Web"]]
    _, found = read([*map(separator.join, ticks), None])
    assert found.columns.tolist() == ["q:App", "q:Post", "q:Web"]
    expected = [[1, 0, 0], [1, 0, 1], [0, 1, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1], [np.nan] * 3]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2,4", "1,3", "3", "2,3", "3,4"],
        ["1", "4,2", "3,1", "3", "2,3", "1,4"],
        ["1", "2,4", "1,2,3", "3", "4", "2"],
    ],
)
def test_ticked_numbers_are_no_decimals(read, cells):
    _, found = read(cells)
    expected = [[str(option) in cell for option in range(1, 5)] for cell in cells]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "numbers",
    [np.arange(2, 11) / 2, np.arange(10, 50) / 10, np.array([1, 1.3, 1.7, 2, 2.3, 2.7, 3])],
    ids=["halves", "tenths", "grades"],
)
def test_decimal_commas_are_no_ticks(tmp_path, numbers):
    numbers = np.resize(numbers, 300)
    (path := tmp_path / "rows.csv").write_text(
        "q;n\n" + "".join(f"{n:g};{i % 2}\n".replace(".", ",") for i, n in enumerate(numbers))
    )
    np.testing.assert_array_equal(features(*fitted(path))["q"], numbers)


@pytest.mark.parametrize("cells", ["1 2 1,2", "1 2 2,1", "1 2 3 1,3 2,3"])
def test_decimals_that_may_be_ticks_get_a_warning(tmp_path, warned, cells):
    (path := tmp_path / "rows.csv").write_text(
        "\n".join(["q;n", *(f"{c};1" for c in cells.split() * 9)])
    )
    fitted(path)
    assert "Column 'q' is read as decimals" in warned()
    assert "q" in fitted(path, decimal=",")[0].features
    assert "q:2" in fitted(path, multi_select="q")[0].features
    assert not warned()


@pytest.mark.parametrize("code", ["0", "99", "2,97"])
def test_ticked_numbers_may_have_a_code_among_them(read, code):
    _, found = read(["1", "2,4", "1,3", "3", "2,3", "3,4", "1,2", code], missing_values=99)
    assert found["q:2"][:3].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{town}, {state}" for town in ("Salem", "Dover", "Troy") for state in ("OH", "NY", "NH")],
        [";".join(order) for order in permutations(["Price", "Speed", "Brand"])],
    ],
    ids=["places", "rankings"],
)
def test_other_lists_are_no_ticks(read, cells):
    assert read(cells)[1].columns.tolist() == ["q"]


def test_brackets_hold_an_option_together_and_what_one_person_wrote_is_left_out():
    cells = ["Web (blog, shop), TV", "TV", "Web (blog, shop)"] * 20
    cells[::6] = [f"TV, my reason {number}" for number in range(10)]
    with pytest.warns(DataWarning, match="options that the model has not learnt.*my reason"):
        schema, _ = fitted(pd.DataFrame({"q": cells}))
    assert schema.types["q"].decode(np.ones((1, 2))) == "TV, Web (blog, shop)"


def test_a_box_may_be_ticked_with_its_own_number(read):
    assert read([3, None, None])[0].types["q"].is_tick_box


def test_answers_with_a_comma_are_categories_unless_the_user_says(read):
    cells = ["Yes, often", "Yes, seldom", "No"]
    assert read(cells)[1].columns.tolist() == ["q"]
    assert read(["1,2", "1", "2"], multi_select="q")[1].sum(axis=1).tolist() == [2, 1, 1]


def test_a_new_option_is_named_and_left_out():
    schema, _ = fitted(pd.DataFrame({"q": ["a;b", "a", "b"] * 9}))
    with pytest.warns(DataWarning, match="options that the model has not learnt.*'c'"):
        assert features(schema, {"q": ["b;c", "b, a"]}).to_numpy().tolist() == [[0, 1], [1, 1]]


@pytest.mark.parametrize(
    "scale",
    [
        "Strongly disagree|Somewhat disagree|Neither agree nor disagree|agree|STRONGLY AGREE",
        "Very dissatisfied|Dissatisfied|Neutral|Satisfied|Very satisfied",
        "Not at all important|Not too important|Somewhat important|Very important",
        "Very unlikely|Unlikely|Likely",
        "Never|Rarely|Sometimes|Often|Always",
        "Poor|Fair|Good|Very good|Excellent",
        "Very difficult|Difficult|Neither easy nor difficult|Easy|Very easy",
        "Very low|Low|Medium|High|Very high",
        "Much worse|Somewhat worse|About the same|Somewhat better|Much better",
        "Definitely not|Probably not|Might or might not|Probably yes|Definitely yes",
        "None at all|A little|A moderate amount|A lot|A great deal",
        "Disagree strongly|Disagree a little|Agree a little|Agree strongly",
        "strongly_disagree|disagree|agree|strongly_agree",
        "4. Strongly oppose|3. Oppose|2. Support|1. Strongly support",
        "Never (1)|Sometimes (2)|About half the time (3)|Always (4)",
    ],
)
def test_common_scales_are_found(scale):
    assert in_order([*sorted(scale.split("|")), "Don't know / Not applicable"]) == scale.split("|")


@pytest.mark.parametrize("words", ["Red|Green|Blue", "Agree|Disagree", "Good|Bad|Broken"])
def test_other_words_make_no_scale(words):
    assert in_order(words.split("|")) is None


def test_an_answer_off_the_scale_is_missing_with_one_warning(read):
    with pytest.warns(DataWarning, match="off its scale.*Don't know") as caught:
        _, found = read(["Often", "Never", "Don't know", "Sometimes"])
    np.testing.assert_array_equal(found["q"], [3, 1, np.nan, 2])
    assert len(caught) == 1


def test_the_user_gives_an_order(read):
    _, found = read(["Maybe", "yes", "No"], ordered={"q": [False, "Maybe", "Soon", True]})
    assert found["q"].tolist() == [2, 4, 1]
    with pytest.raises(InputError, match="column 'q' also has 'Mabye'"):
        read(["Mabye", "Yes", "No"], ordered={"q": ["No", "Maybe", "Yes"]})


@pytest.mark.parametrize("ordered", [["a", "b"], {"q": "a, b"}, {"q": ["a", "A"]}, {"q": ["a"]}])
def test_a_bad_order_is_refused(ordered):
    with pytest.raises(InputError, match="`ordered`"):
        fitted(pd.DataFrame({"q": ["a", "b"]}), ordered=ordered)


def test_an_ordered_dtype_gives_the_order():
    sizes = pd.Categorical(["L", "S", "M", "S"], ["S", "M", "L"], ordered=True)
    assert features(*fitted(pd.DataFrame({"q": sizes})))["q"].tolist() == [3, 1, 2, 1]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1", "2", "3", ">3"], [1, 2, 3, 4]),
        (["Under 18", "18", "40", "64", "65+"], [17, 18, 40, 64, 65]),
        (["None", "1", "2", "5+"], [0, 1, 2, 5]),
        (["1 - Poor", "2", "3", "4 = Great"], [1, 2, 3, 4]),
        (["150", "$20", "$350+", "Under $10"], [150, 20, 350, 9]),
        (["0", "1", "5 or more", "≥ 5", None], [0, 1, 5, 5, np.nan]),
    ],
)
def test_top_coded_answers_are_numbers(read, cells, numbers):
    schema, found = read(cells)
    np.testing.assert_array_equal(found["q"], numbers)
    assert schema.types["q"].decode(found.to_numpy())[1] == cells[1]


@pytest.mark.parametrize("top", ["10", "10+", "Extremely likely 10"])
@pytest.mark.parametrize("word", ["Don't know", "Prefer not to say", "99 - Can't say"])
def test_no_answer_among_numbers_is_missing(read, top, word):
    with pytest.warns(DataWarning, match="off its scale"):
        schema, found = read([*map(str, range(1, 10)), top, word])
    np.testing.assert_array_equal(found["q"], [*range(1, 11), np.nan])
    assert schema.types["q"].decode(found.to_numpy())[9] == top


def test_a_genotype_keeps_its_case(read):
    schema, found = read(["AA", "Aa", "aa", "Other", "other"])
    assert schema.types["q"].categories == ("AA", "Aa", "aa", "Other")
    assert found["q"].tolist() == [0, 1, 2, 3, 3]


@pytest.mark.parametrize("written", [json.dumps, repr])
def test_ticks_may_be_written_as_a_list(read, written):
    ticks = [["App"], ["Web", "App"], ["Post"], ["App", "Post"], ["Post", "Web"], []]
    _, found = read([*map(written, ticks)])
    assert found.columns.tolist() == ["q:App", "q:Post", "q:Web"]
    assert found.sum(axis=1).tolist() == [*map(len, ticks)]


def test_a_limit_of_detection_counts_as_itself_and_is_written_as_it_was():
    schema, table = fitted(pd.DataFrame({"q": ["<0.05", "0.3", "1.2"]}))
    found = features(schema, table)
    assert found["q"].tolist() == [0.05, 0.3, 1.2]
    assert schema.decode(found.to_numpy())["q"].tolist() == ["<0.05", "0.3", "1.2"]
    with pytest.raises(InputError, match="should hold numbers, but row 1 has 'lots'"):
        features(schema, {"q": ["lots"]})


def test_postcodes_with_a_leading_zero_are_categories(read):
    schema, _ = read(["02134", "10115", "00501", None], name="plz")
    assert schema.types["plz"].categories == ("10115", "02134", "00501")


def test_postcodes_beside_a_refusal_are_no_numbers(read):
    schema, _ = read(["02134", "10115", "00501", "Prefer not to say"], name="plz")
    assert "02134" in schema.types["plz"].categories


def test_padded_months_stay_numbers(read):
    assert read(["01", "07", "12"])[1]["q"].tolist() == [1, 7, 12]


@pytest.mark.parametrize("name", ["InvoiceNo", "bill"])
def test_invoice_numbers_with_a_few_letters_are_an_id(read, name):
    with pytest.warns(DataWarning, match=f"Left out as an id: '{name}'"):
        read([*(str(536365 + i // 3) for i in range(297)), "C536379"], name=name)


def test_a_mistyped_amount_is_still_refused(read):
    with pytest.raises(InputError, match="holds numbers, but also '52000x'"):
        read([*(str(40_000 + 7 * i) for i in range(298)), "52000x"], name="income")


@pytest.mark.parametrize(
    ("cells", "codes"),
    [
        ([*range(20, 60), 999], "999"),
        ([1, 2, 3, 4, 5, 9], "9"),
        ([1, 2, 3, 4, 5, 98, 99], "98 and 99"),
        ([1, 2, 3, 4, 5, 8, 9], "8 and 9"),
        ([*range(50), -1], "-1"),
        ([*range(1, 8), 9], "9"),
        ([1, 2, 3, 4, 5, -99, -66], "-99 and -66"),
        ([1, 2, 3, 4, 5, 996, 999], "996 and 999"),
    ],
)
def test_a_likely_code_gets_a_warning(read, cells, codes):
    with pytest.warns(DataWarning, match=f"column 'q', {codes} may stand for no answer"):
        read(cells)


@pytest.mark.parametrize(
    "cells",
    [
        [*range(1, 10)],
        [*range(10)],
        [*range(60, 100)],
        [-1, 0, 1],
        [-2, -1, 0, 1, 2],
        [-9, -5, 0, 4],
    ],
)
def test_the_end_of_a_scale_is_no_code(read, cells):
    assert read(cells)[1]["q"].tolist() == cells


@pytest.mark.parametrize(
    "given", [[999, "refused"], {"q": ["999", "Refused"]}, {"q*": 999, 1: "Refused"}]
)
def test_codes_are_missing_in_the_fit_and_in_later_rows(read, given):
    schema, found = read([3, 999, "Refused", 5, 4], missing_values=given)
    np.testing.assert_array_equal(found["q"], [3, np.nan, np.nan, 5, 4])
    later = features(schema, {"Q": ["REFUSED", 999.0, 4], "x": [1, 2, 3]})
    np.testing.assert_array_equal(later["q"], [np.nan, np.nan, 4])


@pytest.mark.parametrize("typed", ["[No, Refused]", "No, Refused", "{q: [No, Refused]}"])
def test_codes_as_they_are_typed_in_a_command(lightning, typed):
    pd.DataFrame({"q": ["Yes", "No", "Refused", "Maybe"] * 75, "x": X}).to_csv("q.csv", index=False)
    flags = "--data.path=q.csv", f"--data.missing_values={typed}", "--trainer.fast_dev_run=true"
    assert "150 missing values" in lightning("fit", "--config=density", *flags)


@pytest.mark.parametrize("given", ["{q:-9}", [None], [[1]]])
def test_codes_that_cannot_be_meant_are_refused(given):
    with pytest.raises(InputError, match="`missing_values` takes a list"):
        fitted(pd.DataFrame({"q": [1, 2]}), missing_values=given)


def test_a_code_with_a_decimal_comma_is_missing():
    schema, _ = fitted(pd.DataFrame({"q": X}), missing_values=999)
    assert np.isnan(features(schema, {"q": ["999,00"]})["q"][0])


def test_a_code_does_not_change_what_na_means():
    rows = pd.DataFrame({"q": ["Yes", "No", "NA", "Refused"] * 5})
    with pytest.warns(DataWarning, match="NA counts as missing"):
        assert fitted(rows, missing_values="Refused")[0].types["q"].categories == ("No", "Yes")


def test_codes_empty_a_label_but_never_an_id():
    rows = pd.DataFrame({"key": [998, 999, 1000], "x": [1, 2, 3], "y": [999, 1, 2]})
    source = RBMDataModule(rows, "y", id="key", missing_values=999).source
    assert source.table.as_given("key").tolist() == [998, 999, 1000]
    assert source.labels.tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    ("name", "mean", "is_suspect"),
    [
        ("weight", 1, True),
        ("Survey_Weight", 800, True),
        ("wt", 1, True),
        ("pspwght", 3, True),
        ("weight", 70, False),
    ],
)
def test_a_survey_weight_gets_a_warning(warned, name, mean, is_suspect):
    rows = pd.DataFrame({"x": X, name: mean * np.linspace(0.5, 1.5, 300)})
    fitted(rows)
    assert ("name it in `sample_weight`" in warned()) == is_suspect
    assert fitted(rows, sample_weight=name)[0].columns == ["x"]
    assert not warned()


def test_columns_with_one_cause_share_one_warning(warned):
    fitted(pd.DataFrame({f"q{i}": ["Yes", "No", "NA"] * 5 for i in range(36)}))
    (message,) = warned().splitlines()
    assert message.startswith("In column 'q0', NA counts as missing")
    assert message.endswith("The same goes for 'q1', 'q2', 'q3', 'q4', 'q5' and 30 more.")


@pytest.mark.parametrize("title", ["", "Our survey\n\n"])
@pytest.mark.parametrize("placeholder", ["Response", ""])
def test_questions_above_their_options_are_joined(tmp_path, title, placeholder):
    header = f"{title}Key,Fan?,Seen,,,,,Age\n,{placeholder},I,II,III,IV,V,{placeholder}\n"
    body = "".join(f"k{i},Yes,I,,III,{'IV' * (i % 2)},V,{20 + i}\n" for i in range(9))
    (path := tmp_path / "survey.csv").write_text(header + body)
    table = RBMDataModule(path).source.table
    options = [f"Seen: {film}" for film in ("I", "II", "III", "IV", "V")]
    assert table.names == ("Key", "Fan?", *options, "Age")
    assert table.as_given("Age").tolist() == [*range(20, 29)]


def test_a_first_row_that_says_response_is_data(tmp_path):
    (path := tmp_path / "log.csv").write_text("kind,size\nResponse,12\nRequest,7\nRequest,9\n")
    assert RBMDataModule(path).source.table.shape == (3, 2)


def test_a_table_of_ticks_alone_has_no_recodes():
    assert recodes(pd.DataFrame({"q": ["a;b", "a", "b"] * 9})) == {}


def recodes(rows):
    schema, table = fitted(rows)
    return find_recodes(schema, lambda _: torch.tensor(features(schema, table).to_numpy()))


def test_recodes_are_found_despite_rounding_gaps_and_a_typing_error():
    rng = np.random.default_rng(0)
    town, height = rng.integers(12, size=600), rng.normal(170, 10, 600)
    rows = pd.DataFrame({"town": [f"town {own}" for own in town], "cm": height})
    rows["region"] = np.where(np.arange(600) % 9, np.array([*"NESW"])[town % 4], None)
    rows.loc[1, "region"] = "S" if rows.loc[1, "region"] == "N" else "N"
    rows = rows.assign(inches=(height / 2.54).round(1), tall=np.where(height > 180, "yes", "no"))
    rows["mass"] = height / 2 + rng.normal(0, 0.2, 600)
    assert recodes(rows) == {"region": "town", "inches": "cm", "tall": "cm"}


@pytest.mark.parametrize(("n_rows", "copies"), [(20, 1), (60, 10), (1000, 1)])
def test_independent_columns_are_no_recodes(n_rows, copies):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(1, [2, 3, 3, 4, 6, 8], (n_rows, 6), endpoint=True))
    rows = rows.assign(rare=np.arange(n_rows) < 3, x=rng.normal(size=n_rows)).add_prefix("c")
    assert recodes(pd.concat([rows] * copies)) == {}
