"""Classification heads: one for each view as in the PCRBM paper, or a mixture of joint ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
_WEIGHT_DECAY = 1.5e-4
_TUNING_ROWS = 4000
_INVERSE_TEMPERATURES = torch.logspace(-0.3, 2, 30)


def max_head_rows(width: int) -> int:
    """How many labelled rows to fit heads on, if a row's activations are `width` dense values."""
    return min(_MAX_ROWS, _MAX_VALUES // width)


class ViewHeads(Readout):
    """The PCRBM paper's second stage: a softmax head for each view, and their weighted mean.

    Attributes:
        weight: As (views, units, classes).
        bias: As (views, 1, classes).
        shares: Each view's weight in the mean, the paper's a_k.
    """

    kind = "view_heads"
    weight: Tensor
    bias: Tensor
    shares: Tensor

    @classmethod
    def fit(
        cls,
        activations: Activations,
        labels: Tensor,
        classes: Sequence[Any],
        *,
        validation: tuple[Activations, Tensor] | None = None,
        shares: Sequence[float] | None = None,
        weights: Tensor | None = None,
        validation_weights: Tensor | None = None,
        steps: int = 40,
        seed: int = 0,
    ) -> Self:
        """Minimise each head's squared error (Eq. 12), and then that of the heads' mean.

        Args:
            activations: Of the training rows.
            labels: Each row's position in `classes`, or -1 if it has no label.
            classes: The names of the classes.
            validation: The activations and labels of rows to fit the shares on. Without any, the
                shares are fitted on cross-validated predictions, which are kept as `held_out`.
            shares: Fixed weights of the views, in place of fitted ones.
            weights: Each training row's sample weight.
            validation_weights: Each validation row's sample weight.
            steps: The most L-BFGS steps for each fit.
            seed: Seeds the folds.
        """
        rows, train, target = _labelled(activations, labels, len(classes), seed, weights)
        weight, bias = _fit_view_heads(train, target, steps)
        if validation is not None and (known := validation[1] >= 0).any():
            val = validation[0].take(known)
            val_target = F.one_hot(validation[1][known], len(classes)).to(target)
            if validation_weights is not None:
                val_target = _weighted(val_target, validation_weights.to(target)[known])
            by_view = torch.baddbmm(bias, val.view_codes, weight).softmax(2)
        else:
            val, val_target = train, target
            by_view = weight.new_empty(*train.present.shape, len(classes))
            for out in _stratified_folds(target):
                fold_weight, fold_bias = _fit_view_heads(train.take(~out), target[~out], steps)
                codes = train.take(out).view_codes
                by_view[:, out] = torch.baddbmm(fold_bias, codes, fold_weight).softmax(2)

        if shares is None:
            view_weights = _fit_view_shares(by_view, val.present, val_target, steps)
        else:
            view_weights = weight.new_tensor(shares) / sum(shares)
        self = cls(classes, weight=weight, bias=bias, shares=view_weights)
        if val is train:
            self.held_out = self._mean(by_view, train.present).cpu(), labels[rows].cpu()
            self.held_out_weights = target.sum(1).cpu()
        return self

    def forward(self, activations: Activations) -> Tensor:
        """Return the heads' weighted mean, over the views that each row of `activations` has."""
        by_view = (activations.view_codes @ self.weight + self.bias).double().softmax(2)
        return self._mean(by_view, activations.present)

    def _mean(self, by_view: Tensor, present: Tensor) -> Tensor:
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
        rows, train, target = _labelled(activations, labels, len(classes), seed, weights)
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


def _labelled(
    activations: Activations,
    labels: Tensor,
    n_classes: int,
    seed: int,
    weights: Tensor | None = None,
) -> tuple[Tensor, Activations, Tensor]:
    """The labelled rows in random order: their indices, activations and target.

    The target is one-hot, times the row's weight: `target.sum(1)` gives the weights, whose mean is
    1, and `target.sign()` the plain one-hot labels. Rows of weight 0 are left out.
    """
    counts = labels.cpu() >= 0
    labelled = np.flatnonzero(counts if weights is None else counts & (weights.cpu() > 0))
    rows = torch.from_numpy(np.random.default_rng(seed).permutation(labelled))
    target = F.one_hot(labels[rows], n_classes).to(activations.layers[0][-1])
    if weights is not None:
        target = _weighted(target, weights[rows].to(target))
    return rows, activations.take(rows), target


def _weighted(one_hot: Tensor, weights: Tensor) -> Tensor:
    return one_hot * (weights / weights.mean())[:, None]


def _stratified_folds(target: Tensor) -> Iterator[Tensor]:
    """A mask of each fold's rows. Unlike scikit-learn's, it takes classes of any size."""
    folds = target.argmax(1).argsort(stable=True).argsort() % _N_FOLDS
    return (folds == fold for fold in range(min(_N_FOLDS, len(target))))


@torch.enable_grad()
def _minimise(loss: Callable[[], Tensor], parameters: list[Tensor], steps: int) -> None:
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=steps, history_size=20, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    optimizer.step(closure)


def _fit_view_heads(train: Activations, target: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    codes = train.view_codes
    weight = codes.new_zeros(len(codes), codes.shape[2], target.shape[1], requires_grad=True)
    bias = codes.new_zeros(len(codes), 1, target.shape[1], requires_grad=True)
    centre = codes.mean(1, keepdim=True).nan_to_num()
    centred = codes - centre
    one_hot, counts = target.sign(), train.present * target.sum(1)

    def loss() -> Tensor:
        errors = (torch.baddbmm(bias, centred, weight).softmax(2) - one_hot).square().sum(2)
        return (errors * counts).sum() + _WEIGHT_DECAY * len(target) * weight.square().sum()

    _minimise(loss, [weight, bias], steps)
    return weight.detach(), (bias - centre @ weight).detach()


def _fit_view_shares(by_view: Tensor, present: Tensor, target: Tensor, steps: int) -> Tensor:
    logits = by_view.new_zeros(len(by_view), requires_grad=True)

    def loss() -> Tensor:
        mean = mean_over_views(by_view, present * logits.softmax(0)[:, None])
        # The second term keeps a few validation rows from silencing a view.
        return (
            (mean - target.sign()).square() * target.sum(1, keepdim=True)
        ).sum() + logits.square().sum()

    _minimise(loss, [logits], steps)
    return logits.detach().softmax(0)


def _cross_validate(path: DensePath | SparsePath, target: Tensor) -> tuple[int, float, Tensor]:
    """The penalty's index and inverse temperature of least log loss, and their probabilities."""
    logits = target.new_empty(len(path.penalties), *target.shape)
    for out in _stratified_folds(target):
        heads = list(path.fit((~out).nonzero()[:, 0], target[~out]))
        logits[:, out] = path.logits(heads, out.nonzero()[:, 0])
    # As in Platt scaling, allow for one mistake, or flawless folds would get a temperature of 0.
    uniform = (target.sum(1, keepdim=True) / target.shape[1]).expand_as(target)
    smoothed = target.lerp(uniform, 1 / (len(target) + 2))
    losses = [-((logits * t).log_softmax(2) * smoothed).sum((1, 2)) for t in _INVERSE_TEMPERATURES]
    penalty, best = divmod(int(torch.stack(losses, 1).argmin()), len(losses))
    inverse_temperature = _INVERSE_TEMPERATURES[best]
    return penalty, float(inverse_temperature), (logits[penalty] * inverse_temperature).softmax(1)
