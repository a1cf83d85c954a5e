import json

import pandas as pd
import pytest

from lightning_rbm import InputError, RBMDataModule
from lightning_rbm.errors import DataWarning
from lightning_rbm.io.text import open_maybe_gzip

LONG = 1234567890123456789


@pytest.fixture
def read(tmp_path):
    def read(name, lines):
        with open_maybe_gzip(tmp_path / name, "wt", "utf-8") as stream:
            stream.write("\n".join(lines))
        table = RBMDataModule(tmp_path / name).source.table
        columns = {name: table.as_given(name).astype(object) for name in table.names}
        return {name: cells.where(cells.notna(), None).tolist() for name, cells in columns.items()}

    return read


@pytest.mark.parametrize("name", ["shop.jsonl", "shop.ndjson", "shop.jsonl.gz"])
def test_json_lines_are_the_frame_that_was_saved(shop, tmp_path, name):
    with open_maybe_gzip(tmp_path / name, "wt", "utf-8") as stream:
        stream.writelines(json.dumps(row) + "\n" for row in shop.to_dict("records"))
    saved, given = (RBMDataModule(rows).source.fingerprint for rows in (tmp_path / name, shop))
    assert saved == given


def test_json_values_are_not_guessed_at(read):
    columns = {
        "id": [LONG, None, LONG + 1],
        "longer": [LONG * 1000 + 1, None, 1],
        "unsigned": [2**64 - 1, None, 1],
        "mixed": [LONG, 1.5, None],
        "zip": ["007", "010", "7"],
        "date": ["2024-01-02", None, "2024-01-03"],
        "created_at": [1700000000, 1700000001, 5],
        "flag": [True, None, False],
    }
    rows = [{k: v[i] for k, v in columns.items() if i < 2 or v[i] is not None} for i in range(3)]
    assert read("a.jsonl", ["", *map(json.dumps, rows)]) == columns


def test_nested_json_is_left_out(read):
    with pytest.warns(DataWarning, match="nested values: 'b', 'c'"):
        assert read("a.jsonl", ['{"a": 1, "b": [1], "c": {"d": 2}}']) == {"a": [1]}


@pytest.mark.parametrize("line", ['{"a": ', "[1, 2]"])
def test_a_bad_json_line_is_named(read, line):
    with pytest.raises(InputError, match=r"a\.jsonl, line 3 is not"):
        read("a.jsonl", ['{"a": 1}', "", line])


def arff(kind, *cells):
    header = ["% A comment", "@relation r", f"@attribute 'a b' {kind}", "@attribute n real"]
    return [*header, "@data", *(f"{cell},1" for cell in cells)]


@pytest.mark.parametrize("kind", ["integer", "NUMERIC"])
@pytest.mark.parametrize("values", [[1.5, 2, None], [LONG, None, 7], [LONG, 0.5, -LONG]])
def test_arff_numbers_stay_exact(read, kind, values):
    cells = ["?" if value is None else value for value in values]
    assert read("a.arff", arff(kind, *cells))["a b"] == values


def test_sparse_arff(read):
    lines = [*arff("integer"), "{1 2.5}", "{0 3}"]
    assert read("a.arff", lines) == {"a b": [0, 3], "n": [2.5, 0]}


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        ("date", "2024-03-04T05:06:07", "2024-03-04 05:06:07"),
        ('DATE "yyyy-MM-dd HH:mm:ss"', '"2024-03-04 05:06:07"', "2024-03-04 05:06:07"),
        ("date dd/MM/yy", "04/03/24", "2024-03-04"),
        ("date 'd MMM yyyy h:mm a'", "'4 Mar 2024 5:06 PM'", "2024-03-04 17:06"),
        ("date \"yyyyMMdd'T'HHmmss.SSSZ\"", "20240304T050607.250+0100", "2024-03-04 04:06:07.25Z"),
        (r"date 'yyyy-MM-dd\'T\'HH'", "2024-03-04T05", "2024-03-04 05:00"),
    ],
)
def test_arff_dates(read, kind, cell, expected):
    assert read("a.arff", arff(kind, cell, "?"))["a b"] == [pd.Timestamp(expected), None]


@pytest.mark.parametrize(
    ("kind", "bad"),
    [
        ("numeric", "abc"),
        ("integer", "5%"),
        ("{a,b}", "50%"),
        ("{a,b}", "c"),
        ("date", "2024-13-01"),
        ("real", "1,2%"),
        ("string", "'open"),
        ("string", r"'\q'"),
    ],
)
def test_a_bad_arff_value_is_named_by_its_line(read, kind, bad):
    with pytest.raises(InputError, match=r"a\.arff, line 7 is not valid ARFF"):
        read("a.arff", arff(kind, "?", bad, "?"))


@pytest.mark.parametrize("kind", ["relational", "date GGG", "{a"])
def test_a_bad_arff_attribute_is_named_by_its_line(read, kind):
    with pytest.raises(InputError, match="line 3 is not valid ARFF"):
        read("a.arff", arff(kind, "?"))
