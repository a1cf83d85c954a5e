"""One kind of joint head, fitted at each of its penalties."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.encoder.readouts import Head, head_inputs
from lightning_rbm.models.fitting import Labelled, minimise
from lightning_rbm.schema.matrices import Matrix
from lightning_rbm.schema.scaler import SparseValues

# From the strongest down, so that each fit starts from the one before.
LINEAR_PENALTIES = (3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)
KERNEL_PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)

_CENTRES = 1000
_PIECE_ROWS = 4096

Solutions = Iterator[tuple[Tensor, Tensor]]


class DensePath:
    def __init__(self, name: str, parts: list[Tensor], unit_scale: Tensor, steps: int) -> None:
        self._name, self._parts, self._unit_scale, self._steps = name, parts, unit_scale, steps
        self.penalties = LINEAR_PENALTIES if name == "linear" else KERNEL_PENALTIES

    def fits(self, rows: Tensor, target: Tensor) -> Iterator[Head]:
        parts, scales = [part[rows] for part in self._parts], []
        for index, part in enumerate(parts):
            variance, scale = part.var(0, correction=0), part.new_ones(part.shape[1])
            if self._name != "code":
                # Measured on these rows alone: on a wide table, held-out rows would flatter noise.
                scale = _relevance(target.T @ part, variance, target)
                scale *= self._unit_scale if index == 0 else 1
            scales.append(_to_unit_variance(scale, variance))
        scale = torch.cat(scales) / len(parts) ** 0.5
        x = torch.cat(parts, 1)
        mean, none = x.mean(0), x.new_empty(0)
        centres = (x[: 0 if self._name == "linear" else _CENTRES] - mean) * scale
        head = Head(mean, scale, centres, none, none, share=x.new_ones(()))
        basis = torch.cat([head.basis(piece) for piece in x.split(_PIECE_ROWS)])
        if self._name == "linear":
            solutions = _softmax_regression(basis.mm, len(mean), target, self._steps)
        else:
            solutions = _kernel_ridge(basis, target)
        return (head._replace(weight=weight, bias=bias) for weight, bias in solutions)

    def logits(self, heads: Sequence[Head], rows: Tensor) -> Tensor:
        basis = heads[0].basis(torch.cat([part[rows] for part in self._parts], 1))
        return torch.stack([basis @ head.weight + head.bias for head in heads])


class SparsePath:
    """The linear head, by sparse products."""

    penalties = LINEAR_PENALTIES

    def __init__(self, values: SparseValues, unit_scale: Tensor, steps: int) -> None:
        self._changes, self._of_zeros = values.changes, values.of_zeros.to(unit_scale)
        self._unit_scale, self._steps = unit_scale, steps

    def fits(self, rows: Tensor, target: Tensor) -> Iterator[Head]:
        x = self._changes[rows.cpu().numpy()]
        class_sums = _product(x.T, target).T
        mean = class_sums.sum(0) / len(rows)
        squares = torch.from_numpy(x.power(2).mean(0)).to(mean)
        variance = (squares - mean.square()).clamp(min=0)
        scale = _relevance(class_sums, variance, target) * self._unit_scale
        scale = _to_unit_variance(scale, variance)
        centres, share = mean.new_empty(0, len(mean)), mean.new_ones(())
        for weight, bias in _softmax_regression(
            lambda weight: _centred_product(x, mean, scale, weight), len(mean), target, self._steps
        ):
            yield Head(mean + self._of_zeros, scale, centres, weight, bias, share)

    def logits(self, heads: Sequence[Head], rows: Tensor) -> Tensor:
        x, mean = self._changes[rows.cpu().numpy()], heads[0].mean - self._of_zeros
        return torch.stack([_centred_product(x, mean, h.scale, h.weight) + h.bias for h in heads])


HeadPath = DensePath | SparsePath


def head_path(name: str, train: Labelled, unit_scale: Tensor, steps: int) -> HeadPath:
    if name == "linear" and train.sparse is not None:
        return SparsePath(train.sparse, unit_scale, steps)
    return DensePath(name, head_inputs(train.activity, name), unit_scale, steps)


def _relevance(class_sums: Tensor, variance: Tensor, target: Tensor) -> Tensor:
    """Each column's correlation ratio with the class, with what chance gives as its floor."""
    class_means = class_sums / target.sum(0).clamp(min=1)[:, None]
    explained = target.mean(0) @ (class_means - class_sums.sum(0) / len(target)).square()
    return (explained / variance.clamp(min=1e-9) + 1 / len(target)).sqrt()


def _to_unit_variance(scale: Tensor, variance: Tensor) -> Tensor:
    return scale / (variance @ scale.square()).sqrt().clamp(min=1e-6)


def _softmax_regression(
    inputs_times: Callable[[Tensor], Tensor], width: int, target: Tensor, steps: int
) -> Solutions:
    weight = target.new_zeros(width, target.shape[1], requires_grad=True)
    bias = target.new_zeros(target.shape[1], requires_grad=True)
    for penalty in LINEAR_PENALTIES:

        def loss(penalty: float = penalty) -> Tensor:
            misfit = F.cross_entropy(inputs_times(weight) + bias, target, reduction="sum")
            return misfit + penalty / 2 * weight.square().sum()

        minimise(loss, [weight, bias], steps)
        yield weight.detach().clone(), bias.detach().clone()


def _kernel_ridge(bumps: Tensor, target: Tensor) -> Solutions:
    """The first rows are the centres, so their own bumps make the norm."""
    prior, count = target.mean(0), bumps.shape[1]
    gram = bumps.new_zeros(count, count, dtype=torch.float64)
    moment = gram.new_zeros(count, len(prior))
    for piece, wanted in zip(bumps.split(_PIECE_ROWS), target.split(_PIECE_ROWS), strict=True):
        piece = piece.double()
        gram.addmm_(piece.T, piece)
        moment.addmm_(piece.T, (wanted - prior).double())
    norm = bumps[:count].double() + 1e-3 * torch.eye(count, device=gram.device)
    for penalty in KERNEL_PENALTIES:
        yield moment.cholesky_solve(torch.linalg.cholesky(gram + penalty * norm)).float(), prior


def _centred_product(x: Matrix, mean: Tensor, scale: Tensor, weight: Tensor) -> Tensor:
    scaled = scale[:, None] * weight
    return _SparseProduct.apply(x, scaled) - mean @ scaled


def _product(x: Matrix, values: Tensor) -> Tensor:
    return torch.from_numpy(x @ values.detach().cpu().numpy()).to(values)


class _SparseProduct(torch.autograd.Function):
    """By SciPy, as torch's own sparse products warn that they are not finished."""

    @staticmethod
    def forward(ctx: Any, x: Matrix, values: Tensor) -> Tensor:
        ctx.x = x
        return _product(x, values)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[None, Tensor]:
        return None, _product(ctx.x.T, slope)
