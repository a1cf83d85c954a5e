import sys

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lightning_rbm import InputError, RBMDataModule
from lightning_rbm.errors import DataWarning
from lightning_rbm.io import formats
from lightning_rbm.io.matrices import dense
from lightning_rbm.io.options import ReadOptions

COUNTS = np.random.default_rng(0).poisson(1, (30, 3))
BARCODES = [f"cell{n}" for n in range(30)]
LONG = 1234567890123456789


@pytest.fixture
def saved(tmp_path):
    def saved(matrix, genes=("CD4", "CD8", "MS4A1")):
        # As objects, since anndata 0.12 cannot write the strings of pandas 3.
        kinds = pd.Categorical.from_codes([0, 1] * 15, pd.Index(["B", "T"], dtype=object))
        obs = {"kind": kinds, "donor": LONG + np.arange(30), "n_genes": COUNTS.sum(1)}
        data = anndata.AnnData(matrix, pd.DataFrame(obs, pd.Index(BARCODES, dtype=object)))
        data.var.index = pd.Index(genes, dtype=object)
        data.write_h5ad(tmp_path / "cells.h5ad")
        return tmp_path / "cells.h5ad"

    return saved


def read(path, *wanted):
    (table,) = formats.read_rows(str(path), ReadOptions(), wanted)
    return table


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_matrix, sparse.csc_matrix])
def test_annotations_are_read_only_when_named(saved, form):
    path = saved(form(COUNTS))
    assert read(path).names == ("CD4", "CD8", "MS4A1")
    table = read(path, "obs_names", "Kind", "donor")
    assert table.names == ("CD4", "CD8", "MS4A1", "kind", "donor", "obs_names")
    assert sparse.issparse(table.numbers) == sparse.issparse(form(COUNTS))
    np.testing.assert_array_equal(dense(table.numbers)[:, :3], COUNTS)
    assert table.as_given("obs_names").tolist() == BARCODES
    assert table.as_given("kind").tolist() == ["B", "T"] * 15
    assert table.as_given("donor")[1] == LONG + 1


def test_an_annotation_is_the_label(saved):
    source = RBMDataModule(saved(sparse.csr_matrix(COUNTS)), label="kind", id="obs_names").source
    assert list(source.view_columns().values()) == [["CD4", "CD8", "MS4A1"]]
    assert (source.target.classes, source.labels.tolist()) == (("B", "T"), [0, 1] * 15)


def test_repeated_names(saved):
    with pytest.warns(DataWarning, match="repeats of 'a'"):
        assert read(saved(COUNTS, ["a", "b", "a"])).names == ("a", "b", "a-1")
    with pytest.raises(InputError, match="both obs and var have 'kind'"):
        read(saved(COUNTS, ["a", "b", "kind"]), "kind")


def test_what_lies_beside_the_matrix_is_not_read(saved):
    with h5py.File(path := saved(COUNTS), "a") as root:
        root.create_dataset("obsm/huge", (30, 10**9), float, chunks=True)
        root.create_group("uns/new").attrs.update({"encoding-type": "new", "encoding-version": "9"})
    np.testing.assert_array_equal(read(path).numbers, COUNTS)


def test_past_the_limit_or_without_the_extra(saved, monkeypatch):
    with h5py.File(path := saved(COUNTS), "a") as root:
        del root["X"]
        root.create_dataset("X", (10**6, 10**6), float, chunks=True)
    with pytest.raises(InputError, match="the limit of 1 GiB"):
        read(path)
    monkeypatch.setitem(sys.modules, "anndata", None)
    with pytest.raises(InputError, match=r"pip install '\.\[anndata\]'"):
        read(path)
