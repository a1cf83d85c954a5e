"""Tables that are read in chunks, with the limits lowered until small ones count as large."""

import gzip
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from scipy import sparse

from lightning_rbm import (
    MCAE,
    DataWarning,
    ExpPCRBM,
    InputError,
    McrGRBM,
    RBMDataModule,
    RBMTransformer,
    load,
)
from lightning_rbm.data import dataset, storage
from lightning_rbm.io import delimited, formats
from lightning_rbm.io.options import ReadOptions
from lightning_rbm.io.reader import TableReader
from lightning_rbm.io.table import concat_tables
from lightning_rbm.io.writers import write_table
from lightning_rbm.schema import source

QUICK = {"epochs": 1, "steps_per_epoch": 2, "seed": 0}


@pytest.fixture(scope="module")
def saved(fit, shop_file, tmp_path_factory):
    """The folder of a clustering of the shop, which passes `customer_id` through."""
    rows, folder = (
        pd.read_csv(shop_file).assign(customer_id=range(150)),
        tmp_path_factory.mktemp("model"),
    )
    fit(MCAE(3, **QUICK), rows, label="label", id="customer_id").encoder.save(folder)
    return folder


@pytest.fixture
def in_chunks(monkeypatch):
    monkeypatch.setattr(formats, "_CHUNK_ROWS", 32)
    monkeypatch.setattr(delimited, "_CHUNK_LINES", 25)


@pytest.fixture
def large(in_chunks, monkeypatch):
    monkeypatch.setattr(source, "LARGE_CELLS", 400)
    monkeypatch.setattr(source, "SAMPLE_CELLS", 400)
    monkeypatch.setattr(storage, "PAGE_BYTES", 64)
    monkeypatch.setattr(storage, "OPEN_PAGES", 4)
    monkeypatch.setattr(dataset, "PAGE_BYTES", 64)


@pytest.fixture
def parquet(shop, tmp_path):
    shop.to_parquet(tmp_path / "shop.parquet")
    return tmp_path / "shop.parquet"


def chunks(path, views=None, **options):
    reader = TableReader(path, None, views or {}, ReadOptions(**options))
    return [chunk.table for chunk in reader.chunks()]


def assert_same_as_whole(path, **options):
    parts, whole = chunks(path, **options), RBMDataModule(path, **options).source.table
    assert len(parts) > 3
    joined = concat_tables(parts)
    assert joined.names == whole.names
    np.testing.assert_array_equal(joined.numbers, whole.numbers)
    assert {n: list(w.astype(str)) for n, w in joined.text.items()} == {
        n: list(w.astype(str)) for n, w in whole.text.items()
    }
    assert joined.row_numbers.tolist() == list(range(len(whole)))


@pytest.mark.parametrize(
    "options",
    [{}, {"sep": ";", "decimal": ",", "encoding": "utf-16"}, {"lineterminator": "\r\n\r\n"}],
    ids=["plain", "German", "blank lines"],
)
def test_text_in_chunks_is_the_text_read_whole(in_chunks, shop, tmp_path, options):
    shop["note"] = ['two\nlines, "quoted"', "5 in", None] * 50
    shop.to_csv(tmp_path / "shop.csv", index=False, **options)
    assert_same_as_whole(tmp_path / "shop.csv")


def test_a_last_column_that_is_empty_for_a_whole_chunk(in_chunks, shop, tmp_path):
    shop.loc[20:80, "visits"] = None
    shop[["spend", "visits"]].to_csv(tmp_path / "bare.csv", index=False, header=False)
    assert_same_as_whole(tmp_path / "bare.csv", header=False)


@pytest.mark.parametrize("index", ["customer_id", "row"])
def test_parquet_in_chunks_keeps_a_named_index(in_chunks, shop_with_ids, parquet, index):
    shop = shop_with_ids
    (shop.rename_axis(index) if index == "row" else shop.set_index(index)).to_parquet(parquet)
    assert_same_as_whole(parquet)
    assert chunks(parquet)[-1].names[0] == index


def test_views_in_files_of_their_own_stay_in_step(in_chunks, shop, tmp_path):
    np.save(tmp_path / "a.npy", shop[["spend", "visits"]])
    shop[["age", "region"]].to_csv(tmp_path / "b.csv", index=False)
    views = {"a": {"file": tmp_path / "a.npy"}, "b": {"file": tmp_path / "b.csv"}}
    assert_same_as_whole(None, views=views)
    for rows, message in ((149, "'a' has 150, 'b' has 149"), (40, "'b' ends long before 'a'")):
        shop[["age", "region"]][:rows].to_csv(tmp_path / "b.csv", index=False)
        with pytest.raises(InputError, match=message):
            chunks(None, views)


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("Total;9", r"line 102 .* totals"),
        ("1;2\n1;2;3\n1;2", "the header has 2 cells, but row 102 has 3"),
    ],
)
def test_a_fault_far_down_is_named_by_its_place(in_chunks, tmp_path, last_line, message):
    (tmp_path / "rows.csv").write_text("a;b\n" + "1;2\n" * 100 + last_line + "\n\n")
    with pytest.raises(InputError, match=message):
        chunks(tmp_path / "rows.csv")


def test_a_decimal_comma_far_down_is_read_unless_points_came_before(in_chunks, tmp_path):
    (tmp_path / "rows.csv").write_text("a;b\n" + "1;2\n" * 100 + "1;2,5\n")
    assert chunks(tmp_path / "rows.csv")[-1].numbers[-1].tolist() == [1, 2.5]
    (tmp_path / "rows.csv").write_text("a;b\n" + "1.5;2\n" * 100 + "1;2,5\n")
    with pytest.raises(InputError, match="decimal mark changes after row 100"):
        chunks(tmp_path / "rows.csv")


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_rbm.io.text.MAX_LINE_LENGTH", 1000)
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(b"a" * 5000))
    with pytest.raises(InputError, match="a line is past the limit"):
        chunks(tmp_path / "rows.csv.gz")


@pytest.mark.parametrize(
    "model",
    [
        lambda: MCAE(3, epochs=1, steps_per_epoch=10, block_rows=100, seed=0),
        lambda: McrGRBM(3, epochs=3, block_rows=100, seed=0),
        lambda: ExpPCRBM(epochs=1, steps_per_epoch=10, seed=0),
    ],
    ids=["neighbours", "partitions", "classify"],
)
def test_a_large_table_trains_from_disk(large, fit, model, parquet, shop, notices):
    model = fit(model(), parquet, label="label")
    data = model.data
    assert len(data.source.table) < 80
    assert isinstance(data.rows.views["all"].values, storage.ScratchFile)
    assert "read in chunks" in notices.text
    assert ("blocks are found in a sample of 100" in notices.text) != model.supervised
    assert model.scores.get("nmi", model.scores.get("accuracy")) > 0.8
    first = model.build_encoder().model.stacks[0].layers[0].weight
    assert not torch.equal(model.encoder.model.stacks[0].layers[0].weight, first)
    rows = np.random.default_rng(0).permutation(150)
    np.testing.assert_allclose(model.codes(rows), model.encoder.transform(shop)[rows], atol=1e-6)
    assert data.rows.missing["all"].count == 3


def test_a_large_array_trains_from_disk(large):
    rows = np.random.default_rng(0).integers(0, 2, (300, 10), dtype=np.uint8)
    transformer = RBMTransformer(4, max_epochs=2, random_state=0).fit(rows)
    assert {column.unit for column in transformer.encoder_.schema.views[0].numbers} == {"bernoulli"}
    assert transformer.transform(rows).shape == (300, 4)


def test_every_cell_of_a_large_table_is_checked_and_hashed(large, fit, shop, parquet):
    before = RBMDataModule(parquet).source
    unsampled = np.setdiff1d(np.arange(100, 150), before.table.row_numbers)[0]
    shop.loc[unsampled, "spend"] = np.inf
    shop.to_parquet(parquet)
    assert RBMDataModule(parquet).source.fingerprint != before.fingerprint
    with pytest.raises(InputError, match=f"'spend' is infinite in row {unsampled + 1}"):
        fit(MCAE(3), parquet, label="label")


def test_test_rows_of_a_large_table_never_reach_its_schema(large, fit, shop, parquet):
    data = fit(ExpPCRBM(**QUICK), parquet, label="label").data
    shop.loc[data.split.test, "spend"] *= -1
    shop.to_parquet(parquet)
    assert fit(ExpPCRBM(**QUICK), parquet, label="label").data.schema == data.schema


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "tsv", "parquet", "xlsx"])
def test_encode_streams_every_format(saved, large, lightning, shop_with_ids, suffix):
    shop_with_ids.to_parquet("rows.parquet")
    shop_with_ids.to_csv("rows.csv", index=False)
    expected = load(saved).encode(shop_with_ids)
    read = {"parquet": pd.read_parquet, "xlsx": pd.read_excel, "tsv": pd.read_table}
    for path in ("rows.parquet", "rows.csv"):
        lightning("encode", saved, path, "--output", f"codes.{suffix}")
        written = read.get(suffix, pd.read_csv)(f"codes.{suffix}").astype({"customer_id": int})
        pd.testing.assert_frame_equal(written, expected, check_dtype=False, atol=1e-6)


def test_a_bad_row_far_down_is_named_and_nothing_is_written(saved, large, refused, shop, tmp_path):
    shop.astype({"spend": object}).replace({shop.spend[120]: "lots"}).to_csv("new.csv", index=False)
    assert "row 121 has 'lots'" in refused("encode", saved, "new.csv", "--output", "codes.csv")
    assert not (tmp_path / "codes.csv").exists()


def test_the_commands_take_a_large_table(large, lightning, parquet, shop_with_ids):
    shop_with_ids.to_parquet(parquet)
    options = ["--data.label=label", "--data.id=customer_id", "--model.n_clusters=3"]
    printed = lightning(
        "fit",
        "-c",
        "cluster",
        "--data.path",
        parquet,
        *options,
        "--model.epochs=1",
    )
    assert "150 rows" in printed
    predicted = pd.read_csv(io.StringIO(lightning("predict", "--ckpt_path", "last")))
    assert predicted["customer_id"].tolist() == shop_with_ids["customer_id"].tolist()


def test_a_stray_blank_line_in_one_file_moves_no_row(in_chunks, shop, tmp_path):
    lines = shop[["spend", "visits"]].to_csv(index=False).splitlines(keepends=True)
    (tmp_path / "a.csv").write_text("".join([*lines[:40], "\n", *lines[40:]]))
    shop[["member", "country"]].to_csv(tmp_path / "b.csv", index=False)
    views = {view: {"file": tmp_path / f"{view}.csv"} for view in "ab"}
    joined = concat_tables(chunks(None, views))
    np.testing.assert_array_equal(joined.numbers, shop[["spend", "visits", "member", "country"]])


def test_a_sparse_view_beside_a_large_file_stays_sparse(large, parquet, tmp_path):
    sparse.save_npz(tmp_path / "words.npz", sparse.eye_array(150, format="coo"))
    views = {"words": {"file": tmp_path / "words.npz"}}
    assert sparse.issparse(RBMDataModule(parquet, views=views).source.table.numbers)
    assert sum(len(table) for table in chunks(parquet, views)) == 150


def test_categories_that_differ_between_row_groups(large, fit, shop, parquet, tmp_path):
    shop["code"] = (np.arange(150) // 50 * 10).astype(str)
    parts = [pa.table(shop[n : n + 50].astype({"code": "category"})) for n in (0, 50, 100)]
    with pq.ParquetWriter(parquet, parts[0].schema) as writer:
        for part in parts:
            writer.write_table(part)
    (view,) = fit(MCAE(3, readout="kmeans", **QUICK), parquet, label="label").data.schema.views
    assert [column.name for column in view.categories] == ["region", "code"]


def test_a_respelled_category_changes_the_fingerprint(large, shop, parquet):
    unsampled = np.setdiff1d(range(150), RBMDataModule(parquet).source.table.row_numbers)[0]
    found = set()
    for word in ("East", "Eest"):
        shop.loc[unsampled, "region"] = word
        shop.to_parquet(parquet)
        found.add(RBMDataModule(parquet).source.fingerprint)
    assert len(found) == 2


def test_a_very_long_cell(in_chunks, tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n" + "1,x\n" * 300 + f'2,"{"y" * 200_000}"\n')
    assert_same_as_whole(tmp_path / "rows.csv")


def test_ids_keep_their_digits_and_their_number(tmp_path):
    write_table([pd.DataFrame({"id": [12345678901, None], "code_1": 0.5})], tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "id,code_1\n12345678901,0.5\n,0.5\n"
    frames = [pd.DataFrame({"id": pd.Categorical([*map(str, range(n))])}) for n in (2, 300)]
    assert write_table(frames, tmp_path / "out.parquet") == 302


def test_the_sample_misses_no_rare_category(large, fit, shop, parquet):
    unsampled = np.setdiff1d(range(150), RBMDataModule(parquet).source.table.row_numbers)[-1]
    shop.loc[unsampled, "region"] = "East"
    shop.to_parquet(parquet)
    with pytest.warns(DataWarning, match="very rare.*'East'"):
        data = fit(MCAE(3, readout="kmeans", **QUICK), parquet, label="label").data
    assert "East" in data.source.table.words["region"].distinct


@pytest.mark.system
def test_encode_ends_quietly_when_its_reader_does(saved, shop, tmp_path):
    pd.concat([shop] * 20).to_csv(tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-m", "lightning_rbm", "encode", saved, tmp_path / "rows.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_huge_file_beside_a_sparse_view_is_refused_unread(tmp_path):
    sparse.save_npz(tmp_path / "words.npz", sparse.eye_array(150, format="coo"))
    np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, (3_000_000, 100))
    data = RBMDataModule(tmp_path / "rows.npy", views={"words": {"file": tmp_path / "words.npz"}})
    with pytest.raises(InputError, match="300,000,000 cells, and 200,000,000 is the limit"):
        data.source  # noqa: B018


def test_ids_and_copies_are_grouped_across_chunks(large, shop, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "SAMPLE_CELLS", 1200)
    rows = shop.assign(person_id=np.arange(150) // 3)
    pd.concat([rows, rows.assign(person_id=rows["person_id"] + 50)]).to_parquet(tmp_path / "t.pq")
    data = RBMDataModule(tmp_path / "t.pq", "label", id="person_id")
    with pytest.warns(DataWarning, match="rows repeat"):
        ExpPCRBM(**QUICK).prepare_to_fit(data)
    assert data.source.is_large
    assert data.prepared.groups.numbers.tolist() == 2 * (np.arange(150) // 3).tolist()


def test_a_series_of_groups_is_not_cut_down_to_the_sample(large, shop_with_ids, parquet):
    shop_with_ids.to_parquet(parquet)
    groups = pd.Series(np.arange(150) // 3, shop_with_ids["customer_id"])
    data = RBMDataModule(parquet, "label", id="customer_id", group=groups)
    ExpPCRBM(**QUICK).prepare_to_fit(data)
    assert data.prepared.groups.numbers.tolist() == groups.tolist()


@pytest.mark.parametrize("ids", [np.arange(150)[::-1], [f"C{n}" for n in range(150)]])
def test_series_are_aligned_by_id_as_in_a_small_table(large, shop_with_ids, parquet, ids):
    rows = shop_with_ids.assign(customer_id=ids, home=np.arange(150) // 3, size=np.arange(1, 151))
    rows.drop(columns=["label", "home", "size"]).to_parquet(parquet)
    by_id = rows.set_index("customer_id").sort_index()
    given = {"group": by_id["home"], "sample_weight": by_id["size"]}
    data = RBMDataModule(parquet, by_id["label"], id="customer_id", **given)
    ExpPCRBM(**QUICK).prepare_to_fit(data)
    assert data.source.is_large
    assert list(data.source.target.decode(data.source.labels)) == rows["label"].tolist()
    assert data.prepared.groups.numbers.tolist() == rows["home"].tolist()
    assert data.weights == pytest.approx(rows["size"] / rows["size"].mean())


def test_ids_that_count_from_zero_are_not_taken_for_a_default_index(shop_with_ids):
    rows = shop_with_ids.assign(customer_id=np.arange(150)[::-1])
    labels = rows.set_index("customer_id").sort_index()["label"]
    read = RBMDataModule(rows.drop(columns="label"), labels, id="customer_id").source
    assert list(read.target.decode(read.labels)) == rows["label"].tolist()
