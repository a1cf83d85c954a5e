"""The second stage of the PCRBM paper: a softmax head for each view, and their shares."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.encoder.activity import Activity, mean_over_views
from lightning_rbm.encoder.readouts import ViewHeads
from lightning_rbm.models.fitting import FOLDS, Labelled, minimise, stratified_folds

_WEIGHT_DECAY = 1.5e-4


def fit_view_heads(
    train: Labelled, val: Labelled, classes: Sequence[Any], shares: Tensor | None, steps: int
) -> tuple[ViewHeads, Tensor | None]:
    """Each head minimises its squared error (Eq. 12), and the shares that of the heads' mean.

    The shares are fitted on the validation rows or, if there are none, on cross-validated
    predictions. Then those predictions are returned too.
    """
    weight, bias = _fit_heads(train.activity, train.labels, len(classes), steps)
    cross_validated = len(val.labels) == 0
    if cross_validated:
        val, folds = train, stratified_folds(train.labels)
        by_view = weight.new_empty(*train.activity.present.shape, len(classes))
        for out in (folds == fold for fold in range(FOLDS)):
            inner = _fit_heads(train.activity.take(~out), train.labels[~out], len(classes), steps)
            by_view[:, out] = _predict(train.activity.take(out), *inner)
    else:
        by_view = _predict(val.activity, weight, bias)

    if shares is None:
        logits = weight.new_zeros(len(weight), requires_grad=True)
        targets = F.one_hot(val.labels, len(classes))

        def error() -> Tensor:
            mean = mean_over_views(by_view, val.activity.present * logits.softmax(0)[:, None])
            # The second term keeps a few validation rows from silencing a view.
            return (mean - targets).square().sum() + logits.square().sum()

        minimise(error, [logits], steps)
        shares = logits.detach().softmax(0)
    heads = ViewHeads(classes, weight=weight, bias=bias, shares=shares)
    return heads, heads.combine(by_view, val.activity.present) if cross_validated else None


def _fit_heads(rows: Activity, labels: Tensor, n_classes: int, steps: int) -> tuple[Tensor, Tensor]:
    codes = rows.view_codes
    weight = codes.new_zeros(len(codes), codes.shape[2], n_classes, requires_grad=True)
    bias = codes.new_zeros(len(codes), 1, n_classes, requires_grad=True)
    targets = F.one_hot(labels, n_classes)
    centre = codes.mean(1, keepdim=True).nan_to_num()
    centred = codes - centre

    def error() -> Tensor:
        errors = (torch.baddbmm(bias, centred, weight).softmax(2) - targets).square().sum(2)
        return (errors * rows.present).sum() + _WEIGHT_DECAY * len(labels) * weight.square().sum()

    minimise(error, [weight, bias], steps)
    return weight.detach(), (bias - centre @ weight).detach()


def _predict(rows: Activity, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.baddbmm(bias, rows.view_codes, weight).softmax(2)
