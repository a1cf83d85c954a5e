"""A logger that a lost tracking server cannot take the fit down with."""

import warnings
from collections.abc import Mapping

from lightning.pytorch.loggers import MLFlowLogger

from lightning_rbm.tracking.store import STORE_ERRORS, Store


class PatientLogger(MLFlowLogger):
    def __init__(self, store: Store, run_id: str) -> None:
        super().__init__(tracking_uri=store.uri, run_id=run_id)
        with store.as_default():
            _ = self.experiment  # Its first use changes MLflow's global store.
        self._lost = False

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self._lost:
            return
        try:
            super().log_metrics(metrics, step)
        except STORE_ERRORS:
            self._lost = True
            warnings.warn("The MLflow store does not answer; training goes on.", stacklevel=1)

    def finalize(self, status: str = "success") -> None:
        """The run goes on after the Trainer is done, until its model is registered."""
