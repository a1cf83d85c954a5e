"""What happens around training: meeting the data, the read-out, scores and checkpoints."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from lightning import Callback, LightningModule
from torch import Tensor

from lightning_rbm.data.dataset import Batch
from lightning_rbm.data.module import Needs, Provenance, RBMDataModule
from lightning_rbm.encoder.activity import Activity
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.network import with_prefix
from lightning_rbm.encoder.readouts import Readout
from lightning_rbm.errors import CollapseWarning, InputError, require
from lightning_rbm.evaluation.metrics import Scores
from lightning_rbm.models import checkpoints
from lightning_rbm.models.decoding import fit_decoder
from lightning_rbm.models.health import describe_collapse
from lightning_rbm.models.unsupported import refuse_unsupported

Part = Literal["val", "test"]

_READOUT_ROWS = 100_000
_READOUT_VALUES = 2**24
_DECODED_ROWS = 10_000


class EncoderModule(LightningModule, ABC):
    """A LightningModule whose product is an `Encoder`, built once the data is known."""

    supervised = False
    hidden_sizes: list[Any]
    encoder: Encoder
    trained_on: Provenance

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        require(seed is None or 0 <= seed < 2**32, "--model.seed must be from 0 to 2**32 - 1.")
        self.seed = torch.initial_seed() % 2**32 if seed is None else int(seed)
        self.trained_layers = 0
        # Whether the decoder, the read-out and the scores are those of the present weights.
        self.finished = False
        # The scores of the last fit, and what is wrong with its codes, if anything.
        self.scores: Scores = {}
        self.collapse: str | None = None
        self._data: RBMDataModule | None = None

    @property
    @abstractmethod
    def needs(self) -> Needs: ...

    @property
    @abstractmethod
    def planned_epochs(self) -> int: ...

    @abstractmethod
    def build_encoder(self) -> Encoder: ...

    @abstractmethod
    def score(self, part: Part) -> Scores: ...

    @abstractmethod
    def training_state(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_training_state(self, state: dict[str, Any]) -> None: ...

    @abstractmethod
    def check_data(self) -> None:
        """Refuse, before any training, data that this model cannot use."""

    def fit_readout(self) -> Readout | None:
        return None

    def readout_rows(self, most: int = _READOUT_ROWS) -> np.ndarray:
        """Training rows, few enough to hold their codes."""
        bound = max(2000, _READOUT_VALUES // self.encoder.n_codes)
        return self.data.sample_rows(min(most, _READOUT_ROWS, bound))

    def final_scores(self) -> Scores:
        return self.score("test")

    @property
    def data(self) -> RBMDataModule:
        if self._data is None:
            raise InputError("Give the Trainer an RBMDataModule: trainer.fit(model, datamodule).")
        return self._data

    @property
    def untrained(self) -> str | None:
        """Why the encoder is of no use yet, if so."""
        if self.trained_layers == len(self.hidden_sizes):
            return None
        return (
            f"The fit ended with {self.trained_layers} of {len(self.hidden_sizes)} layers trained, "
            f"so there is no model to use. It takes {self.planned_epochs} epochs: raise the "
            "Trainer's cap, or lower --model.epochs."
        )

    def forward(self, batch: Batch) -> Activity:
        return self.encoder.activity(batch.views, batch.present)

    @torch.no_grad()
    def activities(self, rows: np.ndarray) -> Iterator[Activity]:
        for batch in self.data.rows.batches(torch.from_numpy(rows)):
            yield self(batch)

    @torch.no_grad()
    def codes(self, rows: np.ndarray) -> Tensor:
        return torch.cat([activity.codes.float().cpu() for activity in self.activities(rows)])

    @torch.no_grad()
    def probabilities(self, rows: np.ndarray) -> Tensor:
        return torch.cat([self.encoder.probabilities(a).cpu() for a in self.activities(rows)])

    def prepare_to_fit(self, data: RBMDataModule) -> None:
        """Read and check the data, and build the encoder. The Trainer does so if nobody has."""
        self._data = data
        built = hasattr(self, "encoder")
        data.prepare_to_fit(self.needs, self.encoder.schema if built else None)
        self.check_data()
        self.trained_on = data.provenance
        if not built:
            self.encoder = self.build_encoder()

    def configure_callbacks(self) -> list[Callback]:
        """The one hook that comes before the callbacks' own set-up."""
        refuse_unsupported(self.trainer)
        return []

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        self._data = data if isinstance(data, RBMDataModule) else None
        if stage == "fit":
            self.prepare_to_fit(self.data)
            cap = self.trainer.max_epochs
            uncapped = cap is None or cap < 0 or cap > self.planned_epochs
            self.trainer.fit_loop.max_epochs = self.planned_epochs if uncapped else cap
            self._val_batches = self.trainer.limit_val_batches
            if len(self.data.split.val) == 0:
                self.trainer.limit_val_batches = 0
        elif hasattr(self, "encoder"):
            self._prepare_to_score()

    def teardown(self, stage: str) -> None:
        if stage == "fit":
            self.trainer.limit_val_batches = self._val_batches

    def finish(self) -> None:
        """Fit the read-out and score it, unless that is done since the last step."""
        if self.untrained or self.finished:
            return
        self.encoder.float()  # Whatever precision it trained in.
        rows = self.data.bounded_sample(_DECODED_ROWS)
        self.encoder.decoder = fit_decoder(self.encoder, lambda: self.activities(rows), self.seed)
        self.encoder.readout = self.fit_readout()
        self.encoder.to(self.device)
        self.scores = self.final_scores()
        self.collapse = describe_collapse(self.codes(self.readout_rows()), self.encoder.readout)
        self.finished = True

    def on_train_end(self) -> None:
        self.finish()
        if self.untrained:
            warnings.warn(self.untrained, stacklevel=1)
            return
        if self.collapse:
            warnings.warn(self.collapse, CollapseWarning, stacklevel=1)
        for logger in self.loggers:
            # At step 0 the MLflow UI draws a score as a bar, not as a curve of one point.
            logger.log_metrics(self.scores, step=0)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        errors = [
            (stack.layers[0].visible_mean(levels[1]) - levels[0]).square().mean(1)
            for stack, levels in zip(self.encoder.views.values(), self(batch).levels, strict=True)
        ]
        error = torch.stack(errors)[batch.present].mean()
        self.log("val_reconstruction_error", error, batch_size=len(batch.labels), sync_dist=True)

    def on_validation_epoch_end(self) -> None:
        if self.trainer.state.fn != "fit":
            self.log_dict(self.score("val"))

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        """The scores need all the rows at once; see the hook below."""

    def on_test_epoch_end(self) -> None:
        self.log_dict(self.score("test"))

    def predict_step(self, batch: Batch, batch_idx: int) -> pd.DataFrame:
        return self.encoder.report(self(batch))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoints.fit_is_ending(self.trainer):
            # Lightning saves its last checkpoint before it tells the module that the fit is over.
            self.finish()
        if not self.finished:
            self.encoder.decoder = self.encoder.readout = None
        checkpoint["state_dict"] = self.state_dict()
        settings = checkpoints.settings(self)
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = {**self.hparams, **settings}
        checkpoint[checkpoints.KEY] = {
            "format": checkpoints.FORMAT,
            "class_path": checkpoints.class_path(self),
            "settings": settings,
            "seed": self.seed,
            "encoder": self.encoder.describe(),
            "trained_on": self.trained_on,
            "trained_layers": self.trained_layers,
            "scores": self.scores if self.finished else {},
            "collapse": self.collapse,
            "arithmetic": checkpoints.arithmetic(self.trainer),
            "training": self.training_state(),
        }

    def prepare_to_resume(self, data: RBMDataModule, checkpoint: dict[str, Any]) -> None:
        """Refuse a checkpoint of any other fit."""
        stored = checkpoints.own_part(checkpoint)
        self.seed = stored["seed"]
        data.prepare_to_fit(self.needs)
        checkpoints.require_same_fit(stored, self, data)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoints.own_part(checkpoint)
        resuming = self._trainer is not None and self.trainer.state.fn == "fit"
        if resuming:
            self.prepare_to_resume(self.data, checkpoint)
            checkpoints.warn_of_other_arithmetic(stored, self.trainer)
            checkpoints.close_finished_epoch(checkpoint)
        tensors = with_prefix(checkpoint["state_dict"], "encoder.")
        self.seed = stored["seed"]
        self.encoder = Encoder.restore(stored["encoder"], tensors)
        self.finished = self.encoder.readout is not None
        self.trained_on = stored["trained_on"]
        self.trained_layers = stored["trained_layers"]
        self.scores, self.collapse = stored["scores"], stored["collapse"]
        self.load_training_state(stored["training"])
        if self._trainer is not None and not resuming:
            self._prepare_to_score()

    def _prepare_to_score(self) -> None:
        if self.untrained:
            raise InputError(self.untrained)
        readout = self.encoder.readout
        classes = readout.classes if readout and self.supervised else None
        self.data.prepare_to_score(self.encoder.schema, self.trained_on, classes)

    def on_validation_start(self) -> None:
        if self.trainer.state.fn != "fit":
            self._require_readout()

    def on_test_start(self) -> None:
        self._require_readout()

    def on_predict_start(self) -> None:
        self._require_readout()

    def _require_readout(self) -> None:
        if self.finished:
            return
        require(
            self.data.source.fingerprint == self.trained_on["fingerprint"],
            "This checkpoint is from the middle of a fit and has no clusters or heads yet, so it "
            "can score only its training data. Resume the fit, or use its last checkpoint.",
        )
        with torch.inference_mode(False):
            self.finish()
