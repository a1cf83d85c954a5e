import gzip

import numpy as np
import pytest

from lightning_rbm import InputError, RBMDataModule

CLEAN = (
    "size,weight,café,label\n"
    "1.5,1200,crème brûlée,007\n"
    "2.25,,thé glacé,12\n"
    "-3.5,980.5,crème brûlée,007\n"
    "4.75,15,thé glacé,12\n"
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", label="label", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return RBMDataModule(path, label=label, **options).source

    return read


def with_line(index, line):
    lines = CLEAN.splitlines(keepends=True)
    return "".join([*lines[:index], line + "\n", *lines[index:]])


def test_a_clean_file(read):
    source = read(CLEAN)
    assert source.table.names == ("size", "weight", "café", "label")
    np.testing.assert_array_equal(
        source.table.numbers[:, :2], [[1.5, 1200], [2.25, np.nan], [-3.5, 980.5], [4.75, 15]]
    )
    assert list(source.table.text["café"]) == ["crème brûlée", "thé glacé"] * 2
    assert source.target.classes == ("007", "12")


QUESTIONS = 'How large?,"How heavy,\nin grams?",Which café?,Label'
IMPORT_IDS = ",".join(f'"{{""ImportId"":""QID{n}"",""timeZone"":""UTC""}}"' for n in range(4))
SAME = {
    "Qualtrics": with_line(1, f"{QUESTIONS}\n{IMPORT_IDS}"),
    "Qualtrics with an empty row": with_line(1, f"{QUESTIONS}\n,,,\n{IMPORT_IDS}"),
    "Qualtrics without its questions": with_line(1, IMPORT_IDS),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "grouped thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "quoted thousands": CLEAN.replace("1200", '"1,200"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "spaces around cells": CLEAN.replace(",", " , "),
    "question mark": CLEAN.replace(",,", ",?,"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "empty line": with_line(2, ""),
    "line of spaces": with_line(2, "   "),
    "empty row": with_line(2, ",,,") + ",,,\n",
    "title": "Sales, by shop\n\n" + CLEAN,
    "title from a spreadsheet": "Sales,,,\n,,,\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, content):
    assert read(content).fingerprint == read(CLEAN).fingerprint


def test_floats_are_read_to_the_last_bit(read):
    values = np.random.default_rng(0).lognormal(0, 20, 500).tolist()
    content = "x,y\n" + "".join(f"{value!r},1\n" for value in values)
    assert read(content, label=None).table.numbers[:, 0].tolist() == values


def test_gzip_and_a_named_encoding(read):
    expected = read(CLEAN).fingerprint
    assert read(gzip.compress(CLEAN.encode()), "table.csv.gz").fingerprint == expected
    assert read(CLEAN.encode("cp1252"), encoding="cp1252").fingerprint == expected


def test_a_changed_cell_changes_the_fingerprint(read):
    changes = [CLEAN, CLEAN.replace("15", "16"), CLEAN.replace("thé", "the"), CLEAN[:-3] + "007"]
    assert len({read(content).fingerprint for content in changes}) == len(changes)


@pytest.mark.parametrize(
    ("content", "message", "options", "first_row"),
    [
        ("5.1,3.5\n4.9,3.1\n", "`header=False`", {"header": False}, [5.1, 3.5]),
        ("a,b\ncm,kg\n1,2\n3,4\n", "`skip_lines=2`", {"skip_lines": 2}, [1, 2]),
        ("a;b\n1,234;2\n3,500;4\n", "`decimal=','`", {"decimal": ","}, [1.234, 2]),
        ("a;b\n1,234;2\n3,500;4\n", r"`decimal='\.'`", {"decimal": "."}, [1234, 2]),
        ("a;b\n3.261;1,5\n0.167;2,5\n", "'0.167' has a point", {"decimal": ","}, [3.261, 1.5]),
        (
            "  a    b\n1.5    2\n  3   40\n",
            "`separator='space'`",
            {"separator": "space"},
            [1.5, 2],
        ),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(
    read, content, message, options, first_row
):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read(content, label=None)
    assert read(content, label=None, **options).table.numbers[0].tolist() == first_row


def test_a_column_of_ticked_choices_does_not_turn_points_into_thousands(read):
    content = 'length,choices\n3.261,"1,2"\n4.100,"2,3"\n'
    with pytest.raises(InputError, match=r"'3\.261' has a point\. Give `decimal="):
        read(content, label=None)
    table = read(content, label=None, decimal=".").table
    assert table.numbers[:, 0].tolist() == [3.261, 4.1]
    assert list(table.text["choices"]) == ["1,2", "2,3"]


@pytest.mark.parametrize(
    "content",
    [
        '"size" "pet name"\n"a" 1.5 "big dog"\n"b" NA "cat"\n',
        '"size","pet name"\n"a",1.5,"big dog"\n"b",NA,"cat"\n',
        '"size"\t"pet name"\n"a"\t1.5\t"big dog"\n"b"\tNA\t"cat"\n',
        '"";"size";"pet name"\n"a";1,5;"big dog"\n"b";NA;"cat"\n',
        "size\tpet name\tmore\na\t1.5\tbig dog\t1\nb\tNA\tcat\t2\n",
    ],
    ids=["write.table", "commas", "tabs", "write.csv2", "unquoted"],
)
def test_a_table_as_r_writes_it(read, content):
    table = read(content, label=None).table
    assert table.names[:3] == ("Unnamed: 0", "size", "pet name")
    np.testing.assert_array_equal(table.numbers[:, 1], [1.5, np.nan])
    assert [list(table.text[name]) for name in table.text] == [["a", "b"], ["big dog", "cat"]]


@pytest.mark.parametrize(
    ("content", "first_row", "warning"),
    [
        ("a;b\n4.500;2\n", [4.5, 2], "'4.500' is read as 4.5"),
        ("a;b\n4.500;2\nNA;3\n", [4.5, 2], "'4.500' is read as 4.5"),
        ('a,b\n"4,500",2\n', [4500, 2], "'4,500' is read as 4500"),
        ("a,b\n4.500,2\n", [4.5, 2], ""),
        ("a;b\n4.500;2.5\n", [4.5, 2.5], ""),
        ("a;b\n4,500;2.5\n", [4500, 2.5], ""),
        ("a;b\n4.500;2,5\n", [4500, 2.5], ""),
        ("a;b;c\n4.500;2;12,50 €\n", [4500, 2], ""),
        ('a,b\n"12,34,567",2\n', [1234567, 2], ""),
    ],
)
def test_an_unclear_number_follows_the_others_or_warns(read, warned, content, first_row, warning):
    assert read(content, label=None).table.numbers[0, :2].tolist() == first_row
    message = warned()
    assert warning in message if warning else not message


@pytest.mark.parametrize("n_before", [0, 300])
@pytest.mark.parametrize(
    ("written", "cell"),
    [
        (r'"say \"hi\", then go"', 'say "hi", then go'),
        (r'"12\""', '12"'),
        (r'"a\", b"', 'a", b'),
        ('"\\"one\\"\ntwo \\"2\\""', '"one"\ntwo "2"'),
        (r'"\"C:\\\""', '"C:\\"'),
        # By the standard, a backslash is a character like any other.
        (r'"C:\dir\"', "C:\\dir\\"),
        (r'"a\""b"', r"a\"b"),
        ('"a\\""\nb"', 'a\\"\nb'),
        (r'{"k": "a\"b"}', r'{"k": "a\"b"}'),
        ('5" pipe', '5" pipe'),
    ],
)
def test_a_quote_may_be_escaped_as_spark_does_it(read, n_before, written, cell):
    content = "n,note,m\n" + "0,plain,1\n" * n_before + f'1,{written},2\n3,"x, y",4\n5,a\\b,6\n'
    table = read(content, label=None).table
    assert table.as_given("note").tolist()[n_before:] == [cell, "x, y", "a\\b"]
    assert table.as_given("m").tolist()[n_before:] == [2, 4, 6]


def test_one_column_with_separators_inside_its_quotes(read):
    table = read('note\n"a, b"\n"c; d|e"\n"f"\n', label=None).table
    assert table.as_given("note").tolist() == ["a, b", "c; d|e", "f"]


def test_an_apostrophe_that_guards_a_formula_is_removed(read):
    table = read("'=id,price,town\n'-A1,'-$8.50,'s-Hertogenbosch\n''=B,'+,x\n", label=None).table
    assert {name: table.as_given(name).tolist() for name in table.names} == {
        "=id": ["-A1", "'=B"],
        "price": ["-$8.50", "+"],
        "town": ["'s-Hertogenbosch", "x"],
    }


def test_a_header_of_even_numbers_is_a_header(read):
    assert read("400,410,420\n3,1,2\n5,4,9\n", label=None).table.names == ("400", "410", "420")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "More than one column is called 'a'"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "row 3 has 3"),
        ("a,b\n" + "1,2\n" * 300 + "5,6,7\n", "cannot be read"),
        (bytes(range(256)) * 9, "not text"),
        ("a,b\n1,2\n3,4\0\n", "NUL"),
        ("shop,b\nx,2\ny,4\nTotal,6\n\n", "row of totals.*`skip_lines=4`"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "line 4 .* fewer cells"),
    ],
)
def test_a_broken_file_gets_a_message(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, label=None)
