"""From gradients that are set by hand to the optimiser's step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from lightning_rbm.core.contrastive import Gradients

_ADAM_SETTINGS = ("lr", "weight_decay", "eps", "amsgrad", "maximize")


def hand_over(gradients: Gradients, trainer: Trainer) -> None:
    """As Lightning's backward pass does: give the parameters the mean of every process's."""
    values = list(gradients.values())
    if trainer.world_size > 1:
        mean = trainer.strategy.reduce(torch.cat([value.flatten() for value in values]))
        pieces = mean.split([value.numel() for value in values])
        values = [piece.view_as(value) for piece, value in zip(pieces, values, strict=True)]
    if scaler := getattr(trainer.precision_plugin, "scaler", None):
        values = scaler.scale(values)  # With float16, the optimiser's step undoes a scaling.
    for parameter, value in zip(gradients, values, strict=True):
        parameter.grad = value
    if trainer.callbacks:  # type: ignore[attr-defined]
        trainer.precision_plugin.post_backward(values[0], trainer.lightning_module)  # Their hook.


@contextmanager
def without_autocast(device: torch.device) -> Iterator[torch.dtype | None]:
    """Yields its short type, if it was on. It would convert a weight anew for every product."""
    if not torch.is_autocast_enabled(device.type):
        yield None
        return
    short = torch.get_autocast_dtype(device.type)
    with torch.autocast(device.type, enabled=False):
        yield short


class LeanAdam(torch.optim.Adam):
    """Torch's fused kernel without the checks around it, which take longer than a small update."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if hasattr(self, "grad_scale"):  # With float16.
            return super().step(closure)
        loss = closure() if closure else None
        self.update()
        return loss

    @torch.no_grad()
    def update(self) -> None:
        for group in self.param_groups:
            lists: list[list[Tensor]] = [[] for _ in range(6)]
            self._init_group(group, *lists)
            if step_counts := lists[-1]:
                torch._foreach_add_(step_counts, 1)
                beta1, beta2 = group["betas"]
                settings = {name: group[name] for name in _ADAM_SETTINGS}
                torch._fused_adam_(*lists, beta1=beta1, beta2=beta2, **settings)


def bare_step(optimizer: torch.optim.Optimizer) -> Callable[[], object]:
    """Its step, without torch's hooks if it can do without."""
    return optimizer.update if isinstance(optimizer, LeanAdam) else optimizer.step
