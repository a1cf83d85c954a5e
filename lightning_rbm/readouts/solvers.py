"""One joint head, and its regularisation path: a fit at each of a sequence of penalties.

A `target` is (rows, classes): each row's one-hot label, times its sample weight.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.nn.activations import Activations

# From the strongest down, so that each fit starts from the one before.
LINEAR_PENALTIES = (3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)
KERNEL_PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)

_MAX_CENTRES, _CENTRE_ROWS = 1000, 5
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
        return self.similarities(x) if len(self.centres) else x

    def similarities(self, x: Tensor) -> Tensor:
        """Return the RBF kernel between scaled inputs `x` and the centres."""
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
        """Yield a head for each penalty, fitted to the `target` of these `rows`."""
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
        if self._name == "kernel":  # The head is stored, and must not hold the table's rows.
            centres = _neighbourhood_means(centres)
        head = Head(mean, scale, centres, unfitted, unfitted, share=x.new_ones(()))
        features = torch.cat([head.features(chunk) for chunk in x.split(_CHUNK_ROWS)])
        if self._name == "linear":
            solutions = _logistic_regression(features.numpy(force=True), target, self._steps)
        else:
            solutions = _kernel_ridge(features, head.similarities(centres), target)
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
        """Yield a head for each penalty, fitted to the `target` of these `rows`."""
        x = self._matrix[rows.cpu().numpy()]
        class_sums = _sparse_product(x.T, target).T
        mean = _sparse_product(x.T, target.sign()).T.sum(0) / len(rows)
        squares = torch.from_numpy(x.power(2).mean(0)).to(mean)
        variance = (squares - mean.square()).clamp(min=0)
        scale = _relevance(class_sums, variance, target) * self._unit_scale
        scale = _to_unit_variance(scale, variance)
        centres, share = mean.new_empty(0, len(mean)), mean.new_ones(())
        # Centring would make the rows dense, so it is left to the bias.
        scaled = x.multiply(scale.numpy(force=True)).tocsr()
        for weight, bias in _logistic_regression(scaled, target, self._steps):
            centred_bias = bias + (mean * scale) @ weight
            yield Head(mean + self._offset, scale, centres, weight, centred_bias, share)

    def logits(self, heads: Sequence[Head], rows: Tensor) -> Tensor:
        """Return the logits (heads, rows, classes) for `rows`, of the `heads` of one `fit`."""
        x, mean = self._matrix[rows.cpu().numpy()], heads[0].mean - self._offset
        scaled = [(head.scale[:, None] * head.weight, head.bias) for head in heads]
        return torch.stack([_sparse_product(x, w) - mean @ w + bias for w, bias in scaled])


def _relevance(class_sums: Tensor, variance: Tensor, target: Tensor) -> Tensor:
    """Each column's correlation ratio with the class, with the chance level as its floor."""
    totals = target.sum(0)
    class_means = class_sums / totals.clamp(min=1e-30)[:, None]
    explained = (totals / totals.sum()) @ (class_means - class_sums.sum(0) / totals.sum()).square()
    return (explained / variance.clamp(min=1e-9) + 1 / len(target)).sqrt()


def _to_unit_variance(scale: Tensor, variance: Tensor) -> Tensor:
    return scale / (variance @ scale.square()).sqrt().clamp(min=1e-6)


def _logistic_regression(x: Any, target: Tensor, steps: int) -> _Solutions:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    labels, sample_weight = target.argmax(1).cpu().numpy(), target.sum(1).cpu().numpy()
    # A fold may lack a rare class, which then gets a copy of a row with next to no weight.
    if len(absent := np.setdiff1d(range(target.shape[1]), labels)):
        x = x[np.r_[: len(labels), np.zeros_like(absent)]]
        sample_weight = np.r_[sample_weight, np.full(len(absent), 1e-3)]
        labels = np.r_[labels, absent]
    # Of two classes, scikit-learn fits the difference of the logits, which doubles the penalty.
    binary = target.shape[1] == 2
    model = LogisticRegression(max_iter=steps, warm_start=True)
    for penalty in LINEAR_PENALTIES:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(C=(2 if binary else 1) / penalty).fit(x, labels, sample_weight)
        signs = target.new_tensor([-0.5, 0.5] if binary else [1])
        yield target.new_tensor(model.coef_.T) * signs, target.new_tensor(model.intercept_) * signs


def _neighbourhood_means(points: Tensor) -> Tensor:
    """Replace each of the `points` by its mean with the nearest others."""
    nearest = torch.cdist(points, points).topk(min(_CENTRE_ROWS, len(points)), largest=False)
    return F.embedding_bag(nearest.indices, points, mode="mean")


def _kernel_ridge(features: Tensor, kernel: Tensor, target: Tensor) -> _Solutions:
    """Nystroem ridge, given the rows' `features` and the `kernel` matrix of the centres."""
    prior, count = target.sum(0) / target.sum(), features.shape[1]
    gram = features.new_zeros(count, count, dtype=torch.float64)
    moment = gram.new_zeros(count, len(prior))
    for chunk, wanted in zip(features.split(_CHUNK_ROWS), target.split(_CHUNK_ROWS), strict=True):
        chunk, weights = chunk.double(), wanted.sum(1, keepdim=True)
        gram.addmm_(chunk.T, chunk * weights)
        moment.addmm_(chunk.T, (wanted - weights * prior).double())
    kernel = kernel.double() + 1e-3 * torch.eye(count, device=gram.device)
    for penalty in KERNEL_PENALTIES:
        weight = moment.cholesky_solve(torch.linalg.cholesky(gram + penalty * kernel))
        yield weight.to(prior.dtype), prior


def _sparse_product(x: Any, values: Tensor) -> Tensor:
    return torch.from_numpy(x @ values.numpy(force=True)).to(values)
