import numpy as np
import pandas as pd
import pyreadstat
import pytest

from lightning_rbm import InputError, RBMDataModule
from lightning_rbm.io import formats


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
    monkeypatch.setattr(formats, "MAX_TEXT_BYTES", 10_000)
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
