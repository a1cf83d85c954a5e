from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from lightning_rbm import InputError, RBMDataModule
from lightning_rbm.errors import DataWarning
from lightning_rbm.io import formats
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.schema.fitting import fit_schema

LONG = 1234567890123456789


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write(table)


WRITERS = {"parquet": parquet.write_table, "feather": feather.write_feather, "arrow": write_stream}


@pytest.fixture(params=[False, True], ids=["whole", "in chunks"])
def read(request, monkeypatch):
    monkeypatch.setattr(formats, "_CHUNK_ROWS", 2)

    def read(path):
        frames = formats.read_rows(str(path), ReadOptions(), (), request.param)
        return pd.concat(frames, ignore_index=True)

    return read


def cells(column):
    return [None if pd.isna(cell) else cell for cell in column.astype(object)]


def fingerprint(rows):
    return RBMDataModule(rows, label="label").source.fingerprint


@pytest.fixture
def spark(shop, tmp_path):
    (folder := tmp_path / "shop.2024").mkdir()  # Neither its name nor a suffix tells the format.
    for n in range(16):  # The last is empty.
        shop[10 * n : 10 * n + 10].to_parquet(folder / f"part-{n}.snappy.parquet", index=False)
        (folder / f".part-{n}.snappy.parquet.crc").write_bytes(b"crc")
    (folder / "_SUCCESS").touch()
    return folder


def test_a_folder_is_its_parts_in_natural_order(spark, shop, read, monkeypatch):
    monkeypatch.chdir(spark)
    assert fingerprint(spark) == fingerprint(read(".")) == fingerprint(shop)
    assert formats.known_cells(str(spark)) == shop.size


def test_a_large_folder_is_sampled(spark, monkeypatch):
    monkeypatch.setattr("lightning_rbm.schema.source.LARGE_CELLS", 400)
    monkeypatch.setattr("lightning_rbm.schema.source.SAMPLE_CELLS", 400)
    source = RBMDataModule(spark, label="label").source
    assert len(source.table) < source.n_rows == len(source.labels) == 150


def test_hive_partitions_keep_their_spelling(tmp_path, read):
    frame = pd.DataFrame({"x": [1, 2, 3], "zip": ["007", "a/é b", None], "n": [LONG, 2, 10]})
    frame.astype({"n": "Int64"}).to_parquet(tmp_path / "k=v", partition_cols=["zip", "n"])
    found = read(tmp_path / "k=v").sort_values("x")
    assert {name: cells(found[name]) for name in found} == {
        "x": [1, 2, 3],
        "zip": ["007", "a/é b", None],
        "n": [str(LONG), "2", "10"],
    }


def test_parts_whose_columns_differ(tmp_path, read):
    parquet.write_table(pa.table({"a": [None], "b": [1]}), tmp_path / "0.parquet")
    parquet.write_table(pa.table({"c": ["x"], "b": [2.5], "a": [LONG]}), tmp_path / "1.parquet")
    found = read(tmp_path)
    assert [cells(found[name]) for name in "abc"] == [[None, LONG], [1, 2.5], [None, "x"]]


def test_parts_keep_their_index_and_categories(tmp_path, read):
    for start, kind in ((5, "a"), (20, "b")):
        index = pd.RangeIndex(start, start + 3, name="id")
        part = pd.DataFrame({"kind": pd.Categorical([kind] * 3)}, index)
        part.to_parquet(tmp_path / f"{start}.parquet")
    assert read(tmp_path)["id"].tolist() == [5, 6, 7, 20, 21, 22]
    assert RBMDataModule(tmp_path).source.table.as_given("kind").dtype == "category"


@pytest.mark.parametrize(
    ("name", "message"),
    [("_SUCCESS", "no Parquet files"), ("_delta_log", "Delta table"), ("a.csv", r"a\.csv")],
)
def test_a_folder_of_something_else(tmp_path, read, name, message):
    (tmp_path / name).write_text("a,b\n1,2\n3,4\n")
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_a_late_timestamp_from_spark(tmp_path, read):
    table = pa.table({"until": np.array(["9999-12-31"], "datetime64[us]")})
    parquet.write_table(table, tmp_path / "a.parquet", flavor="spark", store_schema=False)
    assert read(tmp_path / "a.parquet")["until"][0].year == 9999


@pytest.mark.parametrize("suffix", WRITERS)
class TestEachFormat:
    @pytest.fixture
    def saved(self, tmp_path, suffix):
        def saved(columns):
            WRITERS[suffix](pa.table(columns), tmp_path / f"table.{suffix}")
            return tmp_path / f"table.{suffix}"

        return saved

    def test_it_is_the_frame_that_was_saved(self, saved, shop_with_ids):
        shop = shop_with_ids
        assert fingerprint(saved(shop.set_index("customer_id"))) == fingerprint(shop)

    def test_long_integers_beside_a_null_stay_exact(self, saved, read):
        columns = {"signed": [LONG, LONG + 1, None], "decimal": [Decimal(LONG), None, Decimal(1)]}
        unsigned = [2**64 - 1, None, 1]
        found = read(saved(columns | {"unsigned": pa.array(unsigned, pa.uint64())}))
        assert {name: cells(found[name]) for name in found} == columns | {"unsigned": unsigned}

    def test_binary_columns_are_left_out_unless_they_are_text(self, saved, read):
        columns = {"photo": [b"a", None, b"\xff\xd8"], "word": ["é".encode(), b"b", None]}
        with pytest.warns(DataWarning, match=r"binary values: 'photo'\."):
            table = RBMDataModule(read(saved(columns | {"x": [1, 2, 3]}))).source.table
        assert table.names == ("word", "x")
        assert cells(table.text["word"]) == ["é", "b", None]

    def test_lists_structs_and_maps_are_left_out(self, saved):
        columns = {
            "tags": [None, ["a"], []],
            "pair": pa.array([[1, 2]] * 3, pa.list_(pa.int8(), 2)),
            "address": [{"town": "Oslo"}] * 3,
            "counts": pa.array([[("k", 1)]] * 3, pa.map_(pa.string(), pa.int8())),
        }
        data = RBMDataModule(saved(columns | {"x": [1.5, 2, 3]}))
        with pytest.warns(
            DataWarning, match="lists or records: 'tags', 'pair', 'address', 'counts'"
        ):
            schema = fit_schema(data.source, data.columns, np.arange(3), "auto")
        assert schema.columns == ["x"]
        # Models that took such cells for categories need this spelling.
        assert cells(data.source.table.text["tags"]) == [None, "['a']", "[]"]

    def test_no_rows(self, saved, shop):
        with pytest.raises(InputError, match="no rows"):
            fingerprint(saved(shop[:0]))


@pytest.mark.parametrize("write", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_the_types_that_polars_writes(tmp_path, read, write):
    columns = {"photo": [b"\xff\xd8", None], "bytes": ["é".encode(), None], "text": ["a", None]}
    frame = pl.DataFrame(columns).with_columns(kind=pl.Series(["u", None], dtype=pl.Categorical))
    getattr(frame, write)(path := tmp_path / ("a.parquet" if "parquet" in write else "a.arrow"))
    with pytest.warns(DataWarning, match=r"binary values: 'photo'\."):
        table = RBMDataModule(read(path).assign(x=1)).source.table
    assert {name: cells(text) for name, text in table.text.items()} == {
        "bytes": ["é", None],
        "text": ["a", None],
        "kind": ["u", None],
    }


def test_feather_that_unpacks_past_the_limit(tmp_path, monkeypatch):
    pd.DataFrame({"a": np.zeros(5000)}).to_feather(tmp_path / "big.feather", compression="zstd")
    monkeypatch.setattr("lightning_rbm.io.table.MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="the limit of"):
        fingerprint(tmp_path / "big.feather")
