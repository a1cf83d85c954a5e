"""The second stage of the PCRBM paper: a softmax head for each view, and their shares."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.encoder.activity import mean_over_views
from lightning_rbm.encoder.readouts import ViewHeads

_WEIGHT_DECAY = 0.1


class Labelled(NamedTuple):
    # (views, rows, units)
    codes: Tensor
    present: Tensor
    labels: Tensor


def fit_view_heads(train: Labelled, val: Labelled, classes: Sequence[Any], steps: int) -> ViewHeads:
    """Each head minimises its squared error (Eq. 12); the shares minimise their mean's."""
    n_views, _, width = train.codes.shape
    weight = torch.zeros(n_views, width, len(classes), requires_grad=True)
    bias = torch.zeros(n_views, 1, len(classes), requires_grad=True)
    targets = F.one_hot(train.labels, len(classes))
    centre = train.codes.mean(1, keepdim=True)
    centred = train.codes - centre

    def head_error() -> Tensor:
        errors = (torch.baddbmm(bias, centred, weight).softmax(2) - targets).square().sum(2)
        return ((errors * train.present).sum() + _WEIGHT_DECAY * weight.square().sum()) / len(
            targets
        )

    minimise(head_error, [weight, bias], steps)
    weight, bias = weight.detach(), (bias - centre @ weight).detach()

    shares = torch.full((n_views,), 1 / n_views)
    if len(val.labels) and n_views > 1:
        by_view = torch.baddbmm(bias, val.codes, weight).softmax(2)
        logits = torch.zeros(n_views, requires_grad=True)

        def mean_error() -> Tensor:
            mean = mean_over_views(by_view, val.present * logits.softmax(0)[:, None])
            errors = (mean - F.one_hot(val.labels, len(classes))).square().sum()
            return (errors + logits.square().sum()) / len(val.labels)

        minimise(mean_error, [logits], steps)
        shares = logits.detach().softmax(0)
    return ViewHeads(classes, weight=weight, bias=bias, shares=shares)


def minimise(objective: Any, parameters: list[Tensor], steps: int) -> None:
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=steps, history_size=10, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = objective()
        loss.backward()
        return loss

    optimizer.step(closure)
