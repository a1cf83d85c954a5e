import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from lightning_rbm import (
    MCAE,
    DataWarning,
    InputError,
    MCAEClusterer,
    PCRBMClassifier,
    RBMDataModule,
)
from lightning_rbm.io import delimited
from lightning_rbm.io.matrices import dense
from lightning_rbm.io.reader import TableReader

N = 60
IDS = [f"S{n:03}" for n in range(N)]
KIND = np.arange(N) % 3
GENES = pd.DataFrame({"sample": IDS, "g1": KIND + np.arange(N) / 500, "g2": np.arange(N) / 700})
PROTEINS = pd.DataFrame({"sample": IDS, "p1": 2 * KIND + np.arange(N) / 400, "p2": -1.5 * KIND})
LABELS = pd.DataFrame({"sample": IDS, "kind": np.array(list("ABC"))[KIND]})

WRITERS = {
    ".csv": lambda rows, path: rows.to_csv(path, index=False),
    ".tsv": lambda rows, path: rows.to_csv(path, index=False, sep="\t"),
    ".xlsx": lambda rows, path: rows.to_excel(path, index=False),
    ".parquet": lambda rows, path: rows.to_parquet(path, index=False),
    ".jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
}


def shuffled(rows, seed=0):
    return rows.sample(frac=1, random_state=seed)


@pytest.fixture
def file(tmp_path):
    def file(rows, name):
        WRITERS[(path := tmp_path / name).suffix](rows, path)
        return {"file": str(path)}

    return file


@pytest.fixture
def read(file):
    def read(proteins, genes=GENES, suffix=".csv", id="sample", **options):
        views = {"g": file(genes, "genes.csv"), "p": file(proteins, f"proteins{suffix}")}
        return RBMDataModule(views=views, id=id, **options).source

    return read


def cells(source, name):
    return dense(source.table.matrix([name]))[:, 0]


@pytest.mark.parametrize("suffix", WRITERS)
def test_views_and_labels_are_joined_on_the_id_in_any_format(read, file, suffix, notices, warned):
    source = read(shuffled(PROTEINS), suffix=suffix, label=file(shuffled(LABELS, 1), f"y{suffix}"))
    np.testing.assert_allclose(cells(source, "p/p1"), PROTEINS.p1)
    assert source.labels.tolist() == KIND.tolist()
    assert source.view_columns() == {"g": ["g/g1", "g/g2"], "p": ["p/p1", "p/p2"]}
    assert source.id_column == "sample"
    assert "all 60 rows match" in notices.text
    assert not warned()


def test_an_absent_id_is_a_missing_view_or_label(read, file, warned):
    labels = pd.concat([LABELS[20:], pd.DataFrame({"sample": ["other"], "kind": ["A"]})])
    source = read(shuffled(PROTEINS[10:]), GENES[:55], label=file(labels, "y.csv"))
    ids = source.table.merged(source.table.ids)
    assert (ids[:55].tolist(), sorted(ids)) == (IDS[:55], IDS)
    expected = PROTEINS[10:].set_index("sample").p1.reindex(ids)
    np.testing.assert_allclose(cells(source, "p/p1"), expected)
    assert np.isnan(cells(source, "g/g1")).tolist() == [False] * 55 + [True] * 5
    assert source.labels[:55].tolist() == [-1] * 20 + KIND[20:55].tolist()
    message = warned()
    for part in ("60 rows", "'g' has 55", "10 lack that view", "20 are unlabelled", "1 labels"):
        assert part in message


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([f"{n:03}" for n in range(N)], range(N)),
        (IDS, [name.lower() for name in IDS]),
        (range(N), np.arange(N) * 1.0),
        ([10**18 + n for n in range(N)], [10**18 + n for n in range(N)]),
        (["NA", *IDS[1:]], ["NA", *IDS[1:]]),
        ([f"1.{n}" for n in range(N)], [f"1.{n}" for n in range(N)]),
    ],
    ids=["leading zeros", "case", "floats", "19 digits", "NA", "1.1 and 1.10"],
)
def test_ids_match_across_types_and_stay_apart(read, ours, theirs):
    proteins = shuffled(PROTEINS.assign(sample=theirs)[1:])
    with pytest.warns(DataWarning, match="'p' has 59 of them"):
        source = read(proteins, GENES.assign(sample=ours), ".parquet")
    np.testing.assert_allclose(cells(source, "p/p1"), [np.nan, *PROTEINS.p1[1:]])


@pytest.mark.parametrize("id_column", ["Sample", 1, "g/sample"])
def test_the_id_may_be_named_in_any_way_that_a_column_may(read, id_column):
    source = read(shuffled(PROTEINS).rename(columns={"sample": "Specimen"}), id=id_column)
    np.testing.assert_allclose(cells(source, "p/p1"), PROTEINS.p1)
    assert source.view_columns()["p"] == ["p/p1", "p/p2"]


@pytest.mark.parametrize(
    ("proteins", "message"),
    [
        (pd.concat([PROTEINS, PROTEINS[3:4]]), "'p' has more than one row for 'S003'"),
        (PROTEINS.assign(sample=[*IDS[:2], *range(58)]), "only 2 of the 60 rows of 'g'"),
        (shuffled(PROTEINS.replace("S005", None)), "of 'p' has no id"),
    ],
)
def test_ids_that_cannot_be_joined(read, proteins, message):
    with pytest.raises(InputError, match=message):
        read(proteins)


def test_a_shorter_file_without_ids_cannot_be_joined(read):
    by_position = pytest.warns(DataWarning, match="matched by position")
    with by_position, pytest.raises(InputError, match="'p' has 59"):
        read(PROTEINS.drop(columns="sample")[1:])


def test_repeated_ids_in_one_order_still_go_by_position(read):
    twice = IDS[:30] * 2
    source = read(PROTEINS.assign(sample=twice), GENES.assign(sample=twice))
    np.testing.assert_allclose(cells(source, "p/p1"), PROTEINS.p1)


@pytest.mark.parametrize(
    ("ours", "theirs", "ids"),
    [
        ("sample", "sample", IDS),
        ("name", "name", IDS),
        ("name", "Specimen", IDS),
        ("no", "no", range(N)),
        ("row_id", "row_id", range(N)),
    ],
)
def test_without_the_option_ids_that_disagree_are_an_error(read, ours, theirs, ids):
    genes = GENES.assign(sample=ids).rename(columns={"sample": ours})
    proteins = PROTEINS.assign(sample=ids).rename(columns={"sample": theirs})
    assert read(proteins, genes, id=None).n_rows == N
    with pytest.raises(InputError, match=f"same order.*`id='{ours}'`"):
        read(shuffled(proteins), genes, id=None)
    if ours == theirs:
        with pytest.raises(InputError, match="same order"):
            read(shuffled(proteins).iloc[:, ::-1], genes.iloc[:, ::-1], id=None)


def test_measurements_under_one_name_are_no_ids(read):
    genes, proteins = (pd.DataFrame({"mean": rows.iloc[:, 1]}) for rows in (GENES, PROTEINS))
    assert read(shuffled(proteins), genes, id=None).n_rows == N


def test_a_matrix_follows_the_first_table_and_a_table_without_ids_warns(file, tmp_path, warned):
    sparse.save_npz(tmp_path / "m.npz", sparse.csr_array(GENES[["g1"]][:50].to_numpy()))
    views = {
        "m": {"file": tmp_path / "m.npz"},
        "p": file(shuffled(PROTEINS), "p.csv"),
        "q": file(PROTEINS[["p1", "p2"]][:50], "q.csv"),
    }
    source = RBMDataModule(GENES[:50], views=views, id="sample").source
    np.testing.assert_array_equal(cells(source, "m/1"), cells(source, "g1"))
    np.testing.assert_allclose(cells(source, "q/p1")[:50], cells(source, "p/p1")[:50])
    assert "'q' has no column 'sample', so its rows are matched by position" in warned()


def test_a_sheet_of_several_labels_needs_the_column(read, file):
    label = file(shuffled(LABELS.assign(age=1)), "y.csv")
    with pytest.raises(InputError, match=r"has 'kind', 'age'.*column: NAME"):
        read(PROTEINS, label=label)
    assert read(PROTEINS, label=label | {"column": "Kind"}).labels.tolist() == KIND.tolist()
    assert read(PROTEINS, label=shuffled(LABELS)).labels.tolist() == KIND.tolist()


def test_a_label_that_each_view_repeats_is_taken_from_any(read):
    proteins, genes = (rows.assign(kind=LABELS.kind) for rows in (PROTEINS, GENES))
    with pytest.warns(DataWarning, match="'g' has 40 of them"):
        source = read(proteins, genes[:40], label="kind")
    assert source.labels.tolist() == KIND.tolist()


def test_files_stream_only_while_their_ids_agree(file, monkeypatch, warned):
    monkeypatch.setattr(delimited, "_CHUNK_LINES", 10)

    def chunks(proteins):
        views = {"g": file(GENES, "g.csv"), "p": file(proteins, "p.csv")}
        return [
            chunk.table for chunk in TableReader(None, None, views, id_column="sample").chunks()
        ]

    assert len(chunks(PROTEINS)) > 4
    for proteins in (PROTEINS.iloc[[*range(58), 59, 58]], PROTEINS[:20]):
        (table,) = chunks(proteins)
        np.testing.assert_allclose(
            table.matrix(["p/p1"])[: len(proteins), 0], PROTEINS.p1[: len(proteins)]
        )
        assert ("'p' has 20 of them" in warned()) == (len(proteins) == 20)


@pytest.fixture(scope="module")
def encoder(fit):
    return fit(
        MCAE(3, epochs=3, seed=0), {"g": GENES, "p": shuffled(PROTEINS)}, id="sample"
    ).encoder


def test_an_encoder_joins_a_mapping_of_frames(encoder):
    expected = encoder.encode({"g": GENES, "p": PROTEINS})
    assert expected["sample"].tolist() == IDS
    assert adjusted_rand_score(KIND, expected.prediction) == 1
    for proteins in (
        shuffled(PROTEINS).reset_index(drop=True),
        shuffled(PROTEINS).set_index("sample"),
        pl.from_pandas(shuffled(PROTEINS)),
    ):
        pd.testing.assert_frame_equal(encoder.encode({"g": GENES, "p": proteins}), expected)

    genes, proteins = (rows.set_index(pd.Index(IDS)).iloc[:, 1:] for rows in (GENES, PROTEINS))
    with pytest.warns(DataWarning, match="on the index.*'g' has 50 of them"):
        by_index = encoder.encode({"g": genes[:50], "p": shuffled(proteins)})
    np.testing.assert_allclose(by_index.loc[IDS[:50]], expected.iloc[:50, 1:], atol=1e-5)
    assert sorted(by_index.index) == IDS


def test_a_mapping_may_leave_a_view_out_but_not_misspell_one(encoder, warned):
    blank = encoder.transform({"g": GENES, "p": PROTEINS.assign(p1=np.nan, p2=np.nan)})
    assert "No row has a usable value in 'p/p1', 'p/p2'" in warned()
    np.testing.assert_array_equal(encoder.transform({"g": GENES}), blank)
    assert "lack the view 'p'" in warned()
    assert encoder.impute({"g": GENES})[["p/p1", "p/p2"]].notna().all(axis=None)
    with pytest.raises(InputError, match="lack the columns 'p/p1', 'p/p2'"):
        encoder.transform({"g": GENES, "pp": PROTEINS})


def test_a_default_index_beside_another_goes_by_position(encoder, warned):
    genes, proteins = GENES.iloc[30:, 1:], PROTEINS.iloc[30:, 1:]
    codes = encoder.transform({"g": genes, "p": proteins.reset_index(drop=True)})
    assert "matched by position" in warned()
    np.testing.assert_array_equal(codes, encoder.transform({"g": genes, "p": proteins}))


def test_the_estimators_take_a_mapping():
    views = {"g": GENES.set_index("sample"), "p": shuffled(PROTEINS.set_index("sample"))}
    clusterer = MCAEClusterer(3, max_epochs=3, random_state=0).fit(views)
    assert adjusted_rand_score(KIND, clusterer.labels_) == 1
    labels = shuffled(LABELS.set_index("sample").kind, 1)
    classifier = PCRBMClassifier(max_epochs=2, random_state=0).fit(views, labels)
    assert classifier.predict(views).tolist() == LABELS.kind.tolist()


@pytest.mark.parametrize("ids", [IDS, range(100, 100 + N)], ids=["text", "numbers"])
def test_labels_that_are_indexed_by_the_id_are_joined_on_it(ids):
    labels, genes = (
        shuffled(LABELS.assign(sample=ids).set_index("sample").kind),
        GENES.assign(sample=ids),
    )
    for rows in (genes, {"g": genes}, {"g": genes.set_index("sample")}):
        assert RBMDataModule(rows, labels, id="sample").source.labels.tolist() == KIND.tolist()


def test_ids_under_another_name_are_found_by_their_values(read, file, warned):
    numbers = {"sample": range(1, N + 1)}
    proteins = shuffled(PROTEINS.assign(**numbers)).rename(columns={"sample": "patient"})
    np.testing.assert_allclose(cells(read(proteins, GENES.assign(**numbers)), "p/p1"), PROTEINS.p1)
    labels = shuffled(LABELS).rename(columns={"sample": "Specimen"}).iloc[:, ::-1]
    assert read(PROTEINS, label=file(labels, "y.csv")).labels.tolist() == KIND.tolist()
    assert not warned()
    # pandas' default index overlaps the ids by chance.
    counted = PROTEINS.assign(sample=range(N)).rename(columns={"sample": "Unnamed: 0"})
    np.testing.assert_allclose(cells(read(counted, GENES.assign(**numbers)), "p/p1"), PROTEINS.p1)
    assert "matched by position" in warned()


def test_encode_joins_on_the_models_id(encoder, file, lightning, refused):
    encoder.save("model")
    views = {"g": file(GENES, "g.csv"), "p": file(shuffled(PROTEINS), "p.parquet")}
    printed = pd.read_csv(io.StringIO(lightning("encode", "model", "--data.views", views)))
    expected = encoder.encode({"g": GENES, "p": PROTEINS})
    pd.testing.assert_frame_equal(printed, expected, check_dtype=False, atol=1e-5)
    assert "--data.id sample" in refused("fit", "--config", "cluster", "--data.views", views)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
@pytest.mark.parametrize("corner", ["gene", "sample"])
def test_features_in_rows(file, suffix, corner):
    path = file(GENES.set_index("sample").T.rename_axis(corner).reset_index(), f"t{suffix}")["file"]
    source = RBMDataModule(path, transpose=True, id="sample").source
    assert source.view_columns() == {"all": ["g1", "g2"]}
    np.testing.assert_allclose(source.table.matrix(["g1", "g2"]), GENES[["g1", "g2"]])
    assert source.table.merged(source.table.ids).tolist() == IDS

    views = {"g": {"file": path, "transpose": True}, "p": file(shuffled(PROTEINS), "p.csv")}
    source = RBMDataModule(views=views, id="sample").source
    np.testing.assert_allclose(cells(source, "p/p1"), PROTEINS.p1)


def test_features_in_rows_without_the_option_warn(warned):
    turned = GENES.set_index("sample").T
    RBMDataModule(turned.rename_axis("gene").reset_index()).source.view_columns()
    assert "`transpose=True`" in warned()
    for rows in (turned, turned.to_numpy()):
        table = RBMDataModule(rows, transpose=True).source.table
        np.testing.assert_array_equal(table.numbers[:, -2:], GENES[["g1", "g2"]])
