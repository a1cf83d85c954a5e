"""What Lightning does in a backward pass, for gradients that are set by hand."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning import Trainer

from lightning_rbm.core.contrastive import Gradients


def hand_over(gradients: Gradients, trainer: Trainer) -> None:
    """Give the parameters the mean of every process's gradients."""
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
def products_in(dtype: torch.dtype | None, device: torch.device) -> Iterator[None]:
    """Matrix products in this short type, or with None in their tensors' own.

    Lightning's own autocast would convert a weight anew for each product.
    """
    if dtype is None and not torch.is_autocast_enabled(device.type):
        yield
        return
    with torch.autocast(device.type, dtype, enabled=dtype is not None, cache_enabled=True):
        yield
