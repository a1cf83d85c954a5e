import numpy as np
import pandas as pd
import pyreadstat
import pytest

from lightning_rbm import InputError, RBMDataModule
from lightning_rbm.io.reader import TableReader
from lightning_rbm.schema.fitting import fit_schema


@pytest.fixture(params=["dta", "sav", "zsav"])
def saved(request, tmp_path):
    def saved(frame, labels=None):
        path = tmp_path / f"survey.{request.param}"
        if request.param == "dta":
            frame.to_stata(path, write_index=False, value_labels=labels, version=118)
        else:
            compress = request.param == "zsav"
            pyreadstat.write_sav(frame, path, variable_value_labels=labels, compress=compress)
        return RBMDataModule(path).source

    return saved


def cells(table, name):
    return [None if pd.isna(cell) else cell for cell in table.as_given(name).astype(object)]


def test_it_is_the_frame_that_was_saved(saved, shop):
    shop["region"] = shop["region"].fillna("")
    shop["since"] = pd.date_range("2024-01-01 10:30", periods=len(shop))
    assert saved(shop).fingerprint == RBMDataModule(shop).source.fingerprint


def test_value_labels_become_categories(saved):
    frame = pd.DataFrame({"town": [1, 2, 3, 1], "mood": [1, 3, np.nan, 5]})
    labels = {"town": {1: "Łódź", 2: "Other", 3: "Other"}, "mood": {1: "Low", 5: "High"}}
    table = saved(frame, labels).table
    assert cells(table, "town") == ["Łódź", "Other", "Other", "Łódź"]
    assert cells(table, "mood") == ["Low", "3", None, "High"]
    assert table.as_given("mood").dtype == "category"


def test_long_ids_stay_exact(saved):
    ids = {"number": [2**53 - 1, None, 10**16], "text": ["1234567890123456789", "007", "1"]}
    table = saved(pd.DataFrame(ids)).table
    assert list(map(str, cells(table, "number"))) == [str(2**53 - 1), "None", str(10**16)]
    assert cells(table, "text") == ids["text"]


def test_past_the_limit(saved, monkeypatch):
    monkeypatch.setattr("lightning_rbm.io.table.MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="the limit of"):
        saved(pd.DataFrame({"a": np.zeros(5000, np.int8)}))


def test_missing_codes_are_missing_and_their_labels_leave_numbers_alone(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"age": [30, "a", 41], "n": [1, 2, 3]}),
        tmp_path / "a.dta",
        missing_user_values={"age": ["a"]},
        variable_value_labels={"age": {"a": "Refused"}},
    )
    pyreadstat.write_sav(
        pd.DataFrame({"age": [30, 999, 41], "town": ["x", "y", "DK"]}),
        tmp_path / "a.sav",
        missing_ranges={"age": [{"lo": 990, "hi": 999}], "town": ["DK"]},
        variable_value_labels={"age": {999: "Refused"}},
    )
    for name in ("a.dta", "a.sav"):
        table = RBMDataModule(tmp_path / name).source.table
        assert cells(table, "age") == [30, None, 41]
        assert table.as_given("age").dtype == float
    assert list(table.text["town"].categories) == ["x", "y"]


def written(tmp_path, suffix, columns, **metadata):
    write = pyreadstat.write_dta if suffix == "dta" else pyreadstat.write_sav
    write(pd.DataFrame(columns), path := tmp_path / f"survey.{suffix}", **metadata)
    return path


DAY = 86_400
SPSS_DAY = (22_626 + 137_775) * DAY  # 12 December 2021, which is Stata's day 22,626.
TIMES = {
    "dta": {
        **dict.fromkeys(
            ["%td", "%tdDD/NN/CCYY", "%-tdMon_dd,_CCYY", "%dD_m_Y"], (22_626, "2021-12-12")
        ),
        **dict.fromkeys(
            ["%tc", "%tcCCYY-NN-DD_HH:MM:SS"],
            (22_626 * DAY * 1000 + 1500, "2021-12-12 00:00:01.500"),
        ),
        "%tw": (61 * 52 + 51, "2021-12-24"),
        "%tm": (61 * 12 + 11, "2021-12-01"),
        "%tmMon_CCYY": (-1, "1959-12-01"),
        "%tq": (61 * 4 + 3, "2021-10-01"),
        "%th": (61 * 2 + 1, "2021-07-01"),
        "%ty": (2021, "2021"),
        "%tcHH:MM": (37_800_000, "10:30:00"),
    },
    "sav": {
        **dict.fromkeys(
            ["DATE9", "ADATE8", "EDATE10", "MOYR8", "QYR8", "WKYR10"], (SPSS_DAY, "2021-12-12")
        ),
        "DATETIME23.2": (SPSS_DAY + 61.25, "2021-12-12 00:01:01.250"),
        "TIME8": (37_800, "10:30:00"),
        "TIME11.2": (DAY + 7200.5, "26:00:00.500000"),
        "DTIME11": (2 * DAY + 5, "172805"),
    },
}


@pytest.mark.parametrize("suffix", TIMES)
def test_dates_and_times_in_any_display_format(tmp_path, suffix):
    names = {display: f"v{n}" for n, display in enumerate(TIMES[suffix])}
    columns = {
        names[display]: [float(number), None] for display, (number, _) in TIMES[suffix].items()
    }
    shown = {name: display for display, name in names.items()}
    path = written(tmp_path, suffix, columns | {"x": [1, 2]}, variable_format=shown)
    table = RBMDataModule(path).source.table
    found = {display: table.as_text(name) for display, name in names.items()}
    assert {d: text[0] for d, text in found.items()} == {
        d: t for d, (_, t) in TIMES[suffix].items()
    }
    assert all(pd.isna(text[1]) for text in found.values())


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_a_number_with_a_few_labels_is_a_number(tmp_path, suffix, warned):
    columns = {"age": [*range(70, 90)], "income": [*range(100, 117), 0, -9, 999]}
    labels = {"age": {89: "89 or older"}, "income": {0: "Nothing", -9: "Refused", 999: "Unknown"}}
    table = RBMDataModule(
        written(tmp_path, suffix, columns, variable_value_labels=labels)
    ).source.table
    assert cells(table, "age") == columns["age"]
    assert cells(table, "income") == [*range(100, 117), 0, None, None]
    message = warned()
    assert "999 ('Unknown') counts as missing" in message
    assert "0 ('Nothing') counts as a number" in message
    assert "'age'" not in message


def test_a_few_codes_that_spss_calls_nominal_are_categories(tmp_path):
    metadata = {
        "variable_value_labels": {"ward": {9: "Other"}},
        "variable_measure": {"ward": "nominal"},
    }
    data = RBMDataModule(written(tmp_path, "sav", {"ward": [1, 2, 3, 4] * 8 + [9] * 5}, **metadata))
    schema = fit_schema(data.source, data.columns, np.arange(37), "auto")
    assert schema.types["ward"].categories == ("1", "2", "3", "4", "Other")


@pytest.mark.parametrize("options", [{}, {"categorical": "age"}])
def test_a_labelled_row_alone_is_read_as_in_training(tmp_path, options):
    labels = {"age": {89: "89 or older"}, "pets": {1: "0", 2: "1"}, "town": {1: "Oslo", 2: "Rome"}}
    rows = pd.DataFrame({"age": [*range(80, 90)] * 2, "pets": [1, 2] * 10, "town": [2, 1] * 10})
    data = RBMDataModule(written(tmp_path, "dta", rows, variable_value_labels=labels), **options)
    schema = fit_schema(data.source, data.columns, np.arange(20), "auto")
    path = written(tmp_path, "dta", rows[19:].reset_index(drop=True), variable_value_labels=labels)
    (alone,) = schema.reading(TableReader(path)).chunks()
    expected = schema.encode(data.source.table)["all"][19:]
    np.testing.assert_array_equal(schema.encode(alone.table)["all"], expected)
    assert not np.isnan(expected).any()


def test_an_old_file_takes_an_encoding(tmp_path):
    town = "Łódź".encode("cp1250").decode("latin-1")  # Before version 14, Stata names no encoding.
    pd.DataFrame({"town": [town]}).to_stata(
        path := tmp_path / "a.dta", write_index=False, version=114
    )
    assert cells(RBMDataModule(path, encoding="cp1250").source.table, "town") == ["Łódź"]
    with pytest.raises(InputError, match="Set `encoding`"):
        _ = RBMDataModule(path, encoding="utf-8").source
