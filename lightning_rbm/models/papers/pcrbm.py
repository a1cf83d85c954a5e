"""The objectives of PCRBM and Exp-PCRBM (Ding, Zhang and Zhang, IIP 2018).

Each view k has an RBM, whose hidden means are H_k. The first stage needs no labels, and maximises
Eq. 10, which is Eq. 3 for two views:

    sum over k of log P(v_k)  +  sum over i < j of lambda_ij * consistency(H_i, H_j)

Contrastive divergence gives the first term's gradient (Eq. 8), and autograd the second's, which
Eq. 7 misstates. The second stage freezes the RBMs, and minimises Eq. 12, or Eq. 4 for two views:

    1/2 * sum over k of a_k * |Y - softmax(H_k W_k + b_k)|^2

Exp-PCRBM differs only in its units (Eq. 13), which are those of `nn/units.py` and `nn/smooth.py`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.nn.activations import Activations, mean_over_views
from lightning_rbm.nn.contrastive import Phases
from lightning_rbm.nn.devices import copied_to
from lightning_rbm.readouts.heads import ViewHeads

COLLAPSE_ADVICE = (
    "This is a known result of the PCRBM paper's consistency, which is highest when all rows have "
    "one embedding. Lower `consistency`, or use the recipe classify. Without labels, use cluster."
)

# The paper's heads have no weight decay, so they grow without bound on separable classes.
_WEIGHT_DECAY = 1.5e-4
_N_FOLDS = 5


def first_stage(
    phases: Sequence[Sequence[Phases]],
    present: Tensor,
    *,
    eta: float,
    lambdas: Tensor,
    track: Callable[[str, Tensor], Tensor],
) -> dict[str, Tensor]:
    """Return the two terms of Eq. 10, negated. With one view or no lambda, only the first.

    Args:
        phases: For each view, the result of contrastive divergence for each layer.
        present: Which views each row has, as (views, rows).
        eta: The weight of the likelihood, which is 1 in the paper.
        lambdas: The weight of each pair of views, as an upper triangle on the CPU.
        track: Logs the mean inconsistency of a pair.
    """
    likelihoods = [eta * layer.loss for layers in phases for layer in layers]
    codes = torch.stack([layers[-1].hidden for layers in phases])
    terms = {"contrastive_divergence": torch.stack(likelihoods).sum()}
    return terms | consistency_terms(codes, present, lambdas, track)


def consistency_terms(
    codes: Tensor, present: Tensor, lambdas: Tensor, track: Callable[[str, Tensor], Tensor]
) -> dict[str, Tensor]:
    """Return the second term of Eq. 10, if it has any `lambdas`. The default models use it too."""
    if not lambdas.any():
        return {}
    with torch.autocast(codes.device.type, enabled=False):
        term = inconsistency(codes, present, copied_to(lambdas, codes))
    track("inconsistency", term / float(lambdas.sum()))
    return {"inconsistency": term}


def inconsistency(codes: Tensor, present: Tensor, lambdas: Tensor) -> Tensor:
    """Return Eq. 6 negated, 1/2 - p.q / (|p|^2 + |q|^2), which is 0 where two views agree.

    `codes` is (views, rows, units), `present` (views, rows) and `lambdas` (views, views). Each pair
    of views adds its lambda times a mean over the rows that have both.
    """
    products = torch.einsum("irh,jrh->ijr", codes, codes)
    norms = codes.square().sum(2)
    agreement = products / (norms[:, None] + norms[None]).clamp(min=1e-12)
    paired = F.normalize((present[:, None] & present[None]).to(codes.dtype), p=1, dim=2, eps=1)
    return (lambdas[:, :, None] * paired * (0.5 - agreement)).sum()


def second_stage(
    activations: Activations,
    labels: Tensor,
    classes: Sequence[Any],
    *,
    validation: tuple[Activations, Tensor] | None = None,
    shares: Sequence[float] | None = None,
    weights: Tensor | None = None,
    validation_weights: Tensor | None = None,
    groups: Tensor | None = None,
    steps: int = 40,
    seed: int = 0,
) -> ViewHeads:
    """Fit a softmax head to each view (Eq. 12), and then the weights a_k of the heads' mean.

    Eq. 12 separates by view, so the heads do not depend on a_k. The paper does not say how they
    are combined, and searches a grid for a_k. We minimise the squared error of their mean.

    Args:
        activations: Of the labelled training rows.
        labels: Each row's position in `classes`.
        classes: The names of the classes.
        validation: The activations and labels of rows to fit the shares on. Without any, the
            shares are fitted on cross-validated predictions, which are kept as `held_out`.
        shares: Fixed weights of the views, in place of fitted ones.
        weights: Each training row's sample weight.
        validation_weights: Each validation row's sample weight.
        groups: Each training row's group, which no fold divides.
        steps: The most L-BFGS steps for each fit.
        seed: Seeds the folds.
    """
    rows = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    train = activations.take(rows)
    target = _target(labels[rows], len(classes), None if weights is None else weights[rows], train)
    weight, bias = _fit_view_heads(train, target, steps)
    if validation is not None and len(validation[1]):
        val = validation[0]
        val_target = _target(validation[1], len(classes), validation_weights, val)
        by_view = torch.baddbmm(bias, val.view_codes, weight).softmax(2)
    else:
        val, val_target = train, target
        by_view = weight.new_empty(*train.present.shape, len(classes))
        # Stratified. Unlike scikit-learn's folds, these take classes of any size.
        folds = target.argmax(1).argsort(stable=True).argsort() % _N_FOLDS
        if groups is not None:
            folds = _by_group(folds, groups[rows].to(folds.device))
        for out in (folds == fold for fold in folds.unique()):
            fold_weight, fold_bias = _fit_view_heads(train.take(~out), target[~out], steps)
            codes = train.take(out).view_codes
            by_view[:, out] = torch.baddbmm(fold_bias, codes, fold_weight).softmax(2)

    if shares is None:
        view_weights = _fit_view_shares(by_view, val.present, val_target, steps)
    else:
        view_weights = weight.new_tensor(shares) / sum(shares)
    heads = ViewHeads(classes, weight=weight, bias=bias, shares=view_weights)
    if val is train:
        heads.held_out = heads.mean(by_view, train.present).cpu(), labels[rows].cpu()
        heads.held_out_weights = target.sum(1).cpu()
    return heads


def _by_group(folds: Tensor, groups: Tensor) -> Tensor:
    """Give every row the fold of the first row in its group."""
    _, own = groups.unique(return_inverse=True)
    rows = torch.arange(len(own), device=own.device)
    return folds[rows.scatter_reduce(0, own, rows, "amin", include_self=False)[own]]


def _target(labels: Tensor, n_classes: int, weights: Tensor | None, rows: Activations) -> Tensor:
    """One-hot labels, times their rows' weights scaled to a mean of 1."""
    one_hot = F.one_hot(labels, n_classes).to(rows.layers[0][-1])
    return one_hot if weights is None else one_hot * (weights / weights.mean())[:, None].to(one_hot)


def _fit_view_heads(train: Activations, target: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Minimise Eq. 12, the squared error of each view's softmax (Eq. 5)."""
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
