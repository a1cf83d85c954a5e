from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from lightning_rbm import MCAE, PCRBM, ExpPCRBM, InputError, McrGRBM, McrRBM, RBMDataModule

MODELS = {
    "cluster": lambda: MCAE(hidden_sizes=[8], epochs=1, steps_per_epoch=3, seed=0),
    "partitions": lambda: McrRBM(2, epochs=1, seed=0),
    "classify": lambda: ExpPCRBM(hidden_sizes=[8], epochs=1, steps_per_epoch=3, seed=0),
    "views": lambda: PCRBM(epochs=1, head_steps=2, seed=0),
}
noise = np.random.default_rng(0).normal(size=(30, 3))
TRAINS = {
    "two rows": noise[:2],
    "one column": noise[:, :1],
    "all constant": np.ones((30, 3)),
    "two rows, repeated": np.tile(noise[:2], (15, 1)),
    "the widest floats": np.sign(noise) * [1e306, 1, 1e-320] * np.linspace(0.5, 1, 30)[:, None],
    "missing values": np.where(
        np.random.default_rng(1).random((30, 3)) < [0.2, 1, 0.2], np.nan, noise
    ),
    "only text": pd.DataFrame({"a": list("xyz") * 10, "b": list("pq") * 15}),
    "only checkboxes": pd.DataFrame({"a": ["x", None, None] * 10, "b": [None, "x"] * 15}),
}


@pytest.mark.filterwarnings("ignore:Columns that were constant in training")
@pytest.mark.filterwarnings("ignore:Left out as empty")
@pytest.mark.filterwarnings("ignore:The table shows no cluster structure")
@pytest.mark.filterwarnings("ignore::lightning_rbm.CollapseWarning")
@pytest.mark.parametrize(
    ("model", "table"),
    [
        *product(["cluster"], TRAINS),
        *product(
            ["classify", "partitions", "views"], ["two rows", "all constant", "only checkboxes"]
        ),
        ("classify", "the widest floats"),
    ],
)
def test_a_degenerate_table_trains(fit, model, table):
    rows = TRAINS[table]
    encoder = fit(MODELS[model](), rows, label=np.arange(len(rows)) % 2).encoder
    np.testing.assert_allclose(encoder.predict_proba(rows).sum(1), 1)
    assert np.isfinite(encoder.transform(rows)).all()
    assert np.isfinite(encoder.score_samples(rows)).all()
    assert len(encoder.impute(rows)) == len(rows)


@pytest.mark.filterwarnings("ignore:Left out as empty")
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (noise[:0], "no rows"),
        (noise[:1], "2 rows or more"),
        (noise[:, :0], "no columns"),
        (noise * np.nan, "no column of numbers or categories"),
        (noise * [1, np.inf, 1], "'2' is infinite in row 1"),
        (np.sign(noise) * 1.7e308, r"'1' is beyond 1e\+306"),
        (noise[0], "shape"),
        (sparse.csr_array((5, 2_000_000)), "2,000,000 columns, and 1,000,000 is the limit"),
    ],
)
def test_an_unusable_table_is_refused(fit, rows, message):
    with pytest.raises(InputError, match=message):
        fit(MCAE(), rows)


def test_sizes_past_the_limits_are_refused(fit):
    with pytest.raises(InputError, match="weights, and 500,000,000 is the limit"):
        fit(MCAE(hidden_sizes=[10**5, 10**5]), noise)
    with pytest.raises(InputError, match="64 views is the limit"):
        RBMDataModule(noise, views=dict.fromkeys(range(65), 1))
    with pytest.raises(InputError, match="1,000 classes is the limit"):
        fit(ExpPCRBM(), np.tile(noise, (120, 1)), label=np.arange(3600) // 3)


def test_gaussian_units_on_columns_of_very_different_scales(fit):
    encoder = fit(McrGRBM(2, epochs=5, seed=0), noise * [1e-3, 1e6, 0]).encoder
    assert all(parameter.isfinite().all() for parameter in encoder.parameters())


def test_many_threads_get_the_same_answers(fit, shop, shop_views):
    encoder = fit(MODELS["classify"](), shop, label="label", views=shop_views).encoder
    chunks = [shop[start::8] for start in range(8)]
    for method in (encoder.encode, encoder.impute):
        # A new thread starts with the default number of threads, which rounds otherwise.
        with ThreadPoolExecutor(8, initializer=torch.set_num_threads, initargs=[1]) as pool:
            for chunk, answer in zip(chunks, list(pool.map(method, chunks)), strict=True):
                pd.testing.assert_frame_equal(answer, method(chunk), check_exact=True)
