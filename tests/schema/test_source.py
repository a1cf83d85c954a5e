import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat

from lightning_rbm import DataWarning, InputError, RBMDataModule
from lightning_rbm.io.reader import TableReader
from lightning_rbm.schema.source import read_source
from lightning_rbm.schema.targets import UNLABELLED


def test_csv_parquet_and_a_frame_are_the_same_data(shop, shop_file, tmp_path):
    shop.to_parquet(tmp_path / "shop.parquet")
    places = (shop, shop_file, tmp_path / "shop.parquet")
    assert len({RBMDataModule(place, label="label").source.fingerprint for place in places}) == 1


def test_a_bundled_set_keeps_its_target_from_the_model_even_unasked():
    source = RBMDataModule("sklearn:iris").source
    assert (len(source.table), source.labels, source.label_columns) == (150, None, ("target",))
    assert RBMDataModule("sklearn:iris", label="target").source.target.classes == (0, 1, 2)
    with pytest.raises(InputError, match="Did you mean 'iris'"):
        _ = RBMDataModule("sklearn:irs").source


@pytest.fixture
def files(tmp_path):
    def files(**contents):
        for name, content in contents.items():
            (tmp_path / name).write_text(content)
        return {name: {"file": str(tmp_path / name)} for name in contents}

    return files


def test_an_empty_row_in_one_of_several_files_holds_missing_values(files):
    views = files(a="x,y\n1,2\n,\n5,6\n\n", b="x\n7\n8\n9\n")
    source = RBMDataModule(views=views, label=files(labels="kind\np\nq\n\n")["labels"]).source
    assert source.table.names == ("a/x", "a/y", "b/x")
    np.testing.assert_array_equal(source.table.numbers[1], [np.nan, np.nan, 8])
    assert source.labels.tolist() == [0, 1, UNLABELLED]


def test_a_label_in_every_views_file_is_kept_from_them_all(files):
    views = files(a="x,kind\n1,p\n2,q\n", b="y,kind\n3,p\n4,q\n")
    source = RBMDataModule(views=views, label="kind").source
    assert (source.label_columns, source.target.classes) == (("a/kind", "b/kind"), ("p", "q"))


def test_files_of_unequal_length_get_both_counts(files):
    with pytest.raises(InputError, match="'a' has 100, 'b' has 99"):
        _ = RBMDataModule(views=files(a="x\n" + "1\n" * 100, b="y\n" + "2\n" * 99)).source


@pytest.mark.parametrize("turn", [lambda m: m, lambda m: m.T], ids=["by row", "by column"])
def test_a_matlab_cell_array_is_a_view_for_each_cell(tmp_path, turn):
    first, second = np.arange(12.0).reshape(4, 3), np.eye(4, 5)
    cells = np.empty((2, 1), dtype=object)
    cells[0, 0], cells[1, 0] = turn(first), sparse.csc_array(turn(second))
    savemat(tmp_path / "set.mat", {"X": cells, "y": np.array([[1], [2], [2], [1]])})

    source = RBMDataModule(tmp_path / "set.mat", label="y").source
    assert list(source.table.parts) == ["X1", "X2"]
    np.testing.assert_array_equal(source.table.numbers.toarray(), np.hstack([first, second]))
    assert source.labels.tolist() == [0, 1, 1, 0]
    with pytest.warns(DataWarning, match="no matrix of numbers: 'y'"):
        assert RBMDataModule(tmp_path / "set.mat").source.table.names == source.table.names
    with pytest.raises(InputError, match="no variable 'Y'"):
        _ = RBMDataModule(tmp_path / "set.mat", label="Y").source


def test_fingerprints_are_those_that_released_checkpoints_store(monkeypatch):
    def fingerprint(*arguments):
        return read_source(TableReader(*arguments)).fingerprint

    frame = pd.DataFrame({"x": [1.5, None, 3], "kind": ["a", "b", None], "y": ["p", "q", "p"]})
    assert fingerprint(frame, "y") == "f6bd8c2a283da7a3"
    assert fingerprint(sparse.csr_array(np.eye(3))) == "c808fa49db3e98d6"
    monkeypatch.setattr("lightning_rbm.schema.source.LARGE_CELLS", 10)
    monkeypatch.setattr("lightning_rbm.schema.source.SAMPLE_CELLS", 10)
    assert fingerprint(np.arange(40.0).reshape(20, 2)) == "651cf7b3bfd623ca"
