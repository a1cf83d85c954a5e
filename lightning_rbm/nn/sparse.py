"""Rows that are mostly one baseline, as a tensor whose products cost only their other values."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, wraps
from itertools import accumulate
from numbers import Real
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.nn.devices import copied_to

_METADATA = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cpu")),
    Tensor.requires_grad.__get__,  # type: ignore[attr-defined]
    Tensor.__len__,
}


def _while_sparse(method: Callable[..., Any]) -> Any:
    """Use the dense tensor's method where this one gives NotImplemented, or once that exists.

    The dense tensor may have been changed in place since.
    """

    @wraps(method)
    def either(rows: "SparseRows", *args: Any, **kwargs: Any) -> Any:
        result = NotImplemented if "dense" in vars(rows) else method(rows, *args, **kwargs)
        if result is NotImplemented:
            return getattr(rows.dense, method.__name__)(*args, **kwargs)
        return result

    return either


def _elementwise(function: Callable[..., Tensor]) -> Any:
    """The `function`, whose other operands are numbers, or vectors with a value for each column."""

    @wraps(function)
    def method(rows: "SparseRows", *args: Any, **kwargs: Any) -> Any:
        by_column = (a for a in args if getattr(a, "shape", None) == rows.baseline.shape)
        n_vectors = sum(isinstance(arg, Tensor) for arg in by_column)
        if n_vectors != sum(not isinstance(a, Real) for a in (*args, *kwargs.values())):
            return NotImplemented
        of_cells = (arg[rows.columns] if isinstance(arg, Tensor) else arg for arg in args)
        cells = function(rows.cells, *of_cells, **kwargs)
        baseline = function(rows.baseline, *args, **kwargs)
        return SparseRows(baseline, rows.offsets, rows.columns, cells)

    return _while_sparse(method)


class SparseRows(Tensor):
    """A matrix in compressed sparse rows, whose other values are those of a `baseline` row.

    Scaling moves a table's zeros, so torch's own sparse tensors cannot hold it. The methods below
    keep it sparse. Any other operation sees the dense matrix, so a user's code need not know.

    Args:
        baseline: (columns,), the values of a row that stores none.
        offsets: (rows + 1,), where each row's stored values begin.
        columns: The column of each stored value.
        cells: The stored values.
    """

    baseline: Tensor
    offsets: Tensor
    columns: Tensor
    cells: Tensor

    def __new__(cls, baseline: Tensor, offsets: Tensor, columns: Tensor, cells: Tensor) -> Any:
        shape = len(offsets) - 1, len(baseline)
        # It lends its shape and dtype, and no operation sees its one value.
        rows: Any = baseline.new_empty(()).expand(shape).as_subclass(cls)
        rows.baseline, rows.offsets, rows.columns, rows.cells = baseline, offsets, columns, cells
        return rows

    @classmethod
    def repeating(cls, baseline: Tensor, n_rows: int) -> "SparseRows":
        """So many rows that all equal the `baseline`."""
        offsets = torch.zeros(n_rows + 1, dtype=torch.long)
        return cls(baseline, offsets, offsets[:0], baseline[:0])

    @classmethod
    def of(cls, values: Any) -> "SparseRows":
        """Any `values`: a SciPy matrix, or a tensor. Its baseline is 0, or True if it is a mask."""
        if isinstance(values, Tensor):
            if isinstance(values, SparseRows) and is_sparse(values):
                return values
            baseline = values.new_full(values.shape[1:], values.dtype == torch.bool)
            is_stored = values != baseline
            offsets = F.pad(is_stored.sum(1).cumsum(0), (1, 0))
            return cls(baseline, offsets, is_stored.nonzero()[:, 1], values[is_stored])
        matrix = values.tocsr()
        offsets, columns, cells = map(torch.tensor, (matrix.indptr, matrix.indices, matrix.data))
        return cls(cells.new_zeros(matrix.shape[1]), offsets.long(), columns.long(), cells)

    def first_columns(self, count: int) -> "SparseRows":
        """The first `count` columns."""
        kept = self.columns < count
        offsets = F.pad(kept.cumsum(0), (1, 0))[self.offsets]
        return SparseRows(self.baseline[:count], offsets, self.columns[kept], self.cells[kept])

    @cached_property
    def dense(self) -> Tensor:
        """The same values in an ordinary tensor."""
        values = self.baseline.repeat(len(self), 1)
        return values.index_put_((self.row_of_cells, self.columns), self.cells)

    @cached_property
    def row_of_cells(self) -> Tensor:
        """The row of each stored value."""
        return torch.repeat_interleave(self.offsets.diff())

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _METADATA and is_sparse(args[0]):
            return super().__torch_function__(function, types, args, kwargs)
        return function(*_densified(args), **_densified(kwargs or {}))

    __torch_dispatch__ = __torch_function__  # type: ignore[assignment]

    __sub__ = _elementwise(Tensor.__sub__)
    __mul__ = _elementwise(Tensor.__mul__)
    clamp = _elementwise(Tensor.clamp)
    square = _elementwise(Tensor.square)
    double = _elementwise(Tensor.double)

    @_while_sparse
    def to(self, *args: Any, **kwargs: Any) -> Any:
        """Like `Tensor.to`. A GPU gets the dense matrix."""
        baseline = self.baseline.to(*args, **kwargs)
        if baseline is self.baseline:
            return self
        if not baseline.is_cpu:
            return NotImplemented
        return SparseRows(baseline, self.offsets, self.columns, self.cells.to(baseline.dtype))

    @_while_sparse
    def index_select(self, dim: int, index: Tensor) -> Any:
        """Like `Tensor.index_select`. Only the selected rows or columns become dense."""
        if dim not in (0, 1):
            return NotImplemented
        distinct, order = index.unique(return_inverse=True)
        if len(distinct) < len(index):
            return self.index_select(dim, distinct).index_select(dim, order)
        positions = torch.full([self.shape[dim]], -1)
        positions.index_copy_(0, index.long(), torch.arange(len(index)))
        places = [self.row_of_cells, self.columns]
        places[dim] = positions[places[dim]]
        baseline, n_rows = (self.baseline[index], len(self)) if dim else (self.baseline, len(index))
        values = baseline.repeat(n_rows, 1)
        kept = places[dim] >= 0
        return values.index_put_((places[0][kept], places[1][kept]), self.cells[kept])

    @_while_sparse
    def sum(self, *args: Any, **kwargs: Any) -> Any:
        """Like `Tensor.sum`. A sum over one dimension needs no dense matrix."""
        if kwargs or args not in ((0,), (1,)):
            return NotImplemented
        if args == (1,):
            sums = self.baseline.sum().repeat(len(self))
            return sums.index_add_(0, self.row_of_cells, self.deltas)
        # Not from the deltas, whose rounding could make a sum of squares negative.
        sums = (len(self) - self.columns.bincount(minlength=self.shape[1])) * self.baseline
        return sums.index_add_(0, self.columns, self.cells.to(sums))

    @_while_sparse
    def __matmul__(self, matrix: Tensor) -> Any:
        if matrix.ndim == 3:
            product = self @ matrix.transpose(0, 1).flatten(1)
            return product.unflatten(1, matrix.shape[::2]).transpose(0, 1)
        if matrix.ndim != 2:
            return NotImplemented
        # This comes first, so that autograd sums a weight's sparse gradients before its dense one.
        with torch.autocast("cpu", enabled=False):  # Converting the matrix would cost more.
            of_baseline = self.baseline @ matrix
        return of_baseline + F.embedding_bag(
            self.columns,
            matrix.contiguous(),
            self.offsets,
            mode="sum",
            sparse=matrix.is_leaf,
            per_sample_weights=self.deltas,
            include_last_offset=True,
        )

    @_while_sparse
    def __rmatmul__(self, matrix: Tensor) -> Any:
        if matrix.ndim != 2:
            return NotImplemented
        indices = torch.stack([self.columns, self.row_of_cells])
        stored = torch.sparse_coo_tensor(
            indices, self.deltas, self.shape[::-1], check_invariants=False
        )
        return torch.outer(self.baseline, matrix.sum(1)).addmm_(stored, matrix.T.contiguous()).T

    @property
    def deltas(self) -> Tensor:
        """The stored values less their columns' baseline."""
        cells = self.cells if self.cells.is_floating_point() else self.cells.long()
        return cells - self.baseline[self.columns].to(cells)


def is_sparse(values: Tensor) -> bool:
    """Whether the `values` are `SparseRows` that nothing has made dense."""
    return isinstance(values, SparseRows) and "dense" not in vars(values)


def matmul(rows: Tensor, matrix: Tensor, bias: Tensor) -> Tensor:
    """`rows @ matrix + bias`, in one operation if the `rows` are dense."""
    return rows @ matrix + bias if is_sparse(rows) else bias.addmm(rows, matrix)


def is_complete(mask: Tensor) -> bool:
    """Whether a `mask` is known to be all True. On a GPU it is not, as asking would mean a wait."""
    if isinstance(mask, SparseRows) and is_sparse(mask):
        return bool(mask.baseline.all() and mask.cells.all())
    return mask.is_cpu and not torch.compiler.is_exporting() and bool(mask.numpy().all())


def where_observed(mask: Tensor, values: Tensor, other: Tensor | float) -> Tensor:
    """`torch.where`, which is skipped for a `mask` that `is_complete`."""
    if is_complete(mask):
        return values
    return values.where(mask, copied_to(torch.as_tensor(other), values))


def zero_where_unknown(values: Tensor, known: Tensor) -> Tensor:
    """The `values` with 0 where they are not `known`. One mask for all rows keeps them sparse."""
    if is_sparse(values) and len(known) == 1:
        return values * known[0]
    return where_observed(known, values, 0)


def distinct_masks(mask: Tensor) -> Tensor:
    """A `mask` as one row if all its rows are known to be equal, and otherwise as it is."""
    if isinstance(mask, SparseRows) and is_complete(mask):
        return mask.baseline[None]
    if not mask.is_cpu or torch.compiler.is_exporting():
        return mask
    return mask[:1] if (mask.numpy() == mask.numpy()[:1]).all() and len(mask) else mask


def take_rows(values: Tensor, rows: slice) -> Tensor:
    """`values[rows]`, as a sparse copy if the `values` are sparse."""
    if not (isinstance(values, SparseRows) and is_sparse(values)):
        return values[rows]
    is_chosen = torch.zeros(len(values), dtype=torch.bool)
    is_chosen[rows] = True
    kept = is_chosen[values.row_of_cells]
    offsets = F.pad(values.offsets.diff()[rows].cumsum(0), (1, 0))
    return SparseRows(values.baseline, offsets, values.columns[kept], values.cells[kept])


def side_by_side(parts: Sequence[Tensor]) -> Tensor:
    """`torch.cat(parts, 1)`, which is sparse if any of the `parts` is. One part is not copied."""
    if len(parts) == 1:
        return parts[0]
    if not any(map(is_sparse, parts)):
        return torch.cat(list(parts), 1)
    rows = list(map(SparseRows.of, parts))
    starts = accumulate((part.shape[1] for part in rows), initial=0)
    order = torch.cat([part.row_of_cells for part in rows]).argsort(stable=True)
    return SparseRows(
        torch.cat([part.baseline for part in rows]),
        torch.stack([part.offsets for part in rows]).sum(0),
        torch.cat([part.columns + start for part, start in zip(rows, starts, strict=False)])[order],
        torch.cat([part.cells for part in rows])[order],
    )


def _densified(value: Any) -> Any:
    if isinstance(value, SparseRows):
        return value.dense
    if type(value) in (list, tuple):
        return type(value)(map(_densified, value))
    return {k: _densified(v) for k, v in value.items()} if isinstance(value, Mapping) else value
