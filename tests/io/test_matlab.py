import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat

from lightning_rbm import InputError, RBMDataModule
from lightning_rbm.errors import DataWarning
from lightning_rbm.io.formats import read_matlab
from lightning_rbm.io.matlab import import_matio
from lightning_rbm.io.matrices import dense

matio = import_matio()

FIRST, SECOND = np.arange(12.0).reshape(4, 3), sparse.csc_array(np.eye(4, 5))
LONG = 1234567890123456789


def cell_array(*values):
    cells = np.empty((1, len(values)), dtype=object)
    for n, value in enumerate(values):
        cells[0, n] = value
    return cells


VIEWS = {
    "matrix": (FIRST, {"X": FIRST}),
    "sparse": (SECOND, {"X": SECOND}),
    "logical": (FIRST > 4, {"X": FIRST > 4}),
    "one cell": (cell_array(FIRST), {"X1": FIRST}),
    "cells": (cell_array(FIRST, SECOND), {"X1": FIRST, "X2": SECOND}),
    "a grid of cells, counted down its columns": (
        cell_array(FIRST, FIRST + 1, FIRST + 2, FIRST + 3).reshape(2, 2),
        {"X1": FIRST, "X2": FIRST + 2, "X3": FIRST + 1, "X4": FIRST + 3},
    ),
    "samples in columns": (cell_array(FIRST.T, SECOND.T.tocsc()), {"X1": FIRST, "X2": SECOND}),
}
LABELS = {
    "doubles": (np.array([[1.0], [2], [2], [1]]), (1, 2)),
    "logical": (np.array([[False, True, True, False]]), (0, 1)),
    "long": (np.array([[0, 1, 1, 0]]) + LONG, (LONG, LONG + 1)),
    "text": (cell_array(*(np.array([w]) for w in ["a", "thé", "thé", "a"])), ("a", "thé")),
}


@pytest.fixture(params=[savemat, matio.save_to_mat], ids=["version 5", "version 7.3"])
def saved(request, tmp_path):
    def saved(**variables):
        request.param(tmp_path / "a.mat", variables)
        return tmp_path / "a.mat"

    return saved


@pytest.mark.parametrize("kind", VIEWS)
def test_views(saved, kind):
    value, expected = VIEWS[kind]
    source = RBMDataModule(saved(X=value, y=np.array([[1.0], [2], [2], [1]])), label="y").source
    assert list(source.table.parts) == list(expected)
    for view, columns in source.table.parts.items():
        np.testing.assert_array_equal(dense(source.table.matrix(columns)), dense(expected[view]))
    assert source.labels.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("kind", LABELS)
def test_labels(saved, kind):
    value, (first, second) = LABELS[kind]
    _, labels = read_matlab(str(saved(X=FIRST, y=value)), "y")
    assert labels.tolist() == [first, second, second, first]


def test_what_is_left_out_is_a_warning(saved):
    names = cell_array(np.array(["a"]), np.array(["b"]))
    path = saved(X=FIRST, cube=np.ones((4, 2, 2)), n=names, y=FIRST[:1])
    with pytest.warns(DataWarning, match=r"'cube', 'n', 'y'\..*`label`"):
        assert list(RBMDataModule(path).source.table.parts) == ["X"]


def test_version_7_3_past_the_limit_or_without_its_extra(tmp_path, monkeypatch):
    matio.save_to_mat(tmp_path / "a.mat", {"X": FIRST})
    with h5py.File(tmp_path / "a.mat", "a") as root:
        root.create_dataset("hollow", (10**6, 10**6), float, chunks=True)
    with pytest.raises(InputError, match="the limit of 1 GiB"):
        _ = RBMDataModule(tmp_path / "a.mat").source
    monkeypatch.setitem(sys.modules, "matio", None)
    with pytest.raises(InputError, match=r"pip install '\.\[matlab\]'"):
        _ = RBMDataModule(tmp_path / "a.mat").source


@pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")
def test_importing_the_reader_leaves_the_options_of_pandas(monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "matio"]:
        monkeypatch.delitem(sys.modules, name)
    with pd.option_context("future.infer_string", False):
        import_matio()
        assert pd.get_option("future.infer_string") is False
