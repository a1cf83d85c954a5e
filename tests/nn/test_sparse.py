"""`SparseRows` against the dense matrix that it stands for."""

import copy
import pickle

import numpy as np
import pytest
import torch

from lightning_rbm.nn.sparse import SparseRows, is_complete, is_sparse, side_by_side, take_rows

GENERATOR = torch.Generator().manual_seed(0)
BASELINE, VECTOR = torch.randn(2, 6, generator=GENERATOR)
MATRIX, LEFT = torch.randn(6, 3, generator=GENERATOR), torch.randn(2, 4, generator=GENERATOR)
DENSE = BASELINE.repeat(4, 1)
DENSE[0, 1], DENSE[0, 4], DENSE[2, 0], DENSE[2, 4] = 5.0, -2.0, 0.0, 7.0


def rows():
    offsets, columns = torch.tensor([0, 2, 2, 4, 4]), torch.tensor([1, 4, 0, 4])
    return SparseRows(BASELINE, offsets, columns, torch.tensor([5.0, -2.0, 0.0, 7.0]))


STAYING_SPARSE = {
    "product": lambda x: x @ MATRIX,
    "batched product": lambda x: x @ torch.stack([MATRIX, 2 * MATRIX]),
    "transposed product": lambda x: LEFT @ x,
    "column sums": lambda x: x.sum(0),
    "row sums": lambda x: x.sum(1),
    "elementwise": lambda x: ((x - VECTOR) / 2).asinh().clamp(-1, max=1).square(),
    "double": lambda x: x.double() - VECTOR,
    "to": lambda x: x.to(MATRIX.double()),
    "columns": lambda x: x.index_select(1, torch.tensor([4, 3, 4, 0]).int()),
    "chosen rows": lambda x: x.index_select(0, torch.tensor([3, 0, 3, 1])),
    "every other row": lambda x: take_rows(x, slice(0, None, 2)),
    "side by side": lambda x: side_by_side([LEFT.T, x, x]),
}
OTHERS = {
    "by rows": lambda x: x - LEFT[0, :, None],
    "array": lambda x: x - VECTOR.numpy(),
    "bounds by name": lambda x: x.clamp(min=VECTOR),
    "function": lambda x: torch.cat([x, x]).mean(),
    "layer": lambda x: torch.nn.functional.linear(x, weight=MATRIX.T),
    "vector": lambda x: x @ VECTOR,
    "index": lambda x: x[::2][:, 4],
    "no rows": lambda x: x[4:],
    "total": lambda x: x.sum(),
    "numpy": lambda x: torch.from_numpy(np.asarray(x)),
    "conversion": lambda x: torch.as_tensor(x, dtype=torch.float64),
    "copy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
}


@pytest.mark.filterwarnings("ignore:__array_wrap__ must accept")  # Any tensor minus an array.
@pytest.mark.parametrize("name", STAYING_SPARSE | OTHERS)
def test_an_operation_gives_the_dense_result(name):
    operation, sparse = (STAYING_SPARSE | OTHERS)[name], rows()
    result = operation(sparse)
    assert is_sparse(sparse) == (name in STAYING_SPARSE)
    torch.testing.assert_close(result.clone(), operation(DENSE))


def test_a_product_has_the_dense_gradient():
    weight = MATRIX.clone().requires_grad_()
    found, expected = (
        torch.autograd.grad((x @ weight).sin().sum(), weight) for x in (rows(), DENSE)
    )
    torch.testing.assert_close(found, expected)


def test_a_change_in_place_is_seen_by_later_products():
    sparse = rows()
    sparse.to(torch.float32)[:2].zero_()
    sparse.mul_(2)
    expected = 2 * DENSE.index_fill(0, torch.tensor([0, 1]), 0)
    assert sparse.requires_grad_().requires_grad
    torch.testing.assert_close(sparse @ MATRIX, expected @ MATRIX)


def test_a_mask_knows_whether_it_is_complete():
    mask, gaps = SparseRows.repeating(torch.ones(6, dtype=torch.bool), 4), LEFT.T > 0
    assert is_complete(mask)
    assert is_complete(side_by_side([mask, gaps | True]))
    assert not is_complete(joined := side_by_side([mask, gaps]))
    assert joined.sum(1).tolist() == (6 + gaps.sum(1)).tolist()
    assert joined.sum(0).tolist() == [4] * 6 + gaps.sum(0).tolist()
    assert is_sparse(mask)


def test_a_full_columns_sum_ignores_a_large_baseline():
    values = SparseRows(torch.tensor([1e6]), torch.arange(3), torch.zeros(2).long(), torch.ones(2))
    assert values.square().sum(0).tolist() == [2]
