"""One joint head, and its regularisation path: a fit at each of a sequence of penalties."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.nn.activations import Activations

# From the strongest down, so that each fit starts from the one before.
LINEAR_PENALTIES = (3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)
KERNEL_PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)

_MAX_CENTRES = 1000
_CHUNK_ROWS = 4096

# A SciPy sparse matrix, and a vector to add to each of its rows.
SparseRows = tuple[Any, Tensor]
# A weight and a bias for each penalty.
_Solutions = Iterator[tuple[Tensor, Tensor]]


class Head(NamedTuple):
    """Logits that are linear in the scaled inputs or, if there are centres, in RBF features."""

    mean: Tensor
    scale: Tensor
    centres: Tensor
    weight: Tensor
    bias: Tensor
    share: Tensor

    def features(self, inputs: Tensor) -> Tensor:
        """Return what `weight` multiplies, for these `inputs`."""
        x = (inputs - self.mean) * self.scale
        if len(self.centres) == 0:
            return x
        norms = x.square().sum(1, keepdim=True) + self.centres.square().sum(1)
        return (x @ self.centres.T - norms / 2).clamp(max=0).exp()

    def scaled(self, factor: float) -> "Head":
        """Return a head whose logits are `factor` times as large."""
        return self._replace(weight=self.weight * factor, bias=self.bias * factor)


def head_inputs(activations: Activations, name: str) -> list[Tensor]:
    """Return the layers of `activations` that the head `name` reads, joined across views."""
    if name == "code":
        return [activations.codes]
    depths = (0,) if name == "linear" else (0, 1)
    return [torch.cat([view[depth] for view in activations.layers], 1) for depth in depths]


class DensePath:
    """Fits a head at each of its penalties, on any subset of the rows.

    Args:
        name: "linear", "kernel" or "code".
        activations: Of all the rows, in random order.
        unit_scale: A prior weight for each visible unit.
        steps: The most L-BFGS steps for each penalty.
    """

    def __init__(self, name: str, activations: Activations, unit_scale: Tensor, steps: int) -> None:
        self._name, self._unit_scale, self._steps = name, unit_scale, steps
        self._layers = head_inputs(activations, name)
        self.penalties = LINEAR_PENALTIES if name == "linear" else KERNEL_PENALTIES

    def fit(self, rows: Tensor, target: Tensor) -> Iterator[Head]:
        """Yield a head for each penalty, fitted to the one-hot `target` of these `rows`."""
        layers, scales = [layer[rows] for layer in self._layers], []
        for depth, layer in enumerate(layers):
            variance, scale = layer.var(0, correction=0), layer.new_ones(layer.shape[1])
            if self._name != "code":
                # From these rows alone: on a wide table, held-out rows would make noise look good.
                scale = _relevance(target.T @ layer, variance, target)
                scale *= self._unit_scale if depth == 0 else 1
            scales.append(_to_unit_variance(scale, variance))
        scale = torch.cat(scales) / len(layers) ** 0.5
        x = torch.cat(layers, 1)
        mean, unfitted = x.mean(0), x.new_empty(0)
        centres = (x[: 0 if self._name == "linear" else _MAX_CENTRES] - mean) * scale
        head = Head(mean, scale, centres, unfitted, unfitted, share=x.new_ones(()))
        features = torch.cat([head.features(chunk) for chunk in x.split(_CHUNK_ROWS)])
        if self._name == "linear":
            solutions = _softmax_regression(features.mm, len(mean), target, self._steps)
        else:
            solutions = _kernel_ridge(features, target)
        return (head._replace(weight=weight, bias=bias) for weight, bias in solutions)

    def logits(self, heads: Sequence[Head], rows: Tensor) -> Tensor:
        """Return the logits (heads, rows, classes) for `rows`, of the `heads` of one `fit`."""
        features = heads[0].features(torch.cat([layer[rows] for layer in self._layers], 1))
        return torch.stack([features @ head.weight + head.bias for head in heads])


class SparsePath:
    """The same for the linear head on sparse rows, which stay sparse.

    Args:
        values: The visible values of all the rows.
        unit_scale: A prior weight for each visible unit.
        steps: The most L-BFGS steps for each penalty.
    """

    penalties = LINEAR_PENALTIES

    def __init__(self, values: SparseRows, unit_scale: Tensor, steps: int) -> None:
        self._matrix, self._offset = values[0], values[1].to(unit_scale)
        self._unit_scale, self._steps = unit_scale, steps

    def fit(self, rows: Tensor, target: Tensor) -> Iterator[Head]:
        """Yield a head for each penalty, fitted to the one-hot `target` of these `rows`."""
        x = self._matrix[rows.cpu().numpy()]
        class_sums = _SparseProduct.apply(x.T, target).T
        mean = class_sums.sum(0) / len(rows)
        squares = torch.from_numpy(x.power(2).mean(0)).to(mean)
        variance = (squares - mean.square()).clamp(min=0)
        scale = _relevance(class_sums, variance, target) * self._unit_scale
        scale = _to_unit_variance(scale, variance)
        centres, share = mean.new_empty(0, len(mean)), mean.new_ones(())
        for weight, bias in _softmax_regression(
            lambda weight: _centred_product(x, mean, scale, weight), len(mean), target, self._steps
        ):
            yield Head(mean + self._offset, scale, centres, weight, bias, share)

    def logits(self, heads: Sequence[Head], rows: Tensor) -> Tensor:
        """Return the logits (heads, rows, classes) for `rows`, of the `heads` of one `fit`."""
        x, mean = self._matrix[rows.cpu().numpy()], heads[0].mean - self._offset
        return torch.stack([_centred_product(x, mean, h.scale, h.weight) + h.bias for h in heads])


@torch.enable_grad()
def minimise(loss: Callable[[], Tensor], parameters: list[Tensor], steps: int) -> None:
    """Minimise `loss` over `parameters` in place, by at most `steps` steps of L-BFGS."""
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=steps, history_size=20, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(closure)


def _relevance(class_sums: Tensor, variance: Tensor, target: Tensor) -> Tensor:
    """Each column's correlation ratio with the class, with the chance level as its floor."""
    class_means = class_sums / target.sum(0).clamp(min=1)[:, None]
    explained = target.mean(0) @ (class_means - class_sums.sum(0) / len(target)).square()
    return (explained / variance.clamp(min=1e-9) + 1 / len(target)).sqrt()


def _to_unit_variance(scale: Tensor, variance: Tensor) -> Tensor:
    return scale / (variance @ scale.square()).sqrt().clamp(min=1e-6)


def _softmax_regression(
    matmul: Callable[[Tensor], Tensor], width: int, target: Tensor, steps: int
) -> _Solutions:
    weight = target.new_zeros(width, target.shape[1], requires_grad=True)
    bias = target.new_zeros(target.shape[1], requires_grad=True)
    for penalty in LINEAR_PENALTIES:

        def loss(penalty: float = penalty) -> Tensor:
            log_loss = F.cross_entropy(matmul(weight) + bias, target, reduction="sum")
            return log_loss + penalty / 2 * weight.square().sum()

        minimise(loss, [weight, bias], steps)
        yield weight.detach().clone(), bias.detach().clone()


def _kernel_ridge(features: Tensor, target: Tensor) -> _Solutions:
    """Nystroem ridge. The first rows are the centres, so their features are the kernel matrix."""
    prior, count = target.mean(0), features.shape[1]
    gram = features.new_zeros(count, count, dtype=torch.float64)
    moment = gram.new_zeros(count, len(prior))
    for chunk, wanted in zip(features.split(_CHUNK_ROWS), target.split(_CHUNK_ROWS), strict=True):
        chunk = chunk.double()
        gram.addmm_(chunk.T, chunk)
        moment.addmm_(chunk.T, (wanted - prior).double())
    kernel = features[:count].double() + 1e-3 * torch.eye(count, device=gram.device)
    for penalty in KERNEL_PENALTIES:
        weight = moment.cholesky_solve(torch.linalg.cholesky(gram + penalty * kernel))
        yield weight.to(prior.dtype), prior


def _centred_product(x: Any, mean: Tensor, scale: Tensor, weight: Tensor) -> Tensor:
    scaled = scale[:, None] * weight
    return _SparseProduct.apply(x, scaled) - mean @ scaled


class _SparseProduct(torch.autograd.Function):
    """A SciPy matrix times a tensor. torch's own sparse products warn that they are in beta."""

    @staticmethod
    def forward(ctx: Any, x: Any, values: Tensor) -> Tensor:
        ctx.x = x
        return torch.from_numpy(x @ values.detach().cpu().numpy()).to(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, _SparseProduct.apply(ctx.x.T, gradient)
