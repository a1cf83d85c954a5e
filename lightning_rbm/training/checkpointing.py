"""Saving a model in a checkpoint, loading it, and resuming its fit."""

import os
from abc import ABC
from collections.abc import Mapping
from contextlib import ExitStack
from io import BytesIO
from typing import Any, Self

import fsspec
import torch

from lightning_rbm.data.module import RBMDataModule
from lightning_rbm.encoder.encoder import Encoder
from lightning_rbm.nn.constants import with_prefix
from lightning_rbm.storage import checkpoints
from lightning_rbm.training import resuming
from lightning_rbm.training import trainer as trainers
from lightning_rbm.training.lifecycle import EncoderModule, copy_of
from lightning_rbm.training.result import FitResult
from lightning_rbm.training.threads import table_work


class ResumableModule(EncoderModule, ABC):
    """An `EncoderModule` whose checkpoints hold its whole encoder, and all that a resume needs.

    Args:
        seed: Seeds the weights, blocks and batches. By default it is torch's global seed.
    """

    def __init__(self, seed: int | None) -> None:
        super().__init__(seed)
        # What an earlier release chose for the fit that is resumed: its schema, and some settings.
        self._inherited: list[str] = []
        self._is_worker = False

    def setup(self, stage: str) -> None:
        """Prepare the Trainer's data for this `stage`."""
        self._is_worker = stage == "fit" and trainers.is_worker(self.trainer)
        super().setup(stage)

    def prepare_to_resume(self, data: RBMDataModule, checkpoint: dict[str, Any]) -> None:
        """Prepare the `data` as the fit that wrote `checkpoint` did, or refuse if it differs."""
        stored = checkpoints.migrated(checkpoint)[checkpoints.KEY]
        resuming.inherit_settings(stored, self)
        resuming.require_same_model(stored, self, data.source)
        self._inherited = stored["inherited"]
        self._resumed_split = stored["trained_on"]
        if self.seed != stored["seed"] and hasattr(self, "encoder"):
            del self.encoder  # Its scaling was fitted to another split.
        self.seed = stored["seed"]
        self.prepare_to_fit(data)
        resuming.require_same_split(stored, self.data)
        if earlier := resuming.schema_to_resume(stored, self.data.schema):
            with table_work(self.data.n_values):
                self._data = data.prepare_to_fit(self.requirements, earlier)
                self.encoder = self.build_encoder()
            self.prepare_to_fit(data)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add to the `checkpoint` what rebuilds the encoder. A fit's last one gets its read-out."""
        result, encoder, state = self.result, self.encoder, checkpoint["state_dict"]
        if result is None and not self.untrained and resuming.fit_is_ending(self.trainer):
            # Lightning saves it before `on_train_end`. Its weights may be a callback's averages.
            result = self._finalize(with_prefix(state, "encoder.model."))
            encoder = result.encoder
            checkpoint["state_dict"] = encoder.state_dict(prefix="encoder.") | state
        settings = resuming.settings(self)
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = {**self.hparams, **settings}
        checkpoints.add(
            checkpoint,
            encoder.describe(),
            reference=encoder.reference_tensors(),
            class_path=resuming.class_path(self),
            settings=settings,
            inherited=self._inherited,
            seed=self.seed,
            trained_on=self.trained_on,
            trained_layers=self.trained_layers,
            first_epoch=self._first_epoch,
            is_finalized=result is not None,
            scores=result.scores if result else {},
            collapse=result and result.collapse,
            lacks_structure=bool(result and result.lacks_structure),
            arithmetic=resuming.arithmetic(self.trainer),
            training={"count_curve": result.count_scores if result else {}},
        )

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Migrate a checkpoint of an earlier release, and then load it as Lightning does.

        Lightning gives the stored arguments to the class before any hook could see them.
        `checkpoint_path`, `args` and `kwargs` are Lightning's.
        """
        with ExitStack() as files:
            if not hasattr(checkpoint_path, "read"):
                checkpoint_path = files.enter_context(fsspec.open(os.fspath(checkpoint_path)))
            stored = torch.load(checkpoint_path, "cpu", weights_only=kwargs.get("weights_only"))
        torch.save(checkpoints.migrated(stored), buffer := BytesIO())
        buffer.seek(0)
        return super().load_from_checkpoint(buffer, *args, **kwargs)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Rebuild the encoder from a `checkpoint`, or prepare to resume its fit."""
        checkpoint.update(checkpoints.migrated(checkpoint))  # In place: Lightning reads it next.
        stored, result = checkpoint[checkpoints.KEY], None
        tensors = with_prefix(checkpoint["state_dict"], "encoder.") | stored["reference"]
        encoder = Encoder.restore(stored["encoder"], tensors)
        if stored["is_finalized"]:
            counts = stored["training"]["count_curve"]
            found = stored["collapse"], counts, stored["lacks_structure"]
            profiles = encoder.profiles() if encoder.card and encoder.card.profiles else None
            result = FitResult(encoder, stored["scores"], profiles, *found)
        if self.is_fitting and stored.get("has_ended"):  # An earlier release's model is kept.
            self.prepare_to_resume(self._datamodule(), checkpoint)
            self.encoder, self.result, self.trainer.should_stop = copy_of(encoder), result, True
            checkpoint.update(optimizer_states=[], lr_schedulers=[])
        elif self.is_fitting:
            self._resume(checkpoint)
            is_same = type(encoder.model) is type(self.encoder.model)
            self._last_finalized = result if is_same else None
        else:
            resuming.inherit_settings(stored, self)
            self.seed, self.trained_on = stored["seed"], stored["trained_on"]
            self.encoder, self.result = copy_of(encoder), result
        self.trained_layers = checkpoint[checkpoints.KEY]["trained_layers"]
        if trainers.attached_trainer(self) and not self.is_fitting:
            self._prepare_to_score(self._datamodule())

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The weights. In a worker of ddp_spawn or ddp_notebook, at the end, all of the fit.

        The state dict is all that Lightning copies back to the process that called `fit`.
        `args` and `kwargs` are torch's.
        """
        state = super().state_dict(*args, **kwargs)
        if self._is_worker and self.trainer.state.finished:
            checkpoint = {"state_dict": dict(state)}
            self.on_save_checkpoint(checkpoint)
            state[checkpoints.KEY] = checkpoint[checkpoints.KEY]
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Load a `state_dict`, and any fit that a worker process put beside its weights.

        `args` and `kwargs` are torch's.
        """
        if checkpoints.KEY in state_dict:
            state_dict = dict(state_dict)
            stored = state_dict.pop(checkpoints.KEY)
            trainer = trainers.attached_trainer(self)
            self.trainer = None  # With it, this would be a resume.
            try:
                self.on_load_checkpoint({"state_dict": state_dict, checkpoints.KEY: stored})
            finally:
                self.trainer = trainer
        return super().load_state_dict(state_dict, *args, **kwargs)

    def _resume(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint[checkpoints.KEY]
        frozen = {name for name, p in self.named_parameters() if not p.requires_grad}
        self.prepare_to_resume(self._datamodule(), checkpoint)
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(name not in frozen)
        resuming.warn_of_other_arithmetic(stored, self.trainer)
        resuming.close_finished_epoch(checkpoint)
        own = self.state_dict()
        if self.uses_machine and stored["encoder"]["model"]["kind"] != self.encoder.model.kind:
            resuming.restart_with_machine(checkpoint, own)
        self._first_epoch = checkpoint[checkpoints.KEY]["first_epoch"]
        # Without what is fitted after training.
        checkpoint["state_dict"] = {n: t for n, t in checkpoint["state_dict"].items() if n in own}
