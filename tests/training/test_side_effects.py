"""A fit works under the process's own settings, and its rows go nowhere."""

import copy
import io
import pickle

import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from lightning_rbm import (
    MCAE,
    DensityRBM,
    ExpPCRBM,
    MCAEClusterer,
    McrRBM,
    PCRBMClassifier,
    RBMDataModule,
    RBMImputer,
    RBMTransformer,
)

SHORT = {"epochs": 1, "steps_per_epoch": 3, "seed": 0}
SMALL = {**SHORT, "hidden_sizes": [4]}
MODELS = {
    "cluster": lambda: MCAE(3, **SMALL),
    "paper": lambda: McrRBM(3, hidden_sizes=[4], epochs=1, seed=0),
    "classify": lambda: ExpPCRBM(**SMALL),
    "density": lambda: DensityRBM(**SHORT, members=1),
}


# Dtypes


@pytest.fixture(scope="module")
def table(shop_file):
    rows = pd.read_csv(shop_file)
    rows.loc[:3, ["spend", "visits"]] = None
    return rows.assign(secret=[f"planted-{n}" for n in range(len(rows))])


@pytest.fixture(scope="module")
def fit_new(fit, table, shop_views):
    options = {"label": "label", "views": shop_views, "ignore": "secret"}
    return lambda name: fit(MODELS[name](), table, **options)


@pytest.fixture(scope="module", params=MODELS)
def fitted(request, fit_new):
    return request.param, fit_new(request.param)


@pytest.fixture
def float64_default():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def test_a_default_dtype_of_float64_changes_no_answer(fitted, fit_new, table, request):
    name, model = fitted
    expected = model.encoder.encode(table), model.encoder.impute(table)
    request.getfixturevalue("float64_default")
    encoder = fit_new(name).encoder
    assert torch.get_default_dtype() == torch.float64
    for found, wanted in zip((encoder.encode(table), encoder.impute(table)), expected, strict=True):
        pd.testing.assert_frame_equal(found, wanted, atol=1e-3, rtol=1e-3)


def test_a_sparse_fit_works_under_that_default_too(fit, float64_default):
    counts = sparse.random_array((900, 5000), density=0.01, format="csr", rng=0)
    model = MCAE(3, **SMALL, readout="kmeans")
    assert len(set(fit(model, counts).encoder.predict(counts))) == 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_an_encoder_that_is_cast_to_16_bits_still_answers(fitted, table, dtype):
    encoder = fitted[1].encoder
    cast = copy.deepcopy(encoder).to(dtype)
    codes = cast.transform(table)
    assert codes.dtype == np.float32
    np.testing.assert_allclose(codes, encoder.transform(table), atol=0.1)
    assert cast.impute(table)["spend"].notna().all()
    if encoder.predicts:
        assert (cast.predict(table) == encoder.predict(table)).mean() > 0.9
    if encoder.model.has_conditionals:
        assert cast.outliers(table)["outlier_percentile"].between(0, 100).all()


# Rows


def assert_holds_no_rows(pickled, table):
    """Neither an ignored column, nor a used one, nor anything else with a value for each row."""
    assert b"planted" not in pickled
    assert table["visits"].to_numpy()[4:9].tobytes() not in pickled

    class Searching(pickle.Pickler):
        def reducer_override(self, found):
            assert not isinstance(found, pd.Series | RBMDataModule)
            if isinstance(found, np.ndarray | torch.Tensor):
                assert len(table) not in found.shape
            return NotImplemented

    restored = pickle.loads(pickled)
    vars(restored).pop("labels_", None)  # A clusterer's result, as in scikit-learn.
    Searching(io.BytesIO()).dump(restored)


def test_a_pickled_model_holds_no_rows_and_still_answers(fitted, table):
    model = fitted[1]
    assert_holds_no_rows(pickled := pickle.dumps(model), table)
    restored = pickle.loads(pickled)
    assert getattr(restored.result.encoder.readout, "held_out", None) is None
    pd.testing.assert_frame_equal(restored.encoder.encode(table), model.encoder.encode(table))
    assert restored.scores == model.scores
    assert len(model.data.rows) == len(table)


@pytest.fixture
def autolog(store):
    with store.as_default():
        mlflow.pytorch.autolog(checkpoint=False)
        mlflow.sklearn.autolog(silent=True)
        yield
        mlflow.pytorch.autolog(disable=True)
        mlflow.sklearn.autolog(disable=True)


def test_autolog_uploads_a_model_without_rows(autolog, fit_new, table, tmp_path, monkeypatch):
    # Inferring them takes a quarter of a minute.
    monkeypatch.setattr(mlflow.models, "infer_pip_requirements", lambda *_, **__: ["torch"])
    with mlflow.start_run(experiment_id=mlflow.create_experiment("own", tmp_path.as_uri())):
        fit_new("density")
    (uploaded,) = tmp_path.rglob("model.pth")
    assert_holds_no_rows(pickle.dumps(torch.load(uploaded, weights_only=False)), table)
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"planted" in p.read_bytes()]


def test_the_estimators_open_no_run_under_autolog_and_hold_no_rows(autolog, table):
    options = {"max_epochs": 1, "random_state": 0, "data_options": {"ignore": ["secret", "label"]}}
    small = {"hidden_sizes": [4], "model_options": {"steps_per_epoch": 3}}
    for estimator in (
        MCAEClusterer(3, **options, **small),
        PCRBMClassifier(**options, hidden_sizes=[4], model_options={"steps_per_epoch": 3}),
        RBMImputer(**options, model_options={"steps_per_epoch": 3}),
        RBMTransformer(4, **options),
    ):
        estimator.fit(table, table["label"])
        assert_holds_no_rows(pickle.dumps(estimator), table)
    assert mlflow.search_runs(search_all_experiments=True).empty
