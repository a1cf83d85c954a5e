"""One plain RBM as a scikit-learn transformer."""

from collections import defaultdict
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.data.samplers import DataRequirements
from lightning_rbm.estimators.base import EncoderEstimator
from lightning_rbm.io.table import Rows
from lightning_rbm.schema.fitting import keep_constant_columns
from lightning_rbm.training.module import RBMModule


class PlainRBM(RBMModule):
    """The module that `RBMTransformer` trains. It can continue an earlier fit.

    Args:
        more_to_come: Whether more batches will follow, as in `partial_fit`.
    """

    starts_small = True

    def __init__(self, *, more_to_come: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.more_to_come = more_to_come
        self.reference_rows = 0 if more_to_come else 1000
        self.optimizer_state: Any = defaultdict(dict)

    @property
    def requirements(self) -> DataRequirements:
        return replace(super().requirements, finds_groups=False)  # It scores no held-out rows.

    def prepare_to_fit(self, data: RBMDataModule) -> None:
        if self.more_to_come and not hasattr(self, "encoder"):
            schema = data.prepare_to_fit(self.requirements).schema
            data.prepare_to_fit(self.requirements, keep_constant_columns(schema))
        super().prepare_to_fit(data)

    def on_fit_start(self) -> None:
        self.trainer.optimizers[0].state = self.optimizer_state

    def readout_rows(self) -> np.ndarray:
        return self.data.sample_rows(1000)  # Only the check for collapse reads them.


@dataclass(repr=False, eq=False)
class RBMTransformer(EncoderEstimator):
    """Learns features with one plain RBM, whose visible units suit the columns.

    Attributes:
        n_iter_: The passes over the rows so far.
        encoder_: The trained `Encoder`.

    Args:
        n_components: The number of hidden units.
        batch_size: Rows in a batch.
        max_epochs: Passes over the rows in `fit`; `partial_fit` makes one.
        learning_rate: Adam's average learning rate. In `fit` it decays from twice this to 0.
        precision: A Lightning precision, or "auto" to use bfloat16 if the CPU supports it.
        model_options: Other arguments of `RBMModule`, such as `cd_steps` or `optimizer`.
        data_options: Other arguments of `RBMDataModule`, such as `scaling` or `ignore`.
        random_state: Seeds the fit: an integer, a RandomState, or None for NumPy's global one.
        verbose: Whether to show a progress bar.
    """

    _names = EncoderEstimator._names | {"hidden_sizes": "n_components"}

    n_components: int = 100
    _: KW_ONLY
    batch_size: int = 100
    max_epochs: int = 20
    learning_rate: float = 0.003
    precision: str | int = "auto"

    def fit(self, X: Rows, y: object = None) -> Self:
        """Train a new RBM on the rows `X`. `y` is ignored."""
        return self._fit(self._rows(X, reset=True, at_least=2), self._model())

    def partial_fit(self, X: Rows, y: object = None) -> Self:
        """Make one more pass, over the rows `X`. `y` is ignored.

        The first call fixes the scaling and the categories.
        """
        model = self._model(
            more_to_come=True, epochs=1, schedule="constant", learning_rate=self.learning_rate
        )
        if not hasattr(self, "encoder_"):
            return self._fit(self._rows(X, reset=True, at_least=2), model)
        model.encoder, model.optimizer_state = self.encoder_, self._optimizer_state
        model.seed = (model.seed + self.n_iter_) % 2**32
        return self._fit(self._rows(X), model, self.n_iter_)

    def score_samples(self, X: Rows) -> np.ndarray:
        """Return the log-likelihood of each row of `X`; see `Encoder.score_samples`."""
        rows = self._rows(X)
        return self.encoder_.score_samples(rows)

    def _model(self, **overrides: Any) -> PlainRBM:
        arguments = self._arguments(
            PlainRBM,
            hidden_sizes=[self.n_components],
            learning_rate=2 * self.learning_rate,
            eta=1.0,
            sampling="discrete",
        )
        with self._own_argument_names():
            return PlainRBM(**arguments | overrides)

    def _fit(self, rows: Rows, model: PlainRBM, epochs_before: int = 0) -> Self:
        # bfloat16 would round away the differences between large, unscaled numbers.
        is_scaled = (self.data_options or {}).get("scaling") != "none"
        usual = fastest_precision() if is_scaled else "32-true"
        precision = usual if self.precision == "auto" else self.precision
        with self._own_argument_names():
            self._train(model, rows, precision, batch_size=self.batch_size)
        self._optimizer_state = model.optimizer_state
        self.n_iter_: int = epochs_before + model.epochs
        return self


def fastest_precision() -> str:
    """Use bfloat16 only if the CPU supports it. Otherwise it is much slower than float32."""
    has: Any = getattr(torch.cpu, "get_capabilities", dict)()  # An older torch does not tell.
    native = has.get("avx512_bf16") or has.get("amx_bf16")
    return "bf16-mixed" if native else "32-true"
