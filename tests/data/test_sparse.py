"""Sparse tables stay sparse. The chunk size is lowered until a small one exceeds it."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.overrides import TorchFunctionMode

from lightning_rbm import MCAE, ExpPCRBM, InputError, McrRBM, RBMDataModule
from lightning_rbm.data import prepared, samplers
from lightning_rbm.data.samplers import DataRequirements
from lightning_rbm.io import matrices
from lightning_rbm.schema.scaler import SparseValues
from lightning_rbm.tracking.run import write_artifacts

ROWS, WIDTH, BATCH = 600, 1500, 64
TOPICS = np.arange(ROWS) % 3


@pytest.fixture(scope="module")
def counts():
    own = np.arange(WIDTH) % 3 == TOPICS[:, None]
    return sparse.csr_array(np.random.default_rng(0).poisson(np.where(own, 0.08, 0.01)) * 1.0)


@pytest.fixture
def small_chunks(monkeypatch):
    for home in (matrices, prepared, samplers):
        monkeypatch.setattr(home, "CHUNK_VALUES", BATCH * WIDTH)


class DenseRows(TorchFunctionMode):
    """The most rows of any tensor as wide as the table."""

    most = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.ndim == 2 and result.shape[1] == WIDTH:
            self.most = max(self.most, len(result))
        return result


@pytest.mark.parametrize(
    ("model", "score"),
    [
        (lambda: MCAE(3, epochs=2, hidden_sizes=[16, 8], seed=0), "nmi"),
        (lambda: ExpPCRBM(epochs=1, hidden_sizes=[16, 8], seed=0), "accuracy"),
        (lambda: McrRBM(3, epochs=1, hidden_sizes=[16], seed=0), None),
    ],
    ids=["cluster", "classify", "partitions"],
)
def test_no_step_makes_the_table_dense(
    small_chunks, fit, counts, model, score, monkeypatch, tmp_path
):
    sizes, to_dense = [], sparse.csr_array.toarray

    def toarray(self, *args, **kwargs):
        sizes.append(np.prod(self.shape))
        return to_dense(self, *args, **kwargs)

    monkeypatch.setattr(sparse.csr_array, "toarray", toarray)
    with DenseRows() as dense:
        model = fit(model(), counts, label=TOPICS, batch_size=BATCH)
        write_artifacts(model, tmp_path, with_pictures=score == "nmi", with_members=True)
        model.encoder.predict(counts)
    assert max(sizes) <= (BATCH + 2) * WIDTH
    # Without a density, the decoder's 128 mixture components are the largest.
    assert BATCH <= dense.most <= 128
    assert score is None or model.scores[score] > 0.9
    first = model.build_encoder().stacks[0].layers[0].weight
    assert not torch.equal(model.encoder.stacks[0].layers[0].weight, first)


@pytest.mark.parametrize("scaling", ["tfidf", "range", "clipped", "minmax", "none"])
def test_sparse_values_are_the_dense_ones(small_chunks, counts, scaling):
    cells = counts.toarray()
    cells[:, 5], cells[3, :7], cells[9, 11], cells[:, 20] = TOPICS, np.nan, -4, TOPICS + 0.5
    cells[0, 20], cells[:, 30] = 1e6, 1e9 + TOPICS
    found = []
    for rows in (sparse.csr_array(cells), cells):
        data = RBMDataModule(rows, scaling=scaling, categorical=[6])
        found.append(data.prepare_to_fit(DataRequirements("auto", False, None, 0)).rows)
    assert isinstance(found[0].views["all"], SparseValues)
    assert found[0].schema.is_close_to(found[1].schema)
    assert [rows.missing["all"].count for rows in found] == [7, 7]
    torch.testing.assert_close(*(rows.batch(torch.arange(ROWS)) for rows in found))


def test_the_sparse_linear_head_is_the_dense_one(small_chunks, fit, counts):
    def probabilities(rows):
        model = ExpPCRBM(epochs=1, steps_per_epoch=1, heads="linear", hidden_sizes=[4], seed=0)
        return fit(model, rows, label=TOPICS).encoder.predict_proba(counts)

    np.testing.assert_allclose(probabilities(counts), probabilities(counts.toarray()), atol=0.01)


def test_the_kernel_head_is_refused(small_chunks, fit, counts):
    with pytest.raises(InputError, match="heads='kernel'"):
        fit(ExpPCRBM(heads="kernel"), counts, label=TOPICS)
