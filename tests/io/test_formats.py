import gzip
from types import SimpleNamespace

import arff
import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat
from sklearn import datasets

from lightning_rbm import InputError, RBMDataModule
from lightning_rbm.schema.fitting import fit_schema


def source(path, label="label", **options):
    return RBMDataModule(path, label=label, **options).source


def test_arff(shop, tmp_path):
    kinds = {"region": ["North", "South", "Île"], "label": "STRING", "member": ["0", "1"]}
    attributes = [(name, kinds.get(name, "NUMERIC")) for name in shop]
    rows = shop.astype(object).where(shop.notna(), None).to_numpy().tolist()
    text = arff.dumps({"relation": "shop", "attributes": attributes, "data": rows})
    (tmp_path / "shop.arff").write_text(text, encoding="utf-8", newline="\r\n")
    data = RBMDataModule(tmp_path / "shop.arff", label="label")
    assert data.source.fingerprint == source(shop).fingerprint
    schema = fit_schema(data.source, data.columns, np.arange(len(shop)), "auto")
    assert [column.name for column in schema.views[0].categories] == ["member", "region"]


def test_dense_and_sparse_matrices_with_labels_in_a_file_of_their_own(tmp_path):
    matrix = np.array([[0, 1.5], [2, 0], [0, 0]])
    np.save(tmp_path / "rows.npy", matrix)
    np.save(tmp_path / "labels.npy", np.array([7, 3, 7]))
    sparse.save_npz(tmp_path / "rows.npz", sparse.coo_matrix(matrix))
    labels = {"file": tmp_path / "labels.npy"}
    dense, thin = (source(tmp_path / name, labels) for name in ("rows.npy", "rows.npz"))
    np.testing.assert_array_equal(dense.table.numbers, matrix)
    np.testing.assert_array_equal(thin.table.numbers.toarray(), matrix)
    assert dense.labels.tolist() == thin.labels.tolist() == [1, 0, 1]


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "rows.npy", np.array([[{}, {}]], dtype=object))
    with pytest.raises(InputError, match=r"rows\.npy cannot be read"):
        source(tmp_path / "rows.npy", None)


@pytest.mark.parametrize(
    "suffix",
    [
        *("xlsx", "parquet", "arff", "npy", "npz", "mat", "csv.gz", "xls"),
        *("feather", "dta", "sav", "jsonl", "h5ad"),
    ],
)
def test_a_file_that_is_not_what_its_name_says(tmp_path, suffix):
    (tmp_path / f"table.{suffix}").write_text("a,b\n1,2\n" * 30)
    with pytest.raises(InputError, match=f"table.{suffix}"):
        source(tmp_path / f"table.{suffix}", None)


@pytest.mark.parametrize("suffix", ["rds", "RData", "sas7bdat", "json"])
def test_a_format_that_is_not_read_is_refused_by_name(tmp_path, suffix):
    (tmp_path / f"table.{suffix}").write_bytes(bytes(99))
    with pytest.raises(InputError, match=f"format .{suffix.lower()} is not read"):
        source(tmp_path / f"table.{suffix}", None)


def test_a_file_that_unpacks_past_the_limit(shop, tmp_path, monkeypatch):
    (tmp_path / "big.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 5000))
    shop.to_excel(tmp_path / "big.xlsx")
    monkeypatch.setattr("lightning_rbm.io.table.MAX_BYTES", 10_000)
    savemat(tmp_path / "big.mat", {"X": np.zeros((100, 100))}, do_compression=True)
    for name in ("big.csv.gz", "big.xlsx", "big.mat"):
        with pytest.raises(InputError, match="the limit of"):
            source(tmp_path / name)


def test_openml(shop, monkeypatch):
    def fetch_openml(*, data_id, as_frame, **_):
        if data_id != 61:
            raise OSError("no route")
        return SimpleNamespace(frame=shop, target_names=["label"])

    monkeypatch.setattr(datasets, "fetch_openml", fetch_openml)
    assert source("openml:61", "target").target.classes == ("loyal", "thrifty", "young")
    assert source("openml:61", None).label_columns == ("target",)
    with pytest.raises(InputError, match="openml:62 cannot be fetched: no route"):
        source("openml:62")
