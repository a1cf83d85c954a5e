"""The heads of `classify`: each tuned and calibrated by cross-validation, and then mixed."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.encoder.readouts import MixedHeads
from lightning_rbm.models.fitting import FOLDS, Labelled, stratified_folds
from lightning_rbm.models.head_paths import KERNEL_PENALTIES, HeadPath, head_path

# The reciprocals of the temperatures that are tried.
_GAINS = torch.logspace(-0.3, 2, 30)
_TUNING_ROWS = 4000
# With too few labels to hold any out: a middling penalty, and the gain that it usually gets.
_UNTUNED = KERNEL_PENALTIES.index(1), 20.0


def fit_mixed_heads(
    train: Labelled, names: Sequence[str], classes: Sequence[Any], unit_scale: Tensor, steps: int
) -> tuple[MixedHeads, Tensor | None]:
    """The heads, and their cross-validated probabilities for the first rows.

    `unit_scale` weighs the visible units, before the labels do.
    """
    target = F.one_hot(train.labels, len(classes)).float()
    everyone = torch.arange(len(target), device=target.device)
    if len(target) < 2 * len(classes):
        heads = list(head_path("code", train, unit_scale, steps).fits(everyone, target))
        return MixedHeads.of(classes, {"code": heads[_UNTUNED[0]].sharpened(_UNTUNED[1])}), None

    fitted, held_out = {}, []
    for name in names:
        path = head_path(name, train, unit_scale, steps)
        choice, gain, probabilities = _tune(path, target[:_TUNING_ROWS])
        head = next(islice(path.fits(everyone, target), choice, None))
        fitted[name] = head.sharpened(gain)
        held_out.append(probabilities)

    by_head = torch.stack(held_out)
    chances = (by_head * target[:_TUNING_ROWS]).sum(2) + 1e-9
    shares = chances.new_ones(len(names))
    for _ in range(30):  # Expectation-maximisation.
        shares = F.normalize(shares[:, None] * chances, p=1, dim=0).mean(1)
    mixed = {
        name: head._replace(share=share)
        for (name, head), share in zip(fitted.items(), shares, strict=True)
    }
    return MixedHeads.of(classes, mixed), torch.einsum("h,hrc->rc", shares, by_head)


def _tune(path: HeadPath, target: Tensor) -> tuple[int, float, Tensor]:
    """The penalty and gain with the least held-out log loss, and the probabilities they gave."""
    folds = stratified_folds(target.argmax(1))
    logits = target.new_empty(len(path.penalties), *target.shape)
    for out in (folds == fold for fold in range(min(FOLDS, len(target)))):
        heads = list(path.fits((~out).nonzero()[:, 0], target[~out]))
        logits[:, out] = path.logits(heads, out.nonzero()[:, 0])
    # As in Platt scaling, allow for one mistake, or flawless folds would get an endless gain.
    soft = target.lerp(torch.full_like(target, 1 / target.shape[1]), 1 / (len(target) + 2))
    losses = torch.stack(
        [-((logits * gain).log_softmax(2) * soft).sum((1, 2)) for gain in _GAINS], 1
    )
    choice, gain = divmod(int(losses.argmin()), len(_GAINS))
    return choice, float(_GAINS[gain]), (logits[choice] * _GAINS[gain]).softmax(1)
