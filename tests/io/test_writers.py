import gzip
import json
import os
import stat
from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape
from pyarrow import feather, parquet

from lightning_rbm.errors import DataWarning, InputError
from lightning_rbm.io import atomic
from lightning_rbm.io.formats import read_rows
from lightning_rbm.io.formulas import escaped
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.io.table import as_table
from lightning_rbm.io.writers import check_output, write_frames, write_table

FRAMES = [pd.DataFrame({"code_1": [0.5]})]
TEXT = "code_1\n0.5\n"
LONG = 2**62 + 1


def test_an_output_keeps_its_link_and_its_permissions(tmp_path):
    (file := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(file)
    write_table(FRAMES, link)
    assert (link.is_symlink(), file.read_text()) == (True, TEXT)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize(("platform", "is_private"), [("linux", True), ("win32", False)])
def test_files_are_not_made_in_an_owner_only_folder_on_windows(
    tmp_path, monkeypatch, platform, is_private
):
    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform=platform))
    umask = os.umask(0o022)
    try:
        with atomic.atomic_write(tmp_path / "out.csv") as unfinished:
            assert (stat.S_IMODE(unfinished.parent.stat().st_mode) == 0o700) == is_private
            unfinished.touch()
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o644]


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_table(FRAMES, pipe)
    assert (os.read(reader, 100).decode(), pipe.is_fifo()) == (TEXT, True)
    os.close(reader)


def sheet_column(tmp_path, cells, name="id"):
    write_table([pd.DataFrame({name: cells})], tmp_path / "out.xlsx")
    return openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]


@pytest.mark.parametrize(
    "text",
    [
        *("=1+1", "{=A1}", "+49 30", "-x", "@me", "'quoted", "#N/A", "#DIV/0!", "007", "TRUE"),
        *("https://example.org", "mailto:a@example.org", " padded ", "<r>tags & all</r>", "猫😀"),
        *("12345678901234567890", "1E5"),
        *("bell\a", "nul\0", "\ttab", "two\r\nlines", pytest.param("x" * 32_767, id="longest")),
    ],
)
def test_a_sheet_holds_text_exactly(tmp_path, text):
    # The format stores a control character as _xHHHH_, which openpyxl leaves to its caller.
    column = sheet_column(tmp_path, [text], name=text)
    assert [(unescape(c.value), c.data_type, c.hyperlink) for c in column] == [
        (text, "s", None)
    ] * 2


def test_text_that_looks_like_a_sheets_own_escape_is_escaped(tmp_path):
    sheet_column(tmp_path, ["_x0041_"])
    with ZipFile(tmp_path / "out.xlsx") as book:
        assert b"<t>_x005F_x0041_</t>" in book.read("xl/sharedStrings.xml")


@pytest.mark.parametrize(
    ("cell", "stored"),
    [
        (10**15 - 1, 10**15 - 1),
        (-(10**15) - 1, "-1000000000000001"),
        (1234567890123456.0, "1234567890123456"),
        (np.float32(0.5), 0.5),
        (np.inf, "inf"),
        (True, True),
        (date(2024, 3, 1), datetime(2024, 3, 1)),
        (date(1850, 3, 1), "1850-03-01"),
        (pd.Timestamp("2024-03-01 12:30"), datetime(2024, 3, 1, 12, 30)),
        (pd.Timestamp("2024-03-01 12:30+01:00"), "2024-03-01 12:30:00+01:00"),
    ],
)
def test_a_sheet_holds_as_text_only_what_excel_would_change(tmp_path, cell, stored):
    value = sheet_column(tmp_path, [cell])[1].value
    assert (value, type(value)) == (stored, type(stored))


@pytest.mark.parametrize("text", ["x" * 32_768, "😀" * 16_384], ids=["letters", "emoji"])
def test_text_too_long_for_a_cell_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="32,767 characters, and row 3 of column 'id'"):
        sheet_column(tmp_path, ["short", text])
    assert not list(tmp_path.iterdir())


def test_a_table_too_wide_for_a_sheet_is_refused(tmp_path):
    with pytest.raises(InputError, match="so many columns"):
        write_table([pd.DataFrame(np.zeros((1, 2**14 + 1)))], tmp_path / "out.xlsx")


def test_csv_escapes_formulas_in_cells_and_headers_and_says_so(tmp_path):
    with pytest.warns(DataWarning, match="column '=id'.*apostrophe.*'-A1'"):
        write_table([pd.DataFrame({"=id": ["-A1", "-1", None], "n": -2})], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "'=id,n\n'-A1,-2\n-1,-2\n,-2\n"


@pytest.mark.parametrize(
    "formula",
    ["=1", "@me", "+A1", "-1+2", "-$5+A1", "-$A$5", "-A$5", "-USD100", "+cmd|' /C x'!A0", "\t=1"],
)
def test_a_formula_is_escaped(formula):
    assert escaped(formula) == f"'{formula}"


def test_numbers_amounts_and_signs_are_not_escaped(tmp_path):
    cells = ["-$815.59", "-815.59 €", "-R$8.50", "+14%", "-1e-3", "+", "-", "++", "+/-", "'tis"]
    write_table([pd.DataFrame({"-": cells})], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text("utf-8").splitlines() == ["-", *cells]


def read_back(path):
    (frame,) = read_rows(str(path), ReadOptions(), None)
    return frame


PIECES = [*"'=+-@\",;|\\ \t\n", "A1", "$5", "é", "x", "'=", '\\"']
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join).filter(str.strip)


@pytest.mark.filterwarnings("ignore:In column .* formulas:lightning_rbm.DataWarning")
@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl", "parquet", "feather"])
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(name=TEXTS.map(str.strip), cells=st.lists(TEXTS, min_size=1, max_size=6))
def test_any_text_reads_back_as_it_was_written(tmp_path_factory, suffix, name, cells):
    frame = pd.DataFrame({name: cells, "n": "1", "word": [f"w{n}" for n in range(len(cells))]})
    write_table([frame], path := tmp_path_factory.getbasetemp() / f"any.{suffix}")
    assert read_back(path).to_dict("list") == frame.to_dict("list")


def test_a_line_break_from_windows_reads_back_from_a_sheet(tmp_path):
    write_table([pd.DataFrame({"note": ["two\r\nlines"], "n": 1})], tmp_path / "out.xlsx")
    assert read_back(tmp_path / "out.xlsx")["note"].tolist() == ["two\nlines"]


def test_json_has_no_infinity(tmp_path):
    values = [np.inf, -np.inf, np.nan, 0.1]
    write_table([pd.DataFrame({"x": values})], path := tmp_path / "out.jsonl")
    rows = [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]
    assert [row["x"] for row in rows] == ["Infinity", "-Infinity", None, 0.1]
    np.testing.assert_array_equal(as_table(read_back(path)).numbers[:, 0], values)


def test_nested_cells_pass_through_whole(tmp_path):
    vector, pairs = (np.arange(2000) / 7).tolist(), pa.map_(pa.string(), pa.int8())
    columns = {"list": [vector], "struct": [{"a": 1}], "map": pa.array([[("k", 2)]], pairs)}
    frame, expected = pa.table(columns).to_pandas(), [vector, {"a": 1}, [["k", 2]]]
    write_table([frame], tmp_path / "out.csv")
    assert list(map(json.loads, read_back(tmp_path / "out.csv").iloc[0])) == expected
    write_table([frame], tmp_path / "out.parquet")
    (row,) = parquet.read_table(tmp_path / "out.parquet").to_pylist()
    assert [row["list"], row["struct"], json.loads(row["map"])] == expected


def ids_in(path):
    match path.suffix:
        case ".csv":
            return [line.split(",")[0] or None for line in path.read_text().splitlines()[1:]]
        case ".xlsx":
            return [cell.value for cell in openpyxl.load_workbook(path).active["A"][1:]]
        case ".jsonl":
            cells = [json.loads(line)["id"] for line in path.read_text().splitlines()]
        case suffix:
            cells = (pd.read_feather if suffix == ".feather" else pd.read_parquet)(path)["id"]
    return [None if pd.isna(cell) else str(cell) for cell in cells]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "feather", "jsonl"])
@pytest.mark.parametrize(
    "chunks",
    [
        [pd.Series([LONG]), pd.Series([None, -LONG], dtype="Int64")],
        [pd.Series([None, 2**64 - 1], dtype="UInt64")],
        [pd.Series([None, LONG], dtype=pd.ArrowDtype(pa.int64()))],
        [pd.Series([None], dtype=object), pd.Series([LONG, None, 10**30 + 1], dtype=object)],
        [pd.Series(pd.Categorical.from_codes([0, -1], [LONG]))],
        [pd.Series([Decimal(LONG), None]), pd.Series([Decimal(10**30 + 1)])],
        [pd.Series(["A7", LONG, None]), pd.Series([LONG])],
    ],
    ids=["nullable", "unsigned", "arrow", "objects", "categories", "decimals", "mixed"],
)
def test_long_integers_stay_exact(tmp_path, suffix, chunks):
    frames = [pd.DataFrame({"id": chunk, "code_1": 0.5}) for chunk in chunks]
    given = [None if pd.isna(c) else str(c) for chunk in chunks for c in chunk.astype(object)]
    assert write_table(frames, path := tmp_path / f"out.{suffix}") == len(given)
    assert ids_in(path) == given


def test_what_a_typed_format_cannot_hold_is_refused(tmp_path):
    with pytest.raises(InputError, match="mixed types"):
        write_table([pd.DataFrame({"id": [cell]}) for cell in (1, "007")], tmp_path / "out.pq")
    with pytest.raises(InputError, match="two columns are named 'code_1'"):
        write_table([pd.concat(FRAMES * 2, axis=1)], tmp_path / "out.pq")


@pytest.mark.parametrize(
    ("name", "read"), [("a.pq", parquet), ("a.PARQUET", parquet), ("a.arrow", feather)]
)
def test_a_binary_suffix_gives_its_format(tmp_path, name, read):
    write_table(FRAMES * 2, tmp_path / name)
    assert read.read_table(tmp_path / name).to_pydict() == {"code_1": [0.5, 0.5]}


@pytest.mark.parametrize("name", ["a", "a.txt", "a.CSV", "a.tsv", "a.gz", "a.txt.gz", "a.tsv.gz"])
def test_a_text_suffix_gives_text(tmp_path, name):
    check_output(str(path := tmp_path / name))
    write_table(FRAMES, path)
    assert (gzip.decompress if ".gz" in name else bytes)(path.read_bytes()).decode() == TEXT


@pytest.mark.parametrize("name", ["a.xls", "a.json", "a.npy", "a.csv.zip", "a.parquet.gz"])
def test_an_unknown_suffix_is_refused(tmp_path, name):
    with pytest.raises(InputError, match=f"{name} does not end in a format"):
        check_output(str(tmp_path / name))


def test_an_input_folder_is_left_as_it_is(tmp_path):
    (part := tmp_path / "rows" / "year=1" / "part.parquet").parent.mkdir(parents=True)
    part.touch()
    (link := tmp_path / "link.parquet").symlink_to(part)
    for output in (part, link, part.with_name("new.parquet")):
        with pytest.raises(InputError, match="a part of the input folder"):
            check_output(str(output), str(tmp_path / "rows"))
    check_output(str(tmp_path / "rows.parquet"), str(tmp_path / "rows"))


def test_integers_are_not_quoted_beside_text_that_is(capsys):
    write_frames([pd.DataFrame({"n": pd.array([2**62, None], "Int64"), "x": "$1,200"})], None)
    assert capsys.readouterr().out == f'n,x\n{2**62},"$1,200"\n,"$1,200"\n'
