"""What both kinds of head are fitted with."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_rbm.encoder.activity import Activity
from lightning_rbm.schema.scaler import SparseValues

FOLDS = 5


class Labelled(NamedTuple):
    """Rows in random order."""

    activity: Activity
    labels: Tensor
    # Of a sparse table: the visible values, which the activity then lacks.
    sparse: SparseValues | None = None


def stratified_folds(labels: Tensor) -> Tensor:
    return labels.argsort(stable=True).argsort() % FOLDS


@torch.enable_grad()
def minimise(objective: Callable[[], Tensor], parameters: list[Tensor], steps: int) -> None:
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=steps, history_size=20, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = objective()
        loss.backward()
        return loss

    optimizer.step(closure)
