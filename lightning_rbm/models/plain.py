"""An RBM with no penalty and no read-out: features alone."""

from typing import Any

import torch

from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.evaluation.metrics import Scores
from lightning_rbm.models.base import RBMModule
from lightning_rbm.models.health import describe_collapse
from lightning_rbm.models.lifecycle import Part
from lightning_rbm.schema.fitting import open_ended


class PlainRBM(RBMModule):
    """What `RBMTransformer` trains. It keeps its optimiser, so that one fit can follow another."""

    blocks = "none"

    def __init__(self, *, more_to_come: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.more_to_come = more_to_come
        self.optimizer: torch.optim.Optimizer | None = None

    def prepare_to_fit(self, data: RBMDataModule) -> None:
        if self.more_to_come and not hasattr(self, "encoder"):
            data.prepare_to_fit(self.needs)
            data.prepare_to_fit(self.needs, open_ended(data.schema))
        super().prepare_to_fit(data)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.optimizer = self.optimizer or super().configure_optimizers()
        return self.optimizer

    def finish(self) -> None:
        self.encoder.float()
        self.collapse = describe_collapse(self.codes(self.data.sample_rows(1000)), None)

    def score(self, part: Part) -> Scores:
        return {}
