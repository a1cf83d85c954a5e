import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.stats import skew

from lightning_rbm import RBMDataModule
from lightning_rbm.nn.sparse import SparseRows
from lightning_rbm.schema.fitting import fit_schema
from lightning_rbm.schema.scaler import Scaler, input_tensor
from lightning_rbm.schema.view import View

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "income": RNG.lognormal(10, 2, 500),
        "claims": RNG.lognormal(5, 1.5, 500) * (RNG.random(500) < 0.6),
        "balance": RNG.lognormal(3, 1.5, 500) - 50,
        "height": RNG.normal(170, 9, 500),
    }
)


def view_of(rows):
    data = RBMDataModule(rows)
    return fit_schema(data.source, data.columns, np.arange(500), "auto").views[0]


def scaled(rows, view=None):
    return Scaler(view or view_of(rows))(input_tensor(np.asarray(rows)))[0]


def test_only_long_tails_are_bent():
    likeness = ROWS.corrwith(pd.DataFrame(scaled(ROWS), columns=ROWS.columns))
    assert likeness[:3].max() < 0.9 < 0.999 < likeness["height"]
    assert abs(skew(scaled(ROWS))).max() < 1 < skew(ROWS)[:3].min()
    np.testing.assert_allclose(scaled(ROWS).mean(0), 0, atol=0.02)


@pytest.mark.parametrize("factor", [1e-200, 100, 1e200])
def test_the_unit_of_a_column_changes_nothing(factor):
    torch.testing.assert_close(scaled(ROWS * factor), scaled(ROWS), atol=1e-4, rtol=0)


def test_scaling_is_stored_and_inverted():
    view = View.from_dict(view_of(ROWS).to_dict())
    back = Scaler(view).invert(scaled(ROWS, view), input_tensor(ROWS.to_numpy()))
    np.testing.assert_allclose(back, ROWS, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(Scaler(view).fill, 0, atol=1e-5)
    assert scaled([[1e306, -1e306, 1e306, 0]], view).isfinite().all()


def test_a_sparse_matrix_is_scaled_as_a_dense_one():
    rows = sparse.csr_array(ROWS.to_numpy())
    values = Scaler(view_of(rows))(SparseRows.of(rows))[0]
    torch.testing.assert_close(values, scaled(ROWS), atol=1e-4, rtol=0)


def test_a_wild_value_stays_apart_and_leaves_the_others_as_they_were():
    rows = ROWS.assign(height=[1e9, *ROWS["height"][1:]])
    wild, *others = scaled(rows)[:, 3].tolist()
    assert max(others) + np.ptp(others) < wild < 200
    np.testing.assert_allclose(others, scaled(ROWS)[1:, 3], atol=0.05)


def test_new_values_far_out_keep_their_order():
    rows = np.outer([1e7, 1e9, 1e12], np.ones(4))
    assert (scaled(rows, view_of(ROWS)).diff(dim=0) > 0).all()
