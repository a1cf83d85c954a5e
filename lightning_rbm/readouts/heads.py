"""Classification heads: one for each view as in the PCRBM paper, or a mixture of joint ones."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.nn.activations import Activations, mean_over_views
from lightning_rbm.readouts.base import Readout
from lightning_rbm.readouts.solvers import (
    KERNEL_PENALTIES,
    DensePath,
    Head,
    SparsePath,
    SparseRows,
    head_inputs,
)

JointHeads = Literal["mixture", "linear", "kernel", "code"]

_MAX_ROWS = 50_000
_MAX_VALUES = 2**26
_N_FOLDS = 5
_TUNING_ROWS = 4000
_INVERSE_TEMPERATURES = torch.logspace(-0.3, 2, 30)


def max_head_rows(width: int) -> int:
    """How many labelled rows to fit heads on, if a row's activations are `width` dense values."""
    return min(_MAX_ROWS, _MAX_VALUES // width)


class ViewHeads(Readout):
    """A softmax head for each view, and their weighted mean. The PCRBM's `second_stage` fits it.

    Attributes:
        weight: As (views, units, classes).
        bias: As (views, 1, classes).
        shares: Each view's weight in the mean, the paper's a_k.
    """

    kind = "view_heads"
    weight: Tensor
    bias: Tensor
    shares: Tensor

    def forward(self, activations: Activations) -> Tensor:
        """Return the heads' weighted mean, over the views that each row of `activations` has."""
        by_view = (activations.view_codes @ self.weight + self.bias).double().softmax(2)
        return self.mean(by_view, activations.present)

    def mean(self, by_view: Tensor, present: Tensor) -> Tensor:
        """Return the weighted mean of the probabilities `by_view`, over the views `present`."""
        # A view with a share of 0 still answers for a row that has no other.
        return mean_over_views(by_view, present * self.shares.clamp(min=1e-9)[:, None])


class MixedHeads(Readout):
    """A weighted mean of softmax heads that each read all the views.

    The head "linear" is a logistic regression on the visible values. "kernel" is a kernel ridge
    regression on those and the first hidden layers, and "code" is one on the code.
    """

    kind = "mixed_heads"
    needs_all_views = True

    @classmethod
    def fit(
        cls,
        activations: Activations,
        labels: Tensor,
        classes: Sequence[Any],
        *,
        heads: JointHeads = "mixture",
        weights: Tensor | None = None,
        semi_supervised: bool = False,
        unit_scale: Tensor | None = None,
        sparse: SparseRows | None = None,
        steps: int = 20,
        seed: int = 0,
    ) -> Self:
        """Choose each head's penalty, temperature and weight by cross-validation, and fit it.

        Args:
            activations: Of the training rows, with missing views decoded by `Encoder.fill_views`.
            labels: Each row's position in `classes`, or -1 if it has no label.
            classes: The names of the classes.
            heads: One head, or "mixture" for all that suit the data.
            weights: Each row's sample weight.
            semi_supervised: Whether the encoder trained on unlabelled rows, even if none is given
                here. Only then does the code add anything to a mixture on dense rows.
            unit_scale: A prior weight for each visible unit; 1 by default.
            sparse: The visible values of a sparse table, which `activations` then need not hold:
                a SciPy matrix, and a vector to add to each of its rows.
            steps: The most L-BFGS steps for each penalty of the linear head.
            seed: Seeds the folds and the choice of kernel centres.
        """
        rows, train, target = labelled_rows(activations, labels, len(classes), seed, weights)
        everyone = torch.arange(len(rows), device=target.device)
        scale = target.new_ones(()) if unit_scale is None else unit_scale.to(target)
        if len(rows) < 2 * len(classes):
            # Too few labels to hold any out: a middling penalty, and its usual temperature.
            fits = list(DensePath("code", train, scale, steps).fit(everyone, target))
            return cls._of(classes, {"code": fits[KERNEL_PENALTIES.index(1)].scaled(20.0)})

        names: list[str] = [heads]
        if heads == "mixture" and sparse is not None:
            names = ["linear", "code"]
        elif heads == "mixture":
            names = ["linear", "kernel"] + ["code"] * (semi_supervised or len(rows) < len(labels))
        fitted, held_out, tuning = {}, [], target[:_TUNING_ROWS]
        for name in names:
            path: DensePath | SparsePath
            if name == "linear" and sparse is not None:
                path = SparsePath((sparse[0][rows.numpy()], sparse[1]), scale, steps)
            else:
                path = DensePath(name, train, scale, steps)
            penalty, inverse_temperature, probabilities = _cross_validate(path, tuning)
            head = next(islice(path.fit(everyone, target), penalty, None))
            fitted[name] = head.scaled(inverse_temperature)
            held_out.append(probabilities)

        by_head = torch.stack(held_out)
        shares = mixing_shares(by_head, tuning)
        weighted = zip(names, shares, strict=True)
        self = cls._of(classes, {name: fitted[name]._replace(share=s) for name, s in weighted})
        mixed = torch.einsum("h,hrc->rc", shares, by_head)
        self.held_out = mixed.cpu(), labels[rows[:_TUNING_ROWS]].cpu()
        self.held_out_rows = rows[:_TUNING_ROWS]
        self.held_out_weights = tuning.sum(1).cpu()
        return self

    @property
    def heads(self) -> dict[str, Head]:
        """The fitted heads, by name."""
        return {
            name: Head(*(getattr(self, f"{name}_{field}") for field in Head._fields))
            for name in ("linear", "kernel", "code")
            if hasattr(self, f"{name}_share")
        }

    def forward(self, activations: Activations) -> Tensor:
        """Return the weighted mean of the heads' probabilities for `activations`."""
        by_head = []
        for name, head in self.heads.items():
            features = head.features(torch.cat(head_inputs(activations, name), 1))
            by_head.append(head.share * (features @ head.weight + head.bias).double().softmax(1))
        total = torch.stack(by_head).sum(0)
        return total / total.sum(1, keepdim=True)

    @classmethod
    def _of(cls, classes: Sequence[Any], heads: Mapping[str, Head]) -> Self:
        tensors = {f"{n}_{k}": t for n, head in heads.items() for k, t in head._asdict().items()}
        return cls(classes, **tensors)


def mixing_shares(probabilities: Tensor, target: Tensor) -> Tensor:
    """The weights under which a mean of several models' `probabilities` is likeliest.

    Args:
        probabilities: For held-out rows, as (models, rows, classes).
        target: Those rows' one-hot labels, times their weights.
    """
    likelihoods = (probabilities * target.sign()).sum(2) + 1e-9
    shares = likelihoods.new_ones(len(probabilities))
    for _ in range(30):  # Expectation-maximisation.
        by_row = F.normalize(shares[:, None] * likelihoods, p=1, dim=0)
        shares = (by_row * target.sum(1)).mean(1) / target.sum(1).mean()
    return shares


def labelled_rows(
    activations: Activations,
    labels: Tensor,
    n_classes: int,
    seed: int,
    weights: Tensor | None = None,
) -> tuple[Tensor, Activations, Tensor]:
    """The labelled rows in random order: their indices, activations and target.

    The target is one-hot, times the row's weight: `target.sum(1)` gives the weights, whose mean is
    1, and `target.sign()` the plain one-hot labels. Rows of weight 0 are left out.

    Args:
        activations: Of all the rows.
        labels: Each row's class, or -1.
        n_classes: The number of classes.
        seed: Seeds the order.
        weights: Each row's sample weight.
    """
    counts = labels.cpu() >= 0
    labelled = np.flatnonzero(counts if weights is None else counts & (weights.cpu() > 0))
    rows = torch.from_numpy(np.random.default_rng(seed).permutation(labelled))
    target = F.one_hot(labels[rows], n_classes).to(activations.layers[0][-1])
    if weights is not None:
        target = weighted_target(target, weights[rows].to(target))
    return rows, activations.take(rows), target


def weighted_target(one_hot: Tensor, weights: Tensor) -> Tensor:
    """Return `one_hot` labels times their rows' `weights`, which are scaled to a mean of 1."""
    return one_hot * (weights / weights.mean())[:, None]


def stratified_folds(target: Tensor) -> Iterator[Tensor]:
    """A mask of each fold of a `target`. Unlike scikit-learn's, it takes classes of any size."""
    folds = target.argmax(1).argsort(stable=True).argsort() % _N_FOLDS
    return (folds == fold for fold in range(min(_N_FOLDS, len(target))))


def _cross_validate(path: DensePath | SparsePath, target: Tensor) -> tuple[int, float, Tensor]:
    """The penalty's index and inverse temperature of least log loss, and their probabilities."""
    logits = target.new_empty(len(path.penalties), *target.shape)
    for out in stratified_folds(target):
        heads = list(path.fit((~out).nonzero()[:, 0], target[~out]))
        logits[:, out] = path.logits(heads, out.nonzero()[:, 0])
    # As in Platt scaling, allow for one mistake, or flawless folds would get a temperature of 0.
    uniform = (target.sum(1, keepdim=True) / target.shape[1]).expand_as(target)
    smoothed = target.lerp(uniform, 1 / (len(target) + 2))
    losses = [-((logits * t).log_softmax(2) * smoothed).sum((1, 2)) for t in _INVERSE_TEMPERATURES]
    penalty, best = divmod(int(torch.stack(losses, 1).argmin()), len(losses))
    inverse_temperature = _INVERSE_TEMPERATURES[best]
    return penalty, float(inverse_temperature), (logits[penalty] * inverse_temperature).softmax(1)
