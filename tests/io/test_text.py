import gzip
import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

from lightning_rbm import InputError, RBMDataModule
from lightning_rbm.errors import DataWarning
from lightning_rbm.io import text

WESTERN = ["Málaga", "Zürich", "São Paulo", "Besançon", "Genève"]
TOWNS = {
    "cp1252": WESTERN,
    "cp1250": ["Kraków", "Łódź", "Gdańsk", "Plzeň", "Wrocław"],
    "cp1251": ["Москва", "Казань", "Самара", "Новосибирск"],
    "shift_jis": ["東京", "大阪", "名古屋", "さっぽろ"],
    **dict.fromkeys(["utf-16", "utf-16-le", "utf-16-be", "utf-32"], WESTERN),
}


def table(towns, first="id"):
    return f"{first},town\n" + "".join(f"{n},{town}\n" for n, town in enumerate(towns))


@pytest.fixture
def decoded(tmp_path):
    def decoded(content, encoding=None):
        (tmp_path / "table.csv").write_bytes(content)
        return "".join(text.text_lines(tmp_path / "table.csv", encoding))

    return decoded


def test_valid_utf8_is_read_as_utf8(decoded):
    words = {town for towns in TOWNS.values() for town in towns} | {"£5", "20°C", "µg", "🙂"}
    words |= {"+AOk-", "~{ab~}"}  # ASCII that looks like UTF-7 and HZ.
    for word in words:
        for towns in ([word], [word, "Oslo", "Lima"] * 200, ["Oslo"] * 200 + [word]):
            assert decoded(table(towns).encode()) == table(towns)


@pytest.mark.parametrize("encoding", TOWNS)
def test_other_encodings_and_only_a_code_page_is_a_guess(decoded, warned, encoding):
    content = table(TOWNS[encoding] * 9)
    assert decoded(content.encode(encoding), encoding) == content
    assert not warned()
    assert decoded(content.encode(encoding)) == content
    assert ("a guess" in warned()) != encoding.startswith("utf")


@pytest.mark.parametrize("town", ["Málaga", "Zürich", "São Paulo", "Besançon", "café"])
def test_one_row_of_cp1252(decoded, town):
    with pytest.warns(DataWarning, match="a guess.*`encoding`"):
        assert decoded(table([town]).encode("cp1252")) == table([town])


def test_the_first_accent_comes_late(decoded):
    content = "id,town\n" + f"1,{'London ' * 30}\n" * 100_000 + "2,Genève\n3,Málaga\n"
    assert decoded(content.encode())[-18:] == content[-18:]
    with pytest.warns(DataWarning, match="read as cp1252"):
        assert decoded(content.encode("cp1252"))[-18:] == content[-18:]


def test_past_what_is_examined_utf8_is_read_and_nothing_is_misread(decoded, monkeypatch):
    monkeypatch.setattr(text, "_DETECTED_BYTES", 100)
    content = table(["Oslo"] * 50 + ["Genève"])
    assert decoded(content.encode()) == content
    with pytest.raises(InputError, match="Set `encoding`"):
        decoded(content.encode("cp1252"))


@pytest.mark.parametrize("first", ["BMI", "MZ", "ID3", "PAR1", "OTTO"])
def test_a_column_named_like_a_binary_signature(decoded, first):
    content = table(WESTERN * 9, first)
    assert decoded(content.encode()) == content
    with pytest.raises(InputError, match="Set `encoding`"):
        decoded(content.encode("cp1252"))


def test_a_control_character_may_be_the_separator(decoded):
    assert decoded(b"a\x01b\n1\x012\n") == "a\x01b\n1\x012\n"


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", table(WESTERN * 900))
    return content.getvalue()


NOISE = np.random.default_rng(0).bytes(3000)
BINARIES = {
    "zip": zipped(),
    "gzip": gzip.compress(table(WESTERN).encode()),
    "png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + NOISE,
    "xls": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(16) + NOISE,
    "parquet": pd.DataFrame({"a": [1, 2]}).to_parquet(),
    "pickle": pickle.dumps(np.eye(3)),
    "dbase": b"\x03\x7c\x01\x01\x02\0\0\0" + b" Oslo      12.5" * 900,
    "noise": NOISE,
}


@pytest.mark.parametrize("encoding", [None, "utf-8", "latin-1"])
@pytest.mark.parametrize("kind", BINARIES)
def test_a_binary_file_is_never_told_to_set_an_encoding(tmp_path, kind, encoding):
    (tmp_path / "table.csv").write_bytes(BINARIES[kind])
    with pytest.raises(InputError, match=r"table\.csv, the content is not text") as refusal:
        _ = RBMDataModule(tmp_path / "table.csv", encoding=encoding).source
    assert "`encoding`" not in str(refusal.value)
