"""Sparse tables stay sparse. The chunk size is lowered until a small one exceeds it."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from torch.overrides import TorchFunctionMode

from lightning_rbm import (
    MCAE,
    DensityRBM,
    ExpPCRBM,
    InputError,
    McrRBM,
    NoStructureWarning,
    RBMDataModule,
    RBMTransformer,
    RegressionRBM,
)
from lightning_rbm.data import prepared, samplers
from lightning_rbm.data.samplers import DataRequirements
from lightning_rbm.data.storage import RawValues
from lightning_rbm.io import matrices
from lightning_rbm.io.matrices import dense
from lightning_rbm.nn.sparse import SparseRows, is_sparse
from lightning_rbm.tracking.run import write_artifacts

ROWS, WIDTH, BATCH = 600, 1500, 64
TOPICS = np.arange(ROWS) % 3
BRIEF = {"epochs": 1, "steps_per_epoch": 2, "hidden_sizes": [8, 4], "seed": 0}
brief_clustering = partial(MCAE, 3, readout="kmeans", metric_rounds=0, **BRIEF)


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
            # Not one value that is expanded, nor the transpose of a table of parameters.
            has_no_rows = result.layout is torch.strided and result.stride(0) <= 1
            self.most = max(self.most, 0 if has_no_rows else len(result))
        return result


@pytest.mark.parametrize(
    ("model", "score"),
    [
        (lambda: MCAE(3, epochs=1, steps_per_epoch=20, hidden_sizes=[16, 8], seed=0), "nmi"),
        (
            lambda: ExpPCRBM(epochs=1, steps_per_epoch=20, hidden_sizes=[16, 8], seed=0),
            "accuracy",
        ),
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
    with DenseRows() as watch:
        model = fit(model(), counts, label=TOPICS, batch_size=BATCH)
        write_artifacts(model, tmp_path, with_pictures=score == "nmi", with_members=True)
        model.encoder.predict(counts)
    assert max(sizes) <= (BATCH + 2) * WIDTH
    assert BATCH <= watch.most <= 128
    assert score is None or model.scores[score] > 0.9
    first = model.build_encoder().model.stacks[0].layers[0].weight
    assert not torch.equal(model.encoder.model.stacks[0].layers[0].weight, first)


@pytest.mark.filterwarnings("ignore:Columns that had two values in training")
@pytest.mark.parametrize("scaling", ["tfidf", "range", "standard", "minmax", "none"])
def test_sparse_values_are_the_dense_ones(small_chunks, counts, scaling):
    cells = counts.toarray()
    cells[:, 5], cells[3, :7], cells[9, 11], cells[:, 20] = TOPICS, np.nan, -4, TOPICS + 0.5
    cells[0, 20], cells[:, 30] = 1e6, 1e9 + TOPICS
    found = []
    for rows in (sparse.csr_array(cells), cells):
        data = RBMDataModule(rows, scaling=scaling, categorical=[6])
        found.append(data.prepare_to_fit(DataRequirements("auto", False, None, 0)).rows)
    assert isinstance(found[0].views["all"], RawValues)
    assert found[0].schema.is_close_to(found[1].schema)
    assert [rows.missing["all"].count for rows in found] == [7, 7]
    torch.testing.assert_close(*(rows.batch(torch.arange(ROWS)) for rows in found))


def test_a_classifier_of_sparse_rows_is_as_good_as_that_of_dense_ones(small_chunks, fit, counts):
    def accuracy(rows):
        model = ExpPCRBM(epochs=1, steps_per_epoch=20, hidden_sizes=[16], seed=0)
        model.reference_rows = 0
        encoder = fit(model, rows, label=TOPICS[:300]).encoder
        return (encoder.predict(counts[300:]) == TOPICS[300:]).mean()

    assert accuracy(counts[:300]) > accuracy(counts[:300].toarray()) - 0.03 > 0.9


@pytest.fixture(scope="module")
def documents():
    """Wide, and too large for one chunk."""
    rng, shape = np.random.default_rng(0), (1500, 40)
    topics = np.arange(shape[0])[:, None] % 3
    topics = np.where(rng.random(shape) < 0.5, topics, rng.integers(3, size=shape))
    words = 3 * (2000 * rng.random(shape) ** 3).astype(int) + topics
    cells = np.ones(words.size), (np.arange(shape[0]).repeat(shape[1]), words.ravel())
    return sparse.csr_array(cells, (shape[0], 6000))


@pytest.fixture(scope="module")
def of_documents(fit, documents):
    """A clustering of them, and for each step whether its values and its mask became dense."""
    made_dense = []

    class Watch(MCAE):
        def training_step(self, batch, batch_idx):
            loss = super().training_step(batch, batch_idx)
            made_dense.extend(not is_sparse(part["all"]) for part in (batch.views, batch.mask))
            return loss

    model = Watch(3, hidden_sizes=[32, 8], epochs=2, seed=0)
    with warnings.catch_warnings(action="ignore", category=NoStructureWarning):  # Tested below.
        return fit(model, documents, label=np.arange(1500) % 3), made_dense


def test_a_step_on_a_wide_table_makes_nothing_dense(of_documents):
    assert of_documents[1] == [False] * 2 * 50


def test_documents_are_clustered_by_their_topics(of_documents):
    model = of_documents[0]
    assert not model.result.lacks_structure
    assert model.scores["nmi"] > 0.8


def test_sparse_rows_get_the_answers_of_dense_ones(of_documents, documents, monkeypatch):
    encoder, rows = of_documents[0].encoder, documents[:50].copy()
    rows.data[: rows.indptr[1]] = 0  # An empty document has no length to be divided by.
    expected = encoder.encode(rows.toarray())
    monkeypatch.setattr(SparseRows, "dense", None)
    monkeypatch.setattr("lightning_rbm.encoder.encoder.input_tensor", None)
    pd.testing.assert_frame_equal(encoder.encode(rows), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The fit has collapsed")
@pytest.mark.filterwarnings("ignore:Columns that had two values in training")
@pytest.mark.parametrize("scaling", ["tfidf", "range", "standard", "unskewed", "minmax", "none"])
@pytest.mark.parametrize("cell", [3, np.nan, "far from 0"])
def test_every_scaling_gives_sparse_rows_the_dense_codes(counts, scaling, cell):
    cells = counts[:100, :200].toarray()
    cells[:, 30] = 1e9 + TOPICS[:100] if cell == "far from 0" else np.where(TOPICS[:100], 0, cell)
    model = RBMTransformer(4, max_epochs=1, data_options={"scaling": scaling}).fit(cells)
    cells[0, 30] = 0
    found = model.transform(sparse.csr_array(cells))
    np.testing.assert_allclose(found, model.transform(cells), atol=1e-4)


def test_the_machine_gives_sparse_rows_the_dense_losses(of_documents):
    model = of_documents[0]
    batch = model.data.rows[next(iter(model.samplers["train"]))]
    with torch.no_grad():  # So both hide the same cells.
        losses = model.loss_terms(batch)
        assert is_sparse(batch.views["all"])
        as_dense = batch._replace(
            views={"all": batch.views["all"].clone()}, mask={"all": batch.mask["all"].clone()}
        )
        torch.testing.assert_close(losses, model.loss_terms(as_dense), rtol=1e-4, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Columns that had two values in training")
@pytest.mark.parametrize(
    ("model", "options", "beside"),
    [
        (brief_clustering, {"precision": "bf16-mixed"}, True),
        (brief_clustering, {"precision": "bf16-true"}, False),
        (brief_clustering, {"precision": "64-true"}, False),
        (lambda: brief_clustering(layerwise=True, gradient_clip_val=1, cd_steps=2), {}, True),
        (lambda: brief_clustering(persistent=True, optimizer="sgd", weight_decay=0.1), {}, False),
        (
            lambda: ExpPCRBM(hidden_units="softplus", **BRIEF),
            {},
            True,
        ),
        (lambda: DensityRBM(**BRIEF), {}, True),
        (lambda: RegressionRBM(**BRIEF), {}, False),
    ],
    ids=["mixed", "half", "double", "layerwise", "persistent", "classify", "density", "regress"],
)
def test_every_kind_of_fit_takes_sparse_rows(
    small_chunks, trainer, documents, model, options, beside, monkeypatch
):
    monkeypatch.setattr("lightning_rbm.models.density._SCORED_ROWS", 5)  # Scoring is slow.
    rows, numbers = {"words": documents[:200, :2400]}, np.random.default_rng(0).random((200, 3))
    if beside:  # A dense view with missing values.
        rows["numbers"] = np.where(numbers < 0.3, np.nan, numbers)
    model, labels = model(), np.arange(200) % 3
    trainer(**options).fit(model, RBMDataModule(rows, labels, val_fraction=0.05))
    assert isinstance(model.data.rows.views["words"], RawValues)
    found = model.codes(np.arange(20))
    rows = {name: dense(view[:20]) for name, view in rows.items()}
    np.testing.assert_allclose(found, model.encoder.transform(rows), atol=1e-3, equal_nan=False)


def test_a_drift_check_leaves_sparse_rows_sparse(of_documents, documents, monkeypatch):
    encoder = of_documents[0].encoder
    monkeypatch.setattr("lightning_rbm.encoder.drift._MAX_ROWS", 50)
    expected, monitor = encoder.monitor(documents.toarray()), encoder.monitor()
    monkeypatch.setattr(SparseRows, "dense", property(lambda _: pytest.fail("It became dense.")))
    encoder.encode(documents, monitor=monitor)
    pd.testing.assert_frame_equal(monitor.columns(), expected.columns())
    pd.testing.assert_frame_equal(encoder.drift(documents), expected.columns())


@pytest.mark.filterwarnings("ignore::lightning_rbm.CollapseWarning")
def test_a_column_of_large_numbers_does_not_round_the_others_away(fit, documents):
    rows = sparse.hstack([documents, sparse.csr_array(1.7e9 + np.arange(1500.0)[:, None])]).tocsr()
    model = fit(brief_clustering(), rows)
    stored = model.data.rows.views["all"].take(torch.arange(50)) @ torch.ones(6001, 1)
    expected = model.encoder.scalers["all"](torch.from_numpy(rows[:50].toarray()))[0]
    torch.testing.assert_close(
        stored[:, 0], expected.sum(1), atol=1e-3 * expected.sum(1).std(), rtol=0
    )


def test_a_row_of_the_sparse_matrix_does_not_depend_on_the_others(of_documents):
    rows = of_documents[0].data.rows
    alone, among = (rows.as_sparse(np.arange(count))[[0]].toarray() for count in (1, 50))
    np.testing.assert_array_equal(alone, among)


def test_a_sparse_row_of_one_dimension_is_refused(of_documents, documents):
    with pytest.raises(InputError, match="two dimensions"):
        of_documents[0].encoder.transform(documents[1])
