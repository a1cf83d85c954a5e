"""The heads of `classify`: each tuned and calibrated by cross-validation, and then mixed."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_rbm.encoder.readouts import Head, MixedHeads, head_inputs
from lightning_rbm.models.fitting import FOLDS, Labelled, minimise, stratified_folds

# From the strongest down, so that each fit starts from the one before.
_LINEAR_PENALTIES = (3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)
_KERNEL_PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003)
# The reciprocals of the temperatures that are tried.
_GAINS = torch.logspace(-0.3, 2, 30)
_CENTRES = 1000
_TUNING_ROWS = 4000
# With too few labels to hold any out: a middling penalty, and the gain that it usually gets.
_UNTUNED = _KERNEL_PENALTIES.index(1), 20.0


def fit_mixed_heads(
    train: Labelled, names: Sequence[str], classes: Sequence[Any], unit_scale: Tensor, steps: int
) -> tuple[MixedHeads, Tensor | None]:
    """The heads, and their cross-validated probabilities for the first rows.

    `unit_scale` weighs the visible units, before the labels do.
    """
    target = F.one_hot(train.labels, len(classes)).float()
    if len(target) < 2 * len(classes):
        heads = list(
            _Path("code", unit_scale, steps).fits(head_inputs(train.activity, "code"), target)
        )
        return MixedHeads.of(classes, {"code": heads[_UNTUNED[0]].sharpened(_UNTUNED[1])}), None

    fitted, held_out = {}, []
    for name in names:
        path, parts = _Path(name, unit_scale, steps), head_inputs(train.activity, name)
        choice, gain, probabilities = _tune(
            path, [p[:_TUNING_ROWS] for p in parts], target[:_TUNING_ROWS]
        )
        head = next(head for index, head in enumerate(path.fits(parts, target)) if index == choice)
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


def _tune(path: "_Path", parts: list[Tensor], target: Tensor) -> tuple[int, float, Tensor]:
    """The penalty and gain with the least held-out log loss, and the probabilities they gave."""
    folds = stratified_folds(target.argmax(1))
    logits = target.new_empty(len(path.penalties), *target.shape)
    for out in (folds == fold for fold in range(min(FOLDS, len(target)))):
        heads = list(path.fits([part[~out] for part in parts], target[~out]))
        basis = heads[0].basis(torch.cat([part[out] for part in parts], 1))
        logits[:, out] = torch.stack([basis @ head.weight + head.bias for head in heads])
    # As in Platt scaling, allow for one mistake, or flawless folds would get an endless gain.
    soft = target.lerp(torch.full_like(target, 1 / target.shape[1]), 1 / (len(target) + 2))
    losses = torch.stack(
        [-((logits * gain).log_softmax(2) * soft).sum((1, 2)) for gain in _GAINS], 1
    )
    choice, gain = divmod(int(losses.argmin()), len(_GAINS))
    return choice, float(_GAINS[gain]), (logits[choice] * _GAINS[gain]).softmax(1)


class _Path:
    """One kind of head, fitted at each of its penalties."""

    def __init__(self, name: str, unit_scale: Tensor, steps: int) -> None:
        self._name = name
        self._unit_scale = unit_scale
        self._steps = steps
        self.penalties = _LINEAR_PENALTIES if name == "linear" else _KERNEL_PENALTIES

    def fits(self, parts: list[Tensor], target: Tensor) -> Iterator[Head]:
        scales = [part.new_ones(part.shape[1]) for part in parts]
        if self._name != "code":
            # Measured on these rows alone: on a wide table, held-out rows would flatter noise.
            scales = [_relevance(part, target) for part in parts]
            scales[0] = scales[0] * self._unit_scale
        # Every part gets an equal share of a total variance of 1.
        spreads = [
            (part.var(0, correction=0) @ s.square()).sqrt()
            for part, s in zip(parts, scales, strict=True)
        ]
        scale = torch.cat(
            [s / spread.clamp(min=1e-6) for s, spread in zip(scales, spreads, strict=True)]
        )
        scale /= len(parts) ** 0.5
        x = torch.cat(parts, 1)
        mean, none = x.mean(0), x.new_empty(0)
        centres = (x[: 0 if self._name == "linear" else _CENTRES] - mean) * scale
        head = Head(mean, scale, centres, none, none, share=x.new_ones(()))
        solve = self._softmax_regression if self._name == "linear" else self._kernel_ridge
        for weight, bias in solve(head.basis(x), target):
            yield head._replace(weight=weight, bias=bias)

    def _softmax_regression(self, x: Tensor, target: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        weight = x.new_zeros(x.shape[1], target.shape[1], requires_grad=True)
        bias = x.new_zeros(target.shape[1], requires_grad=True)
        for penalty in self.penalties:

            def loss(penalty: float = penalty) -> Tensor:
                misfit = F.cross_entropy(torch.addmm(bias, x, weight), target, reduction="sum")
                return misfit + penalty / 2 * weight.square().sum()

            minimise(loss, [weight, bias], self._steps)
            yield weight.detach().clone(), bias.detach().clone()

    def _kernel_ridge(self, bumps: Tensor, target: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The first rows are the centres, so their own bumps make the norm."""
        prior, bumps = target.mean(0), bumps.double()
        gram, moment = bumps.T @ bumps, bumps.T @ (target - prior).double()
        norm = bumps[: len(gram)] + 1e-3 * torch.eye(len(gram), device=gram.device)
        for penalty in self.penalties:
            yield moment.cholesky_solve(torch.linalg.cholesky(gram + penalty * norm)).float(), prior


def _relevance(x: Tensor, target: Tensor) -> Tensor:
    """Each column's correlation ratio with the class, with what chance gives as its floor."""
    class_means = target.T @ x / target.sum(0).clamp(min=1)[:, None]
    explained = target.mean(0) @ (class_means - x.mean(0)).square()
    return (explained / x.var(0, correction=0).clamp(min=1e-9) + 1 / len(x)).sqrt()
