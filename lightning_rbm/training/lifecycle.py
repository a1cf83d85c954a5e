"""What happens around the training steps: preparing data, `finalize` and scoring."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import LearningRateFinder
from lightning.pytorch.utilities import move_data_to_device
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from lightning_rbm.data.dataset import Batch, ScaledRows
from lightning_rbm.data.loaders import read_loader, unpack
from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.data.prepared import Part, PreparedData, Provenance
from lightning_rbm.data.samplers import (
    BlockPlan,
    DataRequirements,
    EpochSampler,
    Neighbourhoods,
    PartitionedRows,
    RandomBatches,
)
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.encoder.network import AFTER_TRAINING
from lightning_rbm.errors import InputError, require
from lightning_rbm.io.joins import joined
from lightning_rbm.io.matrices import concatenated
from lightning_rbm.nn.activations import Activations, Visible
from lightning_rbm.nn.devices import float64_device
from lightning_rbm.nn.sparse import distinct_masks, where_observed
from lightning_rbm.readouts import Readout
from lightning_rbm.reporting.metrics import Scores
from lightning_rbm.schema.targets import Classes, Numbers
from lightning_rbm.training import trainer as trainers
from lightning_rbm.training.describing import describe_fit
from lightning_rbm.training.result import FitResult, baseline_warning, describe_collapse, faults
from lightning_rbm.training.threads import table_work

_MAX_READOUT_ROWS = 100_000
_MAX_READOUT_VALUES = 2**24
# Of a plain DataLoader, this many values are read to fit the scaling and the read-out.
_MAX_LOADER_VALUES = 2**26


class EncoderModule(LightningModule, ABC):
    """A LightningModule whose product is an `Encoder`, which is built once the data is known.

    Attributes:
        encoder: The encoder in training. After a fit it has its read-out.
        result: The `FitResult` of the last fit, or None before it ends.
        supervised: Whether the read-out learns from labels.
        numeric_label: Whether those are numbers, and not classes.
        takes_sample_weight: Whether the model uses the rows' weights. If not, it refuses them.
        takes_steering: Whether it uses `examples` and `describe`. If not, it refuses them.
        reference_rows: The most rows that the encoder's reference is taken from; 0 for none.
        collapse_advice: The likely cause if the fit collapses, and what to do.

    Args:
        seed: Seeds the weights, blocks and batches. By default it is torch's global seed.
    """

    supervised = False
    numeric_label = False
    takes_sample_weight = False
    takes_steering = False
    reference_rows = 10_000
    collapse_advice = (
        "Either the rows are nearly all alike, or the penalty or learning rate is too strong for "
        "them."
    )
    hidden_sizes: list[Any]
    visible_units: str
    encoder: Encoder
    trained_on: Provenance

    def __init__(self, seed: int | None) -> None:
        super().__init__()
        require(seed is None or 0 <= seed < 2**32, "`model.seed` must be from 0 to 2**32 - 1.")
        self.seed = torch.initial_seed() % 2**32 if seed is None else int(seed)
        self.trained_layers = 0
        self.result: FitResult | None = None
        self.samplers: dict[str, EpochSampler] = {}
        self._data: PreparedData | None = None
        # Kept so that the last checkpoint and the end of the fit share one `finalize`.
        self._last_finalized: FitResult | None = None
        # When resuming: how the checkpoint's fit split its rows.
        self._resumed_split: Provenance | None = None
        # The Trainer's epoch at which this fit began: not 0 if it has fitted another model.
        self._first_epoch = 0
        self._has_rate_finder = False

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, such as the one that `mlflow.autolog()` uploads, must not hold the table."""
        return super().__getstate__() | {"_data": None, "samplers": {}}

    # What a subclass defines.

    @property
    @abstractmethod
    def planned_epochs(self) -> int:
        """The number of epochs after which the model stops the Trainer."""

    @abstractmethod
    def block_plan(self) -> BlockPlan:
        """The kind of blocks that the batches must have."""

    @abstractmethod
    def build_encoder(self) -> Encoder:
        """A new encoder for `self.data`."""

    def check_data(self) -> None:
        """Raise an `InputError`, before any training, if this model cannot use `self.data`."""
        require(
            self.takes_sample_weight or self.data.rows.weights is None,
            f"{type(self).__name__} counts every row the same, so it cannot take `sample_weight`. "
            "To leave a column of weights out, name it in `ignore`.",
        )
        require(
            isinstance(self.block_plan(), Neighbourhoods) or not self.data.has_column_weights,
            f"This {type(self).__name__} does not look for similar rows, so `column_weights` would "
            "change nothing. They are for the recipes cluster and classify.",
        )
        require(
            self.takes_steering or not (self.data.examples or self.data.described),
            f"`examples` and `describe` are for a clustering, which {type(self).__name__} is not. "
            "To leave a column out, name it in `ignore`.",
        )
        present = self.data.rows.present[:, self.data.split.train]
        require(
            len(present) == 1 or bool((present.sum(0) > 1).any()),
            "No training row has two views, so nothing tells how the views belong together. "
            "Add rows that have several, or fit a model for each view.",
        )

    def fit_readout(self, activations: Activations, labels: Tensor | None) -> Readout | None:
        """Fit what turns embeddings into clusters or classes. By default there is nothing.

        Args:
            activations: Those of the training rows `self.readout_rows()`. The visible layers have
                no columns, unless the model is supervised and its table is dense.
            labels: For a supervised model, each row's position in `self.data.target.classes`.
        """
        return None

    def calibrate(self) -> None:
        """Fit what needs the read-out or held-out rows: a threshold, or intervals."""

    def score(self, part: Part) -> Scores:
        """Score the read-out on the rows held out for `part`, which is "val" or "test"."""
        return {}

    def summarize(self) -> FitResult:
        """Describe the encoder once its read-out is fitted."""
        codes = self.codes(self.readout_rows())
        return FitResult(self.encoder, collapse=describe_collapse(self.collapse_advice, codes))

    # The model and its data.

    @property
    def data(self) -> PreparedData:
        """The table that the model was last given, as it was split and scaled."""
        if self._data is None:
            raise InputError("The model has no data. Give it to a Trainer, or to finalize(data).")
        return self._data

    @property
    def hparams_initial(self) -> Any:
        """What loggers record: `hparams`, which `__init__` may have tidied after saving them."""
        return copy.deepcopy(self.hparams)

    @property
    def scores(self) -> Scores:
        """The scores of the last fit."""
        return self.result.scores if self.result else {}

    @property
    def collapse(self) -> str | None:
        """What is wrong with the last fit's embeddings or clusters, if anything."""
        return self.result.collapse if self.result else None

    @property
    def untrained(self) -> str | None:
        """Why the encoder is of no use yet, if some of its layers have not trained."""
        if self.trained_layers == len(self.hidden_sizes):
            return None
        return (
            f"The fit ended with {self.trained_layers} of {len(self.hidden_sizes)} layers trained, "
            f"so there is no model to use. It takes {self.planned_epochs} epochs: raise the "
            "Trainer's limit, or lower `epochs`."
        )

    @property
    def uses_machine(self) -> bool:
        """Whether the model trains the machine of the default recipes, and not plain RBMs."""
        return False

    @property
    def fit_epoch(self) -> int:
        """The current epoch, counted from the start of this fit."""
        return self.current_epoch - self._first_epoch

    @property
    def is_last_epoch(self) -> bool:
        """Whether the model stops the Trainer after this epoch."""
        return self.fit_epoch + 1 >= self.planned_epochs

    @property
    def is_fitting(self) -> bool:
        """Whether the model has a Trainer whose latest call is `fit`."""
        trainer = trainers.attached_trainer(self)
        return trainer is not None and trainer.state.fn == "fit"

    @property
    def is_finding_rate(self) -> bool:
        """Whether this is the trial run of a LearningRateFinder, which sets all callbacks aside."""
        return self._has_rate_finder and not trainers.has_callback(self.trainer, LearningRateFinder)

    def forward(self, batch: Batch) -> Activations:
        """Every layer's values for a `batch`, with gradients. `.codes` is the top layer."""
        return self.encoder.model(self.visible(batch))

    def as_batch(self, batch: Any) -> Batch:
        """Scale a `batch` of a plain DataLoader. One from an RBMDataModule is ready as it is."""
        if isinstance(batch, Batch):
            return batch if batch.present.device == self.device else batch.to(self.device)
        (features, labels), codes = unpack(batch), None
        if labels is not None and self.supervised and self.result is None:
            assert self.data.target is not None
            codes = self.data.target.encode(labels)
        rows = ScaledRows.in_memory(self.encoder.schema, joined(features), codes)
        scaled = rows.batch(torch.arange(len(rows)))
        sampler = self.samplers.get("train")
        if isinstance(sampler, PartitionedRows):
            scaled = scaled._replace(blocks=sampler.assign(scaled), n_blocks=sampler.n_blocks)
        return move_data_to_device(scaled, self.device)

    def visible(self, batch: Batch) -> Visible:
        """The rows of a `batch`, with the training mean in place of every masked value."""
        values = [
            where_observed(batch.mask[name], own, self.encoder.scalers[name].fill)
            for name, own in batch.views.items()
        ]
        return Visible(values, list(map(distinct_masks, batch.mask.values())), batch.present)

    def activations(self, rows: np.ndarray) -> Iterator[Activations]:
        """The activations of these `rows` of `self.data`, in its `chunks`."""
        return map(self._read, self.data.rows.batches(rows, stay_sparse=True))

    @torch.no_grad()
    def _read(self, batch: Batch) -> Activations:
        return self.encoder.model(self.visible(batch.to(self.encoder.device)))

    def codes(self, rows: np.ndarray) -> Tensor:
        """The embeddings of some rows of `self.data`, on the CPU."""
        return concatenated((a.codes.float().cpu() for a in self.activations(rows)), torch.cat)

    @torch.no_grad()
    def probabilities(self, rows: np.ndarray) -> Tensor:
        """The read-out's probabilities for these `rows` of `self.data`, on the CPU."""
        chunks = map(self.encoder.probabilities, self.activations(rows))
        return concatenated((chunk.cpu() for chunk in chunks), torch.cat)

    def prepare_to_fit(self, data: RBMDataModule) -> None:
        """Read and check the data, and build `self.encoder`. A Trainer calls this if needed."""
        built = hasattr(self, "encoder")
        with table_work(data.source.n_rows * len(data.source.table.names)):
            schema = self.encoder.schema if built else None
            self._data = data.prepare_to_fit(self.requirements, schema)
            self.samplers, self.trained_on = data.samplers, self._data.provenance
            self.check_data()
            if not built:
                self.encoder = self.build_encoder()
        self.encoder.forget_fit()
        self.result = self._last_finalized = None

    @property
    def requirements(self) -> DataRequirements:
        """What the model asks of its data."""
        resumed, trainer, validation = self._resumed_split, trainers.attached_trainer(self), None
        if resumed:
            validation = resumed["val_fraction"] > 0
        elif trainer and trainers.monitors_validation(trainer):
            validation = True
        return DataRequirements(
            self.visible_units,
            self.supervised,
            self.block_plan(),
            self.seed,
            validation,
            self.numeric_label,
            not resumed or resumed["group"] is not None,
        )

    # After training.

    def readout_rows(self) -> np.ndarray:
        """The training rows that the read-out is fitted on: a sample, if they are very many."""
        affordable = max(2000, _MAX_READOUT_VALUES // self.encoder.n_codes)
        return self.data.sample_rows(min(_MAX_READOUT_ROWS, affordable))

    def finalize(self, data: RBMDataModule | None = None) -> FitResult:
        """Fit the read-out of a copy of the encoder, and score it.

        The model itself does not change. A fit calls this at its end, and keeps `self.result`.

        Args:
            data: The table of the fit, for a model that was loaded from a checkpoint.
        """
        if self.untrained:
            raise InputError(self.untrained)
        if data is not None:
            self._prepare_to_score(data)
        if self.result is None:
            require(
                self.data.source.fingerprint == self.trained_on["fingerprint"],
                "This checkpoint is from the middle of a fit and has no clusters or heads yet, so "
                "it can score only its training data. Resume the fit, or use its last checkpoint.",
            )
            require(
                ("sample_weight" in self.trained_on) == (self.data.rows.weights is not None),
                "This checkpoint is from the middle of a fit. Give that fit's `sample_weight`.",
            )
            return self._finalize(self.encoder.model.state_dict())
        return self.result

    def _finalize(self, weights: Mapping[str, Tensor]) -> FitResult:
        if self._last_finalized is None or not _has_weights(self._last_finalized.encoder, weights):
            with (
                torch.inference_mode(False),
                torch.no_grad(),
                table_work(self.data.n_values),
                trainers.without_autologging(),
            ):
                self._last_finalized = self._finalize_copy(weights)
        return self._last_finalized

    def _finalize_copy(self, weights: Mapping[str, Tensor]) -> FitResult:
        """A copy with these `weights` stands in for the encoder, on a device that has float64."""
        trained, device = self.encoder, self.device
        self.encoder = copy_of(trained).float()
        try:
            self.encoder.model.load_state_dict(weights)
            self.encoder.forget_fit()
            self._move_to_float64()
            if is_overridden("fit_readout", self, EncoderModule):
                self._fit_readout()
            self.calibrate()
            result = self.summarize()
            if self.reference_rows:
                name = type(self).__name__
                describe_fit(result, self.data, name, self.supervised, self.reference_rows)
            return result
        finally:
            self.encoder = trained
            self.to(device)

    def _fit_readout(self) -> None:
        rows = self.readout_rows()
        labels = self.data.rows.labels[rows].to(self.device) if self.supervised else None
        activations = self.readout_inputs(rows)
        with torch.enable_grad():
            self.encoder.readout = self.fit_readout(activations, labels)
        self.encoder.to(self.device)

    def readout_inputs(self, rows: np.ndarray) -> Activations:
        """The activations of these `rows` of `self.data`, as `fit_readout` is given them."""
        visible = self.supervised and not self.data.rows.is_sparse
        return concatenated(self.activations(rows), partial(Activations.cat, visible=visible))

    def _adopt(self, result: FitResult) -> None:
        self.result = result
        self.encoder.float()  # Whatever precision it trained in.
        for part in AFTER_TRAINING:
            setattr(self.encoder, part, copy.deepcopy(getattr(result.encoder, part)))

    # Lightning's hooks.

    def configure_callbacks(self) -> list[Callback]:
        """Check the Trainer. This is the one hook that runs before the callbacks' `setup`."""
        if self.trainer.state.fn == "fit":
            trainers.refuse_unsupported(self.trainer, self.planned_epochs)
            if trainers.needs_weights_early(self.trainer):
                self.prepare_to_fit(self._datamodule())
        return []

    def setup(self, stage: str) -> None:
        """Prepare the Trainer's data for this `stage`."""
        self._has_rate_finder = trainers.has_callback(self.trainer, LearningRateFinder)
        if stage == "fit":
            if not self.trained_layers or self.current_epoch < self._first_epoch:
                self._first_epoch = self.current_epoch
            self.prepare_to_fit(self._datamodule())
        elif hasattr(self, "encoder"):
            self._prepare_to_score(self._datamodule())

    def teardown(self, stage: str) -> None:
        """Free the gradients after any `stage`, and let several processes end cleanly."""
        self.zero_grad()
        if self.trainer.world_size > 1:
            trainers.close_process_group_at_exit()

    def on_train_end(self) -> None:
        """Finalize the fit, and log its scores."""
        if self.is_finding_rate:
            return
        if self.untrained:
            warnings.warn(self.untrained, stacklevel=1)
            return
        self._resumed_split = None
        self._adopt(result := self.finalize())
        for fault in filter(None, [*faults(result), baseline_warning(result.encoder)]):
            warnings.warn(fault, stacklevel=1)
        for logger in self.loggers:
            # At step 0 the MLflow UI draws a score as a bar, not as a curve of one point.
            logger.log_metrics(self.scores, step=0)

    def on_validation_start(self) -> None:
        """Outside a fit, score on a device that has float64."""
        if self.trainer.state.fn != "fit":
            self._move_to_float64()

    def on_test_start(self) -> None:
        """Score on a device that has float64."""
        self._move_to_float64()

    def on_predict_start(self) -> None:
        """Predict on a device that has float64."""
        self._move_to_float64()

    def on_validation_epoch_end(self) -> None:
        """Log the read-out's scores, under `trainer.validate`."""
        if self.trainer.state.fn != "fit":
            self._require_readout()
            self.log_dict(self.score("val"))

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        """Ignore `batch` and `batch_idx`, since the scores need all rows at once."""

    def on_test_epoch_end(self) -> None:
        """Log the read-out's scores."""
        self._require_readout()
        self.log_dict(self.score("test"))

    def predict_step(self, batch: Batch, batch_idx: int) -> pd.DataFrame:
        """Return what `Encoder.encode` gives for the batch, without ids. `batch_idx` is unused."""
        self._require_readout()
        return self.encoder.to_frame(self._read(self.as_batch(batch)))

    def _datamodule(self) -> RBMDataModule:
        """The Trainer's RBMDataModule, or one that holds the rows of its plain DataLoader."""
        trainer: Any = self.trainer
        if isinstance(trainer.datamodule, RBMDataModule):
            return trainer.datamodule
        fitting = trainer.state.fn == "fit"
        require(
            not (fitting and isinstance(self.block_plan(), Neighbourhoods | RandomBatches)),
            f"{type(self).__name__} chooses the rows of its batches, which a plain DataLoader "
            "cannot. Give the Trainer RBMDataModule(dataset). MCAE and ExpPCRBM also take a "
            "DataLoader with `blocks='none'`.",
        )
        # Lightning offers the loader in public only after `setup`.
        source = getattr(trainer, f"{trainer.state.fn.value}_loop")._data_source
        limit = _MAX_LOADER_VALUES if fitting else np.inf
        features, labels = read_loader(source.dataloader(), limit)
        return RBMDataModule(features, labels, val_fraction=0, test_fraction=0)  # type: ignore[arg-type]

    def _prepare_to_score(self, data: RBMDataModule) -> None:
        if self.untrained:
            raise InputError(self.untrained)
        self.samplers, readout = {}, self.encoder.readout
        target: Classes | Numbers | None = Numbers() if self.numeric_label else None
        if self.supervised and readout is not None:
            target = Classes(readout.classes)
        self._data = data.prepare_to_score(
            self.encoder.schema, self.trained_on, self.supervised, target
        )

    @torch.inference_mode(False)  # Or the moved weights could never train again.
    def _move_to_float64(self) -> None:
        self.to(float64_device(self.device))

    def _require_readout(self) -> None:
        if self.result is None:
            with torch.inference_mode(False), torch.autocast(self.device.type, enabled=False):
                self._adopt(self.finalize())


def copy_of(encoder: Encoder) -> Encoder:
    """A copy of an `encoder` that shares only its schema and scalers, which are immutable."""
    shared = encoder.schema, encoder.scalers
    return copy.deepcopy(encoder, {id(part): part for part in shared})


def _has_weights(encoder: Encoder, weights: Mapping[str, Tensor]) -> bool:
    own = dict(encoder.model.named_parameters())
    return all(torch.equal(tensor, weights[name].to(tensor)) for name, tensor in own.items())
